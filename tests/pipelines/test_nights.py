"""Exports that are stuck, overlap or end within a window, in every way of running."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest

from tests.support import Output, assert_close, save, stream, tu
from tu_transforms import Monitor


@pytest.fixture
def night(world, tmp_path):
    """Runs the next of a series of nights."""

    def night(data, *flags, world=world, earlier=tmp_path / "nights"):
        number = len(list(tmp_path.glob("nights/*")))
        source = save(data, tmp_path / f"{number}.parquet")
        return world.run(source, tmp_path / f"nights/{number}", "--state-in", earlier, *flags)

    return night


def reported(page):
    return int(re.search(r"<dt>records<dd>([\d,]+)", page)[1].replace(",", ""))


def page_of(folder):
    tu("report", folder, "--output", folder / "all.html")
    return (folder / "all.html").read_text()


def test_a_stuck_export_is_one_alarm_and_its_incident_and_records_count_once(night, tmp_path):
    data = stream([0, 2.0, 0, 0, 0, 0, 0])
    stale = data[:450].drop_columns("id")
    first = night(stale)
    assert first.story == [("shift", "firing", 1), ("shift", "resolved", 3)]
    second = night(stale, earlier=first.path)
    assert second.story == [("silence", "firing", 5)] and "nothing new" in second.alerts[0]["data"]["message"]
    assert [row["count"] for row in second.windows] == [50]
    assert night(data[450:].drop_columns("id")).story == [("silence", "resolved", 5)]
    assert reported(page_of(tmp_path / "nights")) == 700


def test_a_partly_stale_file_adds_only_its_new_records(night, retrained, tmp_path):
    data = stream([0, 2.0, 0, 0, 0, 0])
    night(data[:400])
    second = night(data, world=retrained)
    assert [row["count"] for row in second.windows] == [100, 100] and sum(second.scores["late"]) == 400
    assert [alert["subject"] for alert in second.alerts] == ["invalid"]
    assert reported(page_of(tmp_path / "nights")) == 600


def test_a_stuck_export_is_an_alarm_in_windows_that_count(night):
    data = stream([0, 2.0, 0, 0])
    night(data, "--window", 100)
    second = night(data, "--window", 100)
    assert ([alert["subject"] for alert in second.alerts], second.windows) == (["silence"], [])


def test_nights_that_end_within_a_window_equal_one_run(night, world, tmp_path):
    data = stream([0, 0, 2.0, 0, 0])
    whole = world.run(save(data, tmp_path / "all.parquet"), tmp_path / "whole")
    runs = [night(part) for part in (data[:103], data[103:250], data[250:])]
    assert_close([row for run in runs for row in run.windows], whole.windows)
    assert_close([alert for run in runs for alert in run.alerts], whole.alerts)


def test_accuracy_counts_a_late_record_and_the_rest_of_a_window_and_no_repeat(night, tmp_path, caplog):
    data = stream([0] * 5)
    night(pa.concat_tables([data[100:110], data[115:298]]))
    second = night(pa.concat_tables([data[:7], data[105:115], data[298:]]))
    assert (sum(second.scores["late"]), second.windows[0]["count"], second.windows[0]["continued"]) == (17, 2, True)
    labels = save(pa.table({"id": data["id"], "label": np.zeros(500, int)}), tmp_path / "labels.parquet")
    result = tu("accuracy", tmp_path / "nights", "--labels", labels, "--json")
    found = [(row["count"], row["labelled"]) for row in json.loads(result.out)]
    assert found == [(95, 100), (100, 100), (100, 100), (100, 100)]
    assert "7 labelled records are left out" in result.err + caplog.text


def test_a_monitor_counts_a_repeated_delivery_once(world):
    data, monitor = stream([0, 2.0, 0, 0, 0]), Monitor(**world.paths)
    monitor.observe(data[:450])
    again = monitor.observe(data[:450])
    assert all(again.scores["late"].to_pylist()) and [alert["subject"] for alert in again.alerts] == ["invalid"]
    assert [row["count"] for row in monitor.close().windows] == [50]
    assert reported(monitor.report().html) == 450


def test_a_monitor_that_was_closed_within_a_window_takes_its_rest(world, tmp_path):
    data = stream([0, 0, 0])
    for part in (data[:150], data[140:]):
        monitor = Monitor(**world.paths, output=tmp_path)
        monitor.observe(part)
        monitor.close()
    assert [row["count"] for row in Output(tmp_path).windows] == [100, 50, 50, 100]
    assert sum(Output(tmp_path).scores["late"]) == 10


@pytest.mark.parametrize("hours", [9, -4800])
def test_a_monitor_is_not_moved_by_many_wrong_clocks(world, hours):
    data = stream([0] * 6, per_minute=200)
    is_wrong = np.random.default_rng(0).random(len(data)) < 0.3
    times = data["timestamp"].to_numpy() + is_wrong * np.timedelta64(hours, "h")
    monitor = Monitor(**world.paths)
    results = [monitor.observe(part) for part in data.set_column(2, "timestamp", pa.array(times)).to_batches(500)]
    results.append(monitor.close())
    assert "silence" not in [alert["subject"] for result in results for alert in result.alerts]
    judged = [row["count"] for result in results for row in result.windows if row["shifted"] is not None]
    assert judged == (~is_wrong).reshape(6, -1).sum(axis=1).tolist()


@pytest.mark.parametrize(("right", "wrong"), [(0, 250), (200, 800)])
def test_a_monitor_that_has_followed_wrong_clocks_comes_back(world, right, wrong):
    data = stream([0] * 8)
    ahead = pa.array(data["timestamp"].to_numpy() + np.timedelta64(200, "D"))
    monitor = Monitor(**world.paths)
    monitor.observe(data[:right])
    monitor.observe(data.set_column(2, "timestamp", ahead)[:wrong])
    results = [monitor.observe(part) for part in data[right:].to_batches(100)]
    assert [row["start"][:16] for row in results[-1].windows] == ["2025-03-01T00:06"]
