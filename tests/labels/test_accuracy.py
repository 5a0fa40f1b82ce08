"""Late labels in a `Monitor`, against the accuracy that scikit-learn's own predictions have."""

import numpy as np
import pandas as pd
import pytest

from tests.labels import shop
from tests.labels.shop import minute, told
from tu_transforms.connectors.source import Poll
from tu_transforms.errors import InputError
from tu_transforms.runs import labelling


def flipped(part, share=1.0):
    is_flipped = np.arange(len(part)) % 100 < 100 * share
    return part.assign(label=part["label"] ^ is_flipped)


def run(monitor, parts, choose=lambda part, scores: part, late=1, columns=("id", "label")):
    """Observe each window, and give the labels of an earlier one before the next comes."""
    windows, alerts, scores = [], [], []
    for number, part in enumerate(parts):
        if number >= late:
            monitor.label(choose(parts[number - late], scores[number - late])[list(columns)])
        result = monitor.observe(part.drop(columns="label"))
        windows += result.windows
        alerts += result.alerts
        scores.append(result.scores.to_pandas())
    result = monitor.close()
    return windows + result.windows, alerts + result.alerts


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize("window", ["1m", 300])
def test_flipped_answers_page_as_soon_as_their_labels_come_and_correct_the_estimate(has_labels, window):
    parts = [flipped(minute(number), 4 <= number < 9) for number in range(13)]
    windows, alerts = run(shop.monitor(has_labels=has_labels, window=window), parts)
    unit = 1 if window == "1m" else 300
    assert told(alerts, "accuracy") == [("accuracy", "critical", 4 * unit), ("accuracy", "recovered", 9 * unit)]
    assert len(alerts) == 2
    real = [np.mean(shop.predicted(part) == part["label"]) for part in parts]
    measured = alerts[0]["data"]["measured"]
    assert (measured["labelled"], measured["accuracy"]) == (300, pytest.approx(real[4]))
    assert (measured["start"], measured["first"]) == (windows[4]["start"], windows[4]["first"])
    assert windows[-1]["measured"]["accuracy"] == pytest.approx(real[-2])
    if has_labels:
        assert "right answers may have changed" in alerts[0]["data"]["message"]
        assert windows[8]["estimate"]["accuracy"] == pytest.approx(real[8], abs=0.1)
        assert windows[8]["estimate"]["without_labels"] > 0.85


def test_small_calls_put_each_label_in_the_counted_window_of_its_record():
    monitor = shop.monitor(window=300)
    live = pd.concat([minute(number) for number in range(4)])
    windows = []
    for start in range(0, len(live), 70):
        part = live[start : start + 70]
        monitor.label(part[["id", "label"]])
        windows += monitor.observe(part.drop(columns="label")).windows
    assert [row["measured"]["labelled"] for row in windows] == [300] * 4


def test_answers_that_are_wrong_from_the_first_label_never_become_the_usual():
    _, alerts = run(shop.monitor(has_labels=False), [flipped(minute(number)) for number in range(4)])
    assert told(alerts, "accuracy") == [("accuracy", "critical", 0)]


def test_a_small_fall_pages_and_a_great_one_on_top_of_it_pages_again():
    parts = [flipped(minute(number), share) for number, share in enumerate([0] * 3 + [0.12] * 12 + [0.6] * 2)]
    first, second = told(run(shop.monitor(), parts)[1], "accuracy")
    assert first[1] == "critical" and 3 <= first[2] <= 5 and second == ("accuracy", "critical", 15)


def test_a_few_labels_in_each_window_add_up():
    parts = [flipped(minute(number, 100), number >= 10) for number in range(20)]
    _, alerts = run(shop.monitor(), parts, lambda part, _: part.iloc[::20])
    ((_, severity, start),) = told(alerts, "accuracy")
    assert severity == "critical" and 10 <= start <= 14


CHOICES = {
    "all": lambda part, scores: part,
    "a tenth": lambda part, scores: part.iloc[::10],
    "flagged": lambda part, scores: part[scores["ood"]],
    "positive": lambda part, scores: part[part["label"] == 1],
    "negative": lambda part, scores: part[part["label"] == 0],
    "predicted positive": lambda part, scores: part[scores["predicted_class"] == 1],
    "either positive": lambda part, scores: part[(part["label"] == 1) | (scores["predicted_class"] == 1)],
    "missed": lambda part, scores: part[part["label"] > scores["predicted_class"]],
    "wrong": lambda part, scores: part[part["label"] != scores["predicted_class"]],
    "wrong and a fifth": lambda part, scores: part[
        (part["label"] != scores["predicted_class"]) | (part.index % 5 == 0)
    ],
    "unsure": lambda part, scores: part[scores["confidence"] < 0.8],
    "positive and some others": lambda part, scores: part[(part["label"] == 1) | (part.index % 20 == 0)],
}


