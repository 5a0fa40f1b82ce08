import hashlib
import json
import re

import numpy as np
import pyarrow as pa
import pytest

from tests.support import START, Output, assert_close, save, stream, tu
from tu_transforms import read_alerts
from tu_transforms.errors import StorageError
from tu_transforms.storage.lock import lease, locked

pytestmark = pytest.mark.slow

MINUTES = [0, 0, 1.0, 1.0, 0, None, None, 0, 0.12, 0.12, 0.12, 0.12, 0.12, 0.12, 0.12, 0.12]


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def test_three_chained_runs_equal_one(world, tmp_path):
    data = stream(MINUTES)
    whole = world.run(save(data, tmp_path / "all.parquet"), tmp_path / "whole")
    days, flags = [], []
    for day, (start, stop) in enumerate([(0, 300), (300, 900), (900, len(data))]):
        before = contents(days[-1].path) if days else None
        days.append(world.run(save(data[start:stop], tmp_path / f"{day}.parquet"), tmp_path / f"day{day}", *flags))
        assert before is None or contents(days[-2].path) == before
        flags = ["--state-in", days[-1].path]
    assert_close([row for day in days for row in day.windows], whole.windows)
    assert_close([alert for day in days for alert in day.alerts], whole.alerts)
    assert {subject for subject, _, _ in whole.story} >= {"shift", "silence"}


def test_a_retry_repeats_the_exit_status_or_finishes_the_work(world, tmp_path):
    first = world.run(save(stream([0]), tmp_path / "0.parquet"), tmp_path / "day0")
    source, second = save(stream([None, 1.0]), tmp_path / "1.parquet"), Output(tmp_path / "day1")
    flags = ["--state-in", first.path, "--fail-on-alarm", "--alerts", tmp_path / "sent.jsonl"]
    world.monitor(source, second.path, *flags, status=3)
    done, alerts = contents(second.path), second.alerts
    assert "finished before" in world.monitor(source, second.path, *flags, status=3).out
    assert contents(second.path) == done
    assert [json.loads(line) for line in (tmp_path / "sent.jsonl").read_text().splitlines()] == alerts
    (second.path / "_SUCCESS").unlink()
    world.monitor(source, second.path, *flags, status=3)
    assert [alert["id"] for alert in second.alerts] == [alert["id"] for alert in alerts]
    assert len(second.scores["id"]) == 100
    world.monitor(save(stream([None, 0, 0]), source), second.path, *flags, status=2)


def test_an_empty_day_raises_silence_and_old_records_are_late(world, tmp_path):
    first = world.run(save(stream([0, 0]), tmp_path / "0.parquet"), tmp_path / "day0")
    (tmp_path / "nothing").mkdir()
    empty = world.run(tmp_path / "nothing", tmp_path / "day1", "--state-in", first.path)
    assert empty.story == [("silence", "firing", 2)]
    back = world.run(
        save(stream([None, 0, None, 0]), tmp_path / "2.parquet"), tmp_path / "day2", "--state-in", empty.path
    )
    assert back.story == [("silence", "resolved", 3), ("invalid", "firing", 4)]
    assert "50.0% of records are late" in back.alerts[1]["data"]["message"]
    assert (sum(back.scores["late"]), len(back.windows)) == (100, 1)


def test_one_record_dated_years_ahead_does_not_make_the_next_day_late(world, tmp_path):
    stray = stream([0], per_minute=1).set_column(2, "timestamp", pa.array([START + np.timedelta64(4000, "D")]))
    first = world.run(save(pa.concat_tables([stream([0]), stray]), tmp_path / "0.parquet"), tmp_path / "day0")
    second = world.run(save(stream([None, 0]), tmp_path / "1.parquet"), tmp_path / "day1", "--state-in", first.path)
    assert [row["count"] for row in first.windows + second.windows] == [100, 1, 100]
    assert first.alerts + second.alerts == []


def test_an_alarm_outlasts_a_new_model_and_ends_with_its_cause(world, retrained, tmp_path):
    first = world.run(save(stream([1.0]), tmp_path / "0.parquet"), tmp_path / "day0")
    source = save(stream([None, 1.0, 0, 0]), tmp_path / "1.parquet")
    second = retrained.run(source, tmp_path / "day1", "--state-in", first.path)
    assert first.story + second.story == [("shift", "firing", 0), ("shift", "resolved", 3)]
    assert second.alerts[0]["data"]["firing_id"] == first.alerts[0]["id"]


