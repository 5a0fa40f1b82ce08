"""Crashes at every step of a commit, and sinks that fail, with no server and no waiting."""

import itertools
import json
import os

import pytest

from tests.monitor.kills import killed_at_each_step
from tests.monitor.log import follow
from tests.support import as_json, assert_close, save, stream
from tu_transforms import retry
from tu_transforms.connectors import delivery, outbox
from tu_transforms.connectors.sink import SinkError
from tu_transforms.output import writer
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage.versions import json_lines


@pytest.mark.slow
def test_a_kill_at_any_step_of_a_commit_loses_and_doubles_nothing(world, tmp_path, monkeypatch):
    data = stream([0, 1.0, 0, 0], per_minute=50)
    expected = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "replay")
    messages = [*(line.encode() for line in as_json(data)), b"junk"]
    monkeypatch.setattr(writer, "_FILE_BYTES", 15_000)

    unreached = 0
    for fatal, output in killed_at_each_step(monkeypatch, lambda step: follow(world, tmp_path / str(step), messages)):
        unreached = fatal + 1
        assert output.scores["id"] == expected.scores["id"]
        assert len(output.rows("rejected")) == 1
        assert_close(output.windows, expected.windows)
        assert_close(output.alerts, expected.alerts)
    assert unreached > 25


def test_a_commit_that_fails_is_tried_again(world, tmp_path, monkeypatch):
    replace, calls = os.replace, itertools.count()

    def fail_at_times(*paths):
        if next(calls) % 13 == 12:
            raise OSError(28, "No space left on device")
        replace(*paths)

    monkeypatch.setattr(os, "replace", fail_at_times)
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.001)
    output = follow(world, tmp_path / "out", [line.encode() for line in as_json(stream([0, 0, 0]))])
    assert (len(output.scores["id"]), [row["count"] for row in output.windows]) == (300, [100] * 3)
    assert next(calls) > 26


def test_a_late_record_is_scored_and_in_no_window(world, tmp_path):
    lines = [line.encode() for line in as_json(stream([0, 0], per_minute=70))]
    output = follow(world, tmp_path / "out", lines[1:] + lines[-1:] + lines[:1])
    assert [name for name, late in zip(output.scores["id"], output.scores["late"], strict=True) if late] == ["r0"]
    assert [row["count"] for row in output.windows] == [69, 71]


@pytest.mark.parametrize("next_folder", ["first", "second"])
def test_what_a_sink_missed_comes_with_the_next_run(tmp_path, monkeypatch, next_folder):
    received, failures = [], [True, True, False]

    class Flaky:
        def send(self, events):
            if (failures and failures.pop(0)) or (len(received) == 1 and down):
                raise SinkError("down")
            received.extend(event["id"] for event in events)

        def close(self):
            pass

    monkeypatch.setattr(delivery, "open_sink", lambda address: Flaky())
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.001)
    first, routes = OutputFolder(str(tmp_path / "first")), [delivery.Route("alerts", "/sink")]
    (tmp_path / "first" / "alerts").mkdir(parents=True)
    for number, ids in enumerate(["ab", "c"]):
        with open(first.file("alerts", number), "wb") as file:
            file.write(json_lines({"id": id, "type": "", "subject": ""} for id in ids))
    for down, folder in ((True, first), (False, OutputFolder(str(tmp_path / next_folder)))):
        box = outbox.Outbox(folder, "name", routes, first)
        box.start()
        assert box.close(1 if down else 30) == ["/sink"] * down
    assert received == list("abc")
    assert "/sink" not in json.dumps(folder.read_deliveries().cursors)


def test_a_file_whose_name_is_not_utf8_is_scored(world, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / os.fsdecode(b"caf\xe9.jsonl")).write_text("\n".join([*as_json(stream([0])), "junk"]))
    output = world.run(tmp_path / "in", tmp_path / "out")
    assert set(output.scores["source"]) == {output.rows("rejected")[0]["source"]} == {f"{tmp_path}/in/caf\\udce9.jsonl"}