@pytest.mark.parametrize("kind", ["even", "rare"])
@pytest.mark.parametrize("choice", CHOICES)
def test_no_way_of_choosing_what_to_label_raises_a_false_alarm(kind, choice):
    parts = [minute(number, 400, kind) for number in range(25)]
    windows, alerts = run(shop.monitor(kind), parts, CHOICES[choice])
    assert not told(alerts, "accuracy") and windows[-1]["measured"]["labelled"]
    assert np.mean([abs(row["estimate"]["accuracy"] - row["estimate"]["usual"]) for row in windows]) < 0.02


def test_labels_of_the_positive_records_alone_still_show_that_many_more_are_missed():
    parts = [minute(number, 2000, "rare") for number in range(6)]
    for part in parts[3:]:
        part.loc[::20, "label"] = 1
    _, alerts = run(shop.monitor("rare"), parts, CHOICES["positive"])
    assert told(alerts, "accuracy") == [("accuracy", "critical", 3)]
    assert "is at most" in alerts[0]["data"]["message"] and not alerts[0]["data"]["measured"]["is_fair"]


def test_a_rare_class_is_watched_though_it_comes_first_and_is_spelt_otherwise():
    parts = [minute(number, 2000, "fraud") for number in range(6)]
    for part in parts[1:]:
        part["label"] = np.where((part["label"] == "fraud") & (part.index % 5 < 2), " Fraud", "ok")
    _, (alert,) = run(shop.monitor("fraud"), parts)
    assert "the precision of class 'fraud' is 0." in alert["data"]["message"]


@pytest.mark.parametrize("spelt", [{"fraud": "chargeback", "ok": "ok"}, {"fraud": True, "ok": False}])
def test_labels_that_are_no_class_are_an_alarm_even_if_others_are_one(spelt):
    parts = [minute(number, 1000, "fraud") for number in range(6)]
    parts[:3] = [part.assign(label=part["label"].map(spelt)) for part in parts[:3]]
    _, alerts = run(shop.monitor("fraud"), parts)
    assert [story[:2] for story in told(alerts, "accuracy")] == [
        ("accuracy/labels", "warning"),
        ("accuracy/labels", "recovered"),
    ]
    assert "one of 'fraud', 'ok'" in alerts[0]["data"]["message"]


def test_labels_that_still_wait_for_their_records_at_the_end_are_an_alarm():
    monitor = shop.monitor()
    monitor.observe(minute(0))
    monitor.label(minute(1)[["id", "label"]])
    assert told(monitor.close().alerts, "accuracy") == [("accuracy/labels", "warning", 0)]


def test_a_regression_has_its_mean_absolute_error():
    parts = [minute(number, 300, "amount") for number in range(8)]
    parts[3:5] = [part.assign(label=part["label"] + 2) for part in parts[3:5]]
    windows, alerts = run(shop.monitor("amount"), parts)
    assert told(alerts, "accuracy") == [("accuracy", "critical", 3), ("accuracy", "recovered", 5)]
    real = np.abs(shop.predicted(parts[3], "amount") - parts[3]["label"]).mean()
    assert alerts[0]["data"]["measured"]["mae"] == pytest.approx(real, rel=1e-4)
    assert windows[4]["estimate"]["mae"] > windows[4]["estimate"]["without_labels"]
    _, alerts = run(shop.monitor("amount"), parts[:3] + parts[5:], lambda part, _: part[part["label"] > 3])
    assert not told(alerts, "accuracy")


def test_a_fall_in_one_small_segment_has_its_own_alarm():
    parts = [minute(number, 1500).assign(site=["small", *["large"] * 24] * 60) for number in range(6)]
    for part in parts[3:]:
        part.loc[part["site"] == "small", "label"] ^= 1
    _, alerts = run(shop.monitor(segment_by="site"), parts)
    assert ("accuracy/small", "critical", 3) in told(alerts, "accuracy")
    assert "accuracy/large" not in [alert["subject"] for alert in alerts]