def test_every_night_takes_the_same_command_and_a_backfill_tells_no_sink(world, tmp_path):
    nights, sent, shifts = tmp_path / "nights", tmp_path / "sent.jsonl", [0, 1.0, 0, 0, 1.0]

    def night(day):
        source = save(stream([*[None] * day, shifts[day]]), tmp_path / f"{day}.parquet")
        return world.run(source, nights / f"day{day}", "--state-in", nights, "--alerts", sent)

    ran = [night(day) for day in (0, 2, 3)]
    before, told = contents(nights), sent.read_bytes() if sent.exists() else b""
    missed = night(1)
    assert (missed.story, any(missed.scores["late"])) == ([("shift", "firing", 1)], False)
    assert before.items() <= contents(nights).items()
    assert (sent.read_bytes() if sent.exists() else b"") == told
    assert [row["count"] for run in (*ran, missed) for row in run.windows if row["count"]] == [100] * 4
    assert night(4).alerts[-1] == json.loads(sent.read_text().splitlines()[-1])


def test_the_folder_of_nights_gives_every_alert_and_a_backfilled_silence_comes_last(world, tmp_path):
    nights, shifts = tmp_path / "nights", [0, 0, 0, 1.0, 1.0]

    def night(day):
        source = save(stream([*[None] * day, shifts[day]]), tmp_path / f"{day}.parquet")
        return world.monitor(source, nights / f"day{day}", "--state-in", nights).out

    def report():
        tu("report", nights, "--output", tmp_path / "report.html")
        return re.findall(r'<summary><span class="badge \w+">(\w+)', (tmp_path / "report.html").read_text())

    printed = [night(day) for day in (0, 2, 3, 4)]
    assert re.search("Still firing:\n.*shift alarm", printed[-1])
    assert [(alert.kind, alert.firing) for alert in read_alerts(nights)] == [
        ("silence", True),
        ("silence", False),
        ("shift", True),
    ]
    assert report() == ["firing", "recovered"]
    night(1)
    assert report() == ["firing", "backfilled"]


def test_a_missing_night_is_named(world, tmp_path):
    source, nights = save(stream([0]), tmp_path / "0.parquet"), tmp_path / "nights"
    world.run(source, nights / "day1", "--state-in", nights / "day0")
    assert "missing" in world.monitor(source, nights / "day3", "--state-in", nights / "day2", status=2).err


def test_flags_are_sent_with_ids_that_a_rerun_repeats(world, tmp_path):
    source, sent = save(stream([1.0]), tmp_path / "in.parquet"), []
    for run in ("a", "b"):
        scores = world.run(source, tmp_path / run, "--flags", tmp_path / f"{run}.jsonl").scores
        sent.append([json.loads(line) for line in (tmp_path / f"{run}.jsonl").read_text().splitlines()])
    assert sorted(event["subject"] for event in sent[0]) == list(np.array(scores["id"])[scores["ood"]])
    assert sent[0] == sent[1]
    assert len({event["id"] for event in sent[0]}) == len(sent[0])


def test_a_damaged_state_is_refused(world, tmp_path):
    source = save(stream([0]), tmp_path / "in.parquet")
    state = world.run(source, tmp_path / "a").path / "_state.json"
    state.write_text(state.read_text().replace('"rate": 1', '"rate": 2'))
    assert "damaged" in world.monitor(source, tmp_path / "b", "--state-in", tmp_path / "a", status=2).err


def test_a_second_monitor_is_refused(world, tmp_path):
    with locked(str(tmp_path / "out")):
        source = save(stream([0]), tmp_path / "in.parquet")
        assert "Another monitor" in world.monitor(source, tmp_path / "out", "--overwrite", status=2).err


def test_a_lease_keeps_others_out_and_notices_a_usurper(tmp_path):
    with lease(str(tmp_path / "_lock")) as check:
        check()
        with pytest.raises(StorageError, match="wait"), lease(str(tmp_path / "_lock")):
            pass
        (claim,) = (tmp_path / "_claims").iterdir()
        claim.rename(claim.with_name("another"))
        with pytest.raises(StorageError):
            check()
