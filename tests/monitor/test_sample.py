"""`sample`: a share of the records is scored, and all are counted and have their columns checked."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.labels import shop
from tests.labels.shop import minute, told
from tests.support import assert_close, tu
from tu_transforms import TuDriftError
from tu_transforms.drift.labelled import OF_LABELS, OF_RECORDS, with_estimate
from tu_transforms.labels.windows import labelled


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return shop.saved(tmp_path_factory.mktemp("shop"))


def stream(windows, size=300):
    return pd.concat([minute(number, size) for number in range(windows)], ignore_index=True)


def judged(live, **settings):
    monitor = shop.monitor(**settings)
    first, last = monitor.observe(live.drop(columns="label")), monitor.close()
    return first, first.windows + last.windows, first.alerts + last.alerts


def test_every_record_has_its_row_and_the_scored_ones_have_their_usual_scores():
    live = stream(10)
    whole, sampled = judged(live)[0], judged(live, sample=0.2)[0]
    ours, theirs = sampled.scores.to_pandas(), whole.scores.to_pandas()
    is_scored = ours["score"].notna().to_numpy()
    assert list(ours["id"]) == list(live["id"]) and is_scored.mean() == pytest.approx(0.2, abs=0.025)
    np.testing.assert_allclose(ours["score"][is_scored], theirs["score"][is_scored], atol=1e-3)
    assert (
        ours.loc[~is_scored, ["predicted_class", "confidence", "tu", "tu_layers", "p_value", "ood"]].isna().all().all()
    )
    assert np.isnan(sampled.outputs[~is_scored]).all()
    np.testing.assert_allclose(sampled.outputs[is_scored], whole.outputs[is_scored], atol=1e-5)


def test_the_same_records_are_chosen_one_by_one_and_by_a_run_over_files(files, tmp_path):
    live = stream(3, 100).drop(columns="label")
    live.to_parquet(tmp_path / "live.parquet")
    output = files.run(tmp_path / "live.parquet", tmp_path / "out", "--sample", 0.3)
    monitor = shop.monitor(sample=0.3)
    results = [monitor.observe(live[row : row + 1]) for row in range(len(live))] + [monitor.close()]
    scores = pd.concat(result.scores.to_pandas() for result in results[:-1])
    unscored = {name for name, score in zip(output.scores["id"], output.scores["score"], strict=True) if score is None}
    assert unscored == set(scores["id"][scores["score"].isna()])
    windows = [row for result in results for row in result.windows]
    assert [row["count"] for row in windows] == [100] * 3 and sum(row["unscored"] for row in windows) == len(unscored)
    assert_close([row["tests"]["columns"] for row in windows], [row["tests"]["columns"] for row in output.windows])


def test_a_fault_in_few_records_is_found_although_hardly_any_of_them_is_scored():
    live = stream(5, 2000)
    live.loc[(live.index >= 4000) & (live.index % 25 == 0), "a"] *= 100
    _, _, alerts = judged(live, sample=0.01)
    assert [(subject, place) for subject, _, place in told(alerts, "shift")] == [("shift/column=a", 2)]
    assert alerts[0]["data"]["columns"][0]["share"] == pytest.approx(0.04, abs=0.003)


def test_no_column_is_blamed_for_a_mix_of_classes_that_a_small_sample_shows_roughly():
    live = stream(40, 1500)
    live = live[(shop.predicted(live) == 1) | (live.index % 4 == 0)]
    _, windows, _ = judged(live, sample=0.02)
    assert sum(row["tests"].get("columns", {}).get("p_value", 1) < 0.001 for row in windows) <= 1


def test_windows_with_too_few_scored_records_are_judged_together():
    live = stream(12, 100)
    live.loc[400:, "a"] *= 100
    _, windows, alerts = judged(live, sample=0.04)
    assert all(row["count"] - row["unscored"] < 10 for row in windows)
    assert alerts[0]["subject"] == "shift/column=a"


def test_invalid_records_are_a_share_of_all_records():
    live = stream(3, 2000)
    live.loc[::1000, "a"] = np.nan
    _, windows, alerts = judged(live, sample=0.01)
    assert [row["invalid"] for row in windows] == [2] * 3 and not alerts
    assert windows[0]["tests"]["invalid"]["effect"] == pytest.approx(2 * np.arcsin(np.sqrt(0.001)))


def test_the_false_alarm_rate_holds():
    _, windows, _ = judged(stream(400, 400), sample=0.1, false_alarm_rate=0.05, min_effect=0)
    assert np.mean([row["shifted"] for row in windows]) <= 0.05
    assert np.mean([row["tests"]["columns"]["p_value"] <= 0.05 for row in windows]) <= 0.05


def test_labels_and_the_report_leave_the_unscored_records_out(files, tmp_path):
    live = stream(3, 1000)
    live.drop(columns="label").to_parquet(tmp_path / "live.parquet")
    live[["id", "label"]].to_parquet(tmp_path / "labels.parquet")
    labels = tmp_path / "labels.parquet"
    output = files.run(tmp_path / "live.parquet", tmp_path / "out", "--sample", 0.2, "--late-labels", labels)
    is_scored = pd.Series(output.scores["score"], output.scores["id"], float).notna()[live["id"]].to_numpy()
    is_right = (shop.predicted(live) == live["label"]).to_numpy()
    real = [is_right[is_scored & (live.index // 1000 == window)].mean() for window in range(3)]
    assert [row["measured"]["accuracy"] for row in output.windows] == pytest.approx(real) and not output.alerts
    tu("report", output.path, "--labels", labels)
    assert json.loads((output.path / "_state.json").read_text())["totals"]["unscored"] == (~is_scored).sum()


def test_the_label_of_an_unscored_record_goes_to_no_other_with_its_id():
    live = stream(1, 3000)
    live["id"] = [f"customer-{row % 300}" for row in range(len(live))]
    monitor = shop.monitor(sample=0.1)
    is_scored = monitor.observe(live.drop(columns="label")).scores["score"].is_valid().to_numpy()
    monitor.label(live[["id", "timestamp", "label"]][~is_scored])
    monitor.label(live[["id", "timestamp", "label"]][is_scored][:20])
    assert monitor.close().windows[0]["measured"]["labelled"] == 20


@pytest.mark.parametrize("kind", ["even", "amount"])
def test_labels_of_unscored_records_are_not_said_to_have_strange_ids(kind):
    monitor = shop.monitor(kind, sample=0.1)
    alerts = []
    for number in range(5):
        part = minute(number, kind=kind)
        result = monitor.observe(part.drop(columns="label"))
        alerts += result.alerts
        monitor.label(part[["id", "label"]][result.scores["score"].is_null().to_numpy()])
    assert not told(alerts + monitor.close().alerts, "accuracy")


def test_the_chance_in_an_estimate_is_that_of_the_scored_records():
    monitor = shop.monitor(sample=0.05)
    monitor.observe(minute(0, 2000).drop(columns="label"))
    monitor.label(minute(0, 2000)[["id", "label"]])
    (row,) = monitor.close().windows
    ((_, [(_, sums)]),) = labelled(monitor.labels.watch.join)
    own = sums[: len(OF_RECORDS) + len(OF_LABELS)]
    np.testing.assert_allclose(sums, with_estimate(own, row["estimate"], row["count"] - row["unscored"]))


def test_one_invalid_record_beside_unscored_ones_is_no_alarm():
    live = stream(1, 200)
    live.loc[7, "a"] = np.nan
    result, _, alerts = judged(live, sample=1e-6)
    assert result.scores["score"].null_count == 199 and not alerts


def test_unscored_records_that_come_again_count_once(tmp_path):
    live = stream(1, 2000).drop(columns="label")
    first = shop.monitor(output=tmp_path / "first", sample=0.02)
    first.observe(live[:1000])
    first.stop()
    _, windows, _ = judged(live.assign(label=0), output=tmp_path / "next", state_in=tmp_path / "first", sample=0.02)
    assert [row["count"] for row in windows] == [2000]


def test_a_finished_night_does_not_stand_for_one_with_another_sample(files, tmp_path):
    stream(2).drop(columns="label").to_parquet(tmp_path / "live.parquet")
    night = tmp_path / "live.parquet", tmp_path / "nights/1", "--state-in", tmp_path / "nights"
    files.monitor(*night, "--sample", 1e-9)
    tu("report", tmp_path / "nights")
    assert "The monitor is blind" in (tmp_path / "nights/1/report.html").read_text()
    assert "--overwrite" in files.monitor(*night, status=2).err


@pytest.mark.parametrize("share", [0, 1.5, float("nan")])
def test_a_share_that_is_none_is_refused(share):
    with pytest.raises(TuDriftError, match="Give a share above 0"):
        shop.monitor(sample=share)
