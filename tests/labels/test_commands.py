"""Late labels in `tu monitor` and in `tu accuracy`."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.labels import shop
from tests.labels.shop import minute, told
from tests.live.monitor import Monitor
from tests.monitor.kills import killed_at_each_step
from tests.monitor.log import Log, restarted
from tests.support import Output, assert_close, tu
from tu_pipelines.monitor.follow import Follower


def parts(count, broken, size=300):
    found = [minute(number, size) for number in range(count)]
    return [part.assign(label=part["label"] ^ (number in broken)) for number, part in enumerate(found)]


def write(tables, path, columns=("id", "timestamp", "a", "b", "c")):
    path.parent.mkdir(exist_ok=True)
    pd.concat(tables)[list(columns)].to_csv(path.with_name(".draft"), index=False)
    return path.with_name(".draft").rename(path)


def labels(tables, path):
    return write(tables, path, ("id", "label"))


def sent(path):
    return told(map(json.loads, path.read_text().splitlines()), "accuracy")


@pytest.mark.parametrize("window", ["1m", 300])
def test_a_bounded_run_a_monitor_and_tu_accuracy_agree(files, tmp_path, window):
    live = parts(7, {2, 3})
    flags = "--window", window, "--late-labels", labels(live, tmp_path / "labels.csv")
    output = files.run(write(live, tmp_path / "live.csv"), tmp_path / "out", *flags)
    unit = 1 if window == "1m" else 300
    story = [("accuracy", "critical", 2 * unit), ("accuracy", "recovered", 4 * unit)]
    assert told(output.alerts, "accuracy") == story
    real = [np.mean(shop.predicted(part) == part["label"]) for part in live]
    assert [row["measured"]["accuracy"] for row in output.windows] == pytest.approx(real)

    monitor = shop.monitor(window=window)
    monitor.label(pd.concat(live)[["id", "label"]])
    first, last = monitor.observe(pd.concat(live).drop(columns="label")), monitor.close()
    assert told(first.alerts + last.alerts, "accuracy") == story
    for name in ("measured", "estimate"):
        assert_close([row[name] for row in first.windows + last.windows], [row[name] for row in output.windows])

    sink = "--alerts", tmp_path / "sent.jsonl"
    tu("accuracy", output.path, "--labels", tmp_path / "labels.csv", *sink, "--fail-on-alarm", status=3)
    assert sent(tmp_path / "sent.jsonl") == story
    tu("report", output.path)


def test_each_night_takes_the_labels_of_the_nights_before(files, tmp_path):
    live = parts(5, {1, 2})
    (tmp_path / "labels").mkdir()
    stories = []
    for number, part in enumerate(live):
        night = tmp_path / "nights" / str(number)
        flags = "--state-in", night.parent, "--late-labels", tmp_path / "labels", "--fail-on-alarm"
        files.monitor(write([part], tmp_path / "live.csv"), night, *flags, status=3 * (number in (2, 3)))
        stories.append([story[1] for story in told(Output(night).alerts, "accuracy")])
        (row,) = Output(night).windows
        assert row["measured"] is None if number == 0 else row["measured"]["end"] == row["start"]
        labels([part], tmp_path / "labels" / f"{number}.csv")
    assert stories == [[], [], ["critical"], [], ["recovered"]]


def test_a_scheduled_tu_accuracy_sends_each_alert_once_and_heeds_tu_accept(files, tmp_path):
    live = parts(8, {1, 2, 5, 6, 7})
    output = files.run(write(live, tmp_path / "live.csv"), tmp_path / "out")

    def scheduled(known, status):
        flags = "--labels", labels(live[:known], tmp_path / "labels.csv"), "--alerts", tmp_path / "sent.jsonl"
        return tu("accuracy", output.path, *flags, "--fail-on-alarm", "--json", status=status)

    tu("report", output.path, "--labels", labels(live, tmp_path / "labels.csv"))
    assert "1 incident is firing" in (output.path / "report.html").read_text()
    scheduled(1, 0)
    result = scheduled(2, 3)
    assert "accuracy alarm" in result.err and len(json.loads(result.out)) == 8
    scheduled(2, 3), scheduled(3, 3), scheduled(5, 0), scheduled(6, 3)
    assert "tu accuracy" in tu("accept", output.path, "accuracy").out
    scheduled(8, 0)
    assert [story[1] for story in sent(tmp_path / "sent.jsonl")] == ["critical", "recovered", "critical", "accepted"]


def test_tu_accuracy_says_when_it_cannot_tell_whose_a_label_is(files, tmp_path, caplog):
    live = [part.assign(id=range(300)) for part in parts(2, {1})]
    output = files.run(write(live, tmp_path / "live.csv"), tmp_path / "out")
    said = tu("accuracy", output.path, "--labels", labels(live, tmp_path / "labels.csv"), status=2).err
    assert "an id that several records have" in said and "time of its record" in said

    live[0].loc[:9, "timestamp"] += pd.Timedelta("3d")
    timed = write(live, tmp_path / "labels.csv", ("id", "timestamp", "label"))
    result = tu("accuracy", output.path, "--labels", timed, "--json")
    assert [row["labelled"] for row in json.loads(result.out)] == [290, 300]
    assert "10 labels have an id that several records have" in result.err + caplog.text


def test_labels_are_not_blamed_for_an_output_that_has_no_scores_yet(files, tmp_path):
    live = parts(1, set())
    output = files.run(write(live, tmp_path / "live.csv"), tmp_path / "out")
    for path in [*output.path.glob("scores/*"), *output.path.glob("windows/*")]:
        path.unlink()
    tu("accuracy", output.path, "--labels", labels(live, tmp_path / "labels.csv"))


def test_a_bounded_run_whose_labels_reach_no_record_says_so(files, tmp_path):
    (tmp_path / "labels.csv").write_text("id,outcome\n" + "".join(f"r0-{number},1\n" for number in range(50)))
    flags = "--late-labels", tmp_path / "labels.csv"
    (alert,) = files.run(write(parts(1, ()), tmp_path / "live.csv"), tmp_path / "out", *flags).alerts
    assert alert["subject"] == "accuracy/labels" and "no column 'label'" in alert["data"]["message"]
    said = files.monitor(tmp_path / "live.csv", tmp_path / "other", "--late-labels", "kafka://127.0.0.1:1/a", status=2)
    assert "need --follow" in said.err


def test_a_damaged_file_of_labels_costs_neither_the_run_nor_the_other_labels(files, tmp_path):
    live = parts(2, {1})
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "0.parquet").write_bytes(b"PAR1 and nothing more")
    live[1][["id", "label"]].to_parquet(tmp_path / "labels" / "1.parquet")
    output = files.run(write(live, tmp_path / "live.csv"), tmp_path / "out", "--late-labels", tmp_path / "labels")
    assert told(output.alerts, "accuracy") == [("accuracy", "critical", 1), ("accuracy/labels", "warning", 1)]
    assert "0.parquet" in output.alerts[1]["data"]["message"]


@pytest.mark.slow
def test_a_kill_at_any_step_loses_and_doubles_no_label(files, tmp_path, monkeypatch):
    live = pd.concat(parts(4, {1}, 70))
    lines = [
        live[columns].to_json(orient="records", lines=True, date_format="iso").encode().splitlines()
        for columns in (["id", "timestamp", "a", "b", "c"], ["id", "label"])
    ]
    real = np.mean((shop.predicted(live) == live["label"])[140:210])

    def follow(path):
        monitor, position = restarted(files, path)
        monitor.expect_labels()
        sources = Log(lines[0], position), Log(lines[1][:210], Output(path).state["sources"].get("labels"))
        follower = Follower(monitor, {"log": sources[0]}, labels={"labels": sources[1]})
        while sources[0].next < len(lines[0]):
            follower.step(lambda: 1.8e9)
            follower.save()
        monitor.close()
        return Output(path)

    unreached = 0
    for fatal, output in killed_at_each_step(monkeypatch, lambda step: follow(tmp_path / str(step)), 6):
        unreached = fatal + 1
        stored = pd.concat(map(pd.read_parquet, (output.path / "_labels").glob("*.parquet")))
        assert sorted(stored["id"]) == sorted(live["id"][:210])
        assert [story[1] for story in told(output.alerts, "accuracy")] == ["critical", "recovered"]
        measured = output.windows[-1]["measured"]
        assert (measured["labelled"], measured["accuracy"]) == (70, pytest.approx(real))
    assert unreached > 20


@pytest.mark.slow
def test_a_following_monitor_takes_labels_from_a_folder_that_was_empty_and_outlives_a_kill(files, tmp_path):
    live = parts(4, {1})
    (tmp_path / "labels").mkdir()
    write(live[:3], tmp_path / "in" / "1.csv")
    flags = "--late-labels", tmp_path / "labels", "--idle-timeout", "1h"
    with Monitor(files.flags, tmp_path / "in", tmp_path / "out", *flags) as monitor:
        monitor.until(lambda: monitor.read() == 900)
        labels(live[:2], tmp_path / "labels" / "1.csv")
        monitor.until(lambda: monitor.output.alerts)
        monitor.kill()
        labels(live[2:3], tmp_path / "labels" / "2.csv")
        write(live[3:], tmp_path / "in" / "2.csv")
        monitor.start().until(lambda: len(monitor.output.alerts) == 2)
        output = monitor.stop()
    assert told(output.alerts, "accuracy") == [("accuracy", "critical", 1), ("accuracy", "recovered", 2)]
    assert [alert["data"]["measured"]["labelled"] for alert in output.alerts] == [300, 300]
