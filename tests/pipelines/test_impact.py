"""Columns, the estimate and severity, on payments with text columns, gaps, rare fraud and a daily cycle."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.impact import payments
from tests.alarms.test_alarms import SCHEMA
from tests.monitor.log import follow
from tests.pipelines.report.test_report import report, words
from tests.support import Output, World, assert_close, tu

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    made = World(folder / "model.keras", folder / "reference", folder / "train.parquet", folder / "calibration.parquet")
    training = payments.payments(-20, 8, random)
    payments.trained(training).save(made.model)
    training[::6].to_parquet(made.train)
    payments.payments(-4, 4, random).to_parquet(made.calibration)
    made.build = ["reference", "--model", made.model, "--input", made.train, "--calibration", made.calibration]
    made.build += ["--decision-threshold", 0.1, "--allow-missing", ",".join(payments.GAPS), "--segment-by", "region"]
    made.printed = tu(*made.build, "--output", made.reference).out
    return made


def day(**faults):
    """A day of payments. Each fault is (first hour, last hour, function of the column)."""
    rows = payments.payments(0, 1, np.random.default_rng(5))
    for name, (first, last, change) in faults.items():
        rows[name] = rows[name].mask(rows["timestamp"].dt.hour.between(first, last), change(rows))
    return rows


def watch(shop, rows, folder, *flags, status=0):
    rows.to_parquet(folder / "live.parquet")
    shop.monitor(folder / "live.parquet", folder / "out", "--window", "1h", *flags, status=status)
    for alert in Output(folder / "out").alerts:
        SCHEMA.validate(alert)
    return Output(folder / "out")


def story(alerts):
    return [
        (int(a["data"]["window"]["start"][11:13]), a["type"][9:], a["data"]["severity"], a["data"]["column"])
        for a in alerts
        if a["data"]["segment"] is None
    ]


CAMPAIGN = {"session_pages": (8, 17, lambda rows: rows["session_pages"] + 4)}
NULL = {"device_trust": (12, 17, lambda rows: np.nan)}


def test_the_reference_prints_its_columns_and_accuracy(shop):
    assert re.search(
        r"accuracy +9\d\.\d% on [\d,]+ labelled calibration records; precision 0\.\d+, recall", shop.printed
    )
    assert "device_trust" in shop.printed
    assert re.search(r"segments +(\w\w, ){4}\w\w\n", shop.printed)
    assert "Note:" not in shop.printed


def test_a_clean_day_is_calm_in_every_segment(shop, tmp_path):
    output = watch(shop, day(), tmp_path, "--segment-by", "region", "--fail-on-alarm")
    assert {(row["severity"], len(row["columns"])) for row in output.windows} == {(None, 0)}
    assert all(
        row["estimate"]["low"] <= row["estimate"]["accuracy"] <= row["estimate"]["high"] for row in output.windows
    )


def test_the_reference_finds_its_season(shop):
    assert "season       day, in UTC" in shop.printed


def test_a_null_is_critical_at_once_and_has_its_own_alarm_beside_a_warning(shop, tmp_path):
    sinks = ["--alerts", tmp_path / "pager.jsonl", "--min-severity", "critical", "--fail-on-alarm"]
    output = watch(shop, day(**CAMPAIGN, **NULL), tmp_path, *sinks, status=3)
    assert sorted(story(output.alerts)) == [
        (8, "firing", "warning", "session_pages"),
        (12, "firing", "critical", "device_trust"),
        (19, "resolved", "critical", "device_trust"),
        (19, "resolved", "warning", "session_pages"),
    ]
    critical, over = (alert for alert in output.alerts if alert["subject"] == "shift/column=device_trust")
    assert re.search(
        r"`device_trust` is missing in 100% of records \(usually \S+% at this hour\)", critical["data"]["message"]
    )
    assert (over["data"]["firing_id"], over["data"]["since"]) == (critical["id"], critical["time"])
    assert [json.loads(line) for line in (tmp_path / "pager.jsonl").read_text().splitlines()] == [critical, over]
    page = words(report(output.path))
    assert "shift in device_trust from 2026-11-02 12:00 to 20:00 UTC. device_trust is" in page
    lowest = min(row["estimate"]["accuracy"] for row in output.windows if row["severity"] == "critical")
    assert "It had 6 shifted windows" in page
    assert f"Over those, the estimated accuracy was {lowest:.2f} at the lowest" in page


def test_a_harmless_campaign_neither_pages_nor_fails(shop, tmp_path):
    sinks = ["--alerts", tmp_path / "pager.jsonl", "--min-severity", "critical", "--fail-on-alarm"]
    output = watch(shop, day(**CAMPAIGN), tmp_path, *sinks, "--segment-by", "region")
    assert {alert["data"]["severity"] for alert in output.alerts} == {"warning"}
    assert not (tmp_path / "pager.jsonl").exists() or not (tmp_path / "pager.jsonl").read_text()


def test_cents_in_one_region_name_the_column_and_the_region_all_night(shop, tmp_path):
    cents = {"amount": (1, 9, lambda rows: rows["amount"] * np.where(rows["region"] == "ES", 100, 1))}
    output = watch(shop, day(**cents), tmp_path, "--segment-by", "region")
    assert story(output.alerts) == [(1, "firing", "critical", "amount"), (11, "resolved", "critical", "amount")]
    assert "The shift is in segment 'ES'. Predictions of class 1 rose" in output.alerts[0]["data"]["message"]
    assert [column["name"] for column in output.alerts[0]["data"]["columns"]] == ["amount"]


def test_unseen_text_is_named_alike_in_nested_messages_and_in_files(shop, tmp_path):
    rows = day(channel=(2, 3, lambda rows: rows["channel"].str.upper()))[:900]
    output = watch(shop, rows, tmp_path)
    assert "`channel` has an unseen value, such as 'APP', in 100%" in output.alerts[0]["data"]["message"]
    records = json.loads(rows.to_json(orient="records", date_format="iso"))
    nested = [json.dumps({"id": r.pop("id"), "timestamp": r.pop("timestamp"), "payload": r}).encode() for r in records]
    follow(shop, tmp_path / "live", nested, window="1h")
    assert_close(Output(tmp_path / "live").windows[:5], output.windows[:5])


def test_late_labels_give_the_real_figures_across_nightly_folders(shop, tmp_path):
    rows, flags = day(**NULL), ["--window", "1h", "--segment-by", "region"]
    for name, part, state in (("one", rows[:3000], []), ("two", rows[3000:], ["--state-in", tmp_path / "one"])):
        part.to_parquet(tmp_path / f"{name}.parquet")
        shop.monitor(tmp_path / f"{name}.parquet", tmp_path / name, *flags, *state)
    known = rows[rows.index % 3 > 0]
    corrected = pd.concat([known[:50].assign(label=1), known.sample(frac=1, random_state=0)])
    corrected[["id", "label"]].rename(columns={"label": "fraud"}).to_csv(tmp_path / "labels.csv", index=False)
    command = ["accuracy", tmp_path / "two", tmp_path / "one", "--labels", tmp_path / "labels.csv"]
    assert "--label-column" in tu(*command, status=2).err
    found = json.loads(tu(*command, "--label-column", "fraud", "--json").out)
    scores = pd.concat(pd.DataFrame(Output(tmp_path / name).scores) for name in ("one", "two"))
    truth = known.merge(scores[~scores["late"]][["id", "predicted_class"]])
    assert len(found) == 24 * 6
    for row in found:
        own = truth[
            (truth["timestamp"].dt.floor("h") == row["start"])
            & (truth["region"] == (row["segment"] or truth["region"]))
        ]
        assert row["labelled"] == len(own)
        assert row["accuracy"] == (pytest.approx((own["label"] == own["predicted_class"]).mean()) if len(own) else None)
        assert row["estimate"]["usual"] > 0.9
    printed, real = tu(*command, "--label-column", "fraud").out, (truth["label"] == truth["predicted_class"]).mean()
    assert f"The real accuracy is {real:.3f} over all {len(truth):,} labelled records." in printed
    assert "Its interval holds the real one in" in printed
    tu("report", *command[1:], "--label-column", "fraud")
    assert 'class="real" d="M' in (tmp_path / "two/report.html").read_text()