def test_an_id_that_comes_back_needs_the_time_and_else_the_monitor_says_so(caplog):
    parts = [minute(number).assign(id=range(300)) for number in range(6)]
    windows, alerts = run(shop.monitor(), parts, columns=("id", "timestamp", "label"))
    assert not alerts
    assert windows[-1]["measured"]["accuracy"] == pytest.approx(np.mean(shop.predicted(parts[4]) == parts[4]["label"]))
    _, alerts = run(shop.monitor(), parts, late=2)
    assert [story[:2] for story in told(alerts, "accuracy")] == [("accuracy/labels", "warning")]
    assert "an id that several records have" in alerts[0]["data"]["message"] and "several records" in caplog.text


def test_labels_that_reach_no_record_are_an_alarm_until_one_does():
    def choose(part, _):
        return part if part["id"][0] >= "r4" else part.assign(id="order-" + part["id"])

    _, alerts = run(shop.monitor(), [minute(number) for number in range(7)], choose)
    assert [story[:2] for story in told(alerts, "accuracy")] == [
        ("accuracy/labels", "warning"),
        ("accuracy/labels", "recovered"),
    ]
    assert "'order-r" in alerts[0]["data"]["message"]


def test_a_source_of_labels_that_stays_away_is_an_alarm(monkeypatch):
    monitor = shop.monitor()
    monitor.label([])
    monitor.observe(pd.concat([minute(0), minute(1)]))
    monkeypatch.setattr(labelling, "_OUTAGE_SECONDS", -1)
    monitor.labels.note("kafka://labels", Poll([], {}, reachable=False))
    (alert,) = monitor.close().alerts
    assert alert["subject"] == "accuracy/labels" and "kafka://labels cannot be reached" in alert["data"]["message"]


def test_a_bad_label_is_left_out_and_a_missing_column_is_an_error():
    monitor = shop.monitor()
    monitor.observe(minute(0))
    monitor.label([{"id": "r0-0", "label": 1}, {"id": "r0-1", "label": "maybe"}, {"id": "r0-2", "label": None}, 7])
    with pytest.raises(InputError, match="no column 'id'"):
        monitor.label(minute(0)[["label"]])
    assert monitor.close().windows[0]["measured"]["labelled"] == 1


def test_labels_may_be_change_events():
    monitor = shop.monitor()
    monitor.observe(minute(0))
    rows = minute(0)[["id", "label"]].to_dict("records")
    events = [{"before": row | {"label": None}, "after": row, "op": "u", "ts_ms": 2e12, "source": {}} for row in rows]
    monitor.label([*events, {"before": rows[0], "after": None, "op": "d", "ts_ms": 2e12, "source": {}}])
    measured = monitor.close().windows[0]["measured"]
    assert (measured["labelled"], measured["accuracy"]) == (
        300,
        np.mean(shop.predicted(minute(0)) == minute(0)["label"]),
    )


def test_an_accepted_fall_is_the_usual_until_the_stream_is_better():
    monitor = shop.monitor()
    alerts = []
    for number, share in enumerate([0, 0.3, 0.3, 0.3, 0.3, 0, 0, 0.3, 0.3]):
        part = flipped(minute(number), share)
        alerts += monitor.observe(part.drop(columns="label")).alerts
        monitor.label(part[["id", "label"]])
        if number == 3:
            monitor.accept("accuracy")
    assert [story[1] for story in told(alerts, "accuracy")] == ["critical", "accepted", "critical"]


@pytest.mark.parametrize("window", ["1m", 300])
def test_labels_find_the_records_and_the_labels_of_before_a_restart(tmp_path, window):
    parts = [minute(0), flipped(minute(1)), minute(2)]
    monitor = shop.monitor(output=tmp_path, window=window)
    monitor.observe(pd.concat(parts[:2]).drop(columns="label"))
    monitor.stop()
    monitor = shop.monitor(output=tmp_path, window=window)
    monitor.label(parts[1][["id", "label"]].iloc[:200])
    monitor.stop()
    monitor = shop.monitor(output=tmp_path, window=window)
    monitor.label(parts[1][["id", "label"]].iloc[100:])
    windows = monitor.observe(parts[2].drop(columns="label")).windows + monitor.close().windows
    measured = windows[-1]["measured"]
    assert measured["labelled"] == 300
    assert measured["accuracy"] == pytest.approx(np.mean(shop.predicted(parts[1]) == parts[1]["label"]))
    assert "labels of the records" in monitor.report().html
