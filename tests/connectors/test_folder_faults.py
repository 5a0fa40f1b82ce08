"""A followed folder through growth, rotation, strange files, and faults of its file system."""

import errno
import json
import time

import pytest

from tests.connectors.test_folder_source import drain, follow, numbers
from tu_transforms.storage import files


def append(path, *values):
    with path.open("a") as file:
        file.writelines(json.dumps({"n": value}) + "\n" for value in values)


def polled(source, seconds, between=lambda: None):
    polls, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        between()
        polls.append(source.poll(0.02))
    return polls


def read_in(polls):
    return numbers([chunk for poll in polls for _, chunk in poll.chunks])


def test_a_log_that_never_rests_is_read(tmp_path):
    source, written = follow(tmp_path, settle=0.2), []

    def write():
        append(tmp_path / "a.jsonl", len(written))
        written.append(len(written))

    early = read_in(polled(source, 2, write))
    assert early and early + numbers(drain(source)) == written


@pytest.mark.parametrize("pattern", ["", "*.jsonl", "a.jsonl"])
@pytest.mark.parametrize("restart", [False, True])
def test_rotation_loses_and_doubles_nothing(tmp_path, pattern, restart):
    log, source, found = tmp_path / "a.jsonl", follow(tmp_path / pattern), []
    for first in (0, 10, 20):
        append(log, first)
        found += numbers(drain(source))
        append(log, first + 1)
        if first:
            (tmp_path / "a.jsonl.1").rename(tmp_path / "a.jsonl.2")
        log.rename(tmp_path / "a.jsonl.1")
        append(log, first + 2)
        source = follow(tmp_path / pattern, source.positions()) if restart else source
    assert sorted(found + numbers(drain(source))) == [0, 1, 2, 10, 11, 12, 20, 21, 22]


def test_a_new_file_of_an_unknown_format_is_reported_once_but_no_document_is(tmp_path):
    append(tmp_path / "a.jsonl", 1)
    (tmp_path / "old.dat").write_text("was here before")
    time.sleep(0.02)
    source = follow(tmp_path)
    drain(source)
    for name in ("b.dat", "README.md", "a.jsonl.crc", "c.jsonl.tmp"):
        (tmp_path / name).write_text("something")
    assert [reason for poll in polled(source, 0.6) for reason in poll.unread] == [
        f"the format of {tmp_path / 'b.dat'} is unknown; give `format`"
    ]


@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), RuntimeError("503")])
def test_failing_reads_are_waited_out_and_never_taken_for_damage(tmp_path, monkeypatch, error):
    def fail(path):
        raise error

    append(tmp_path / "a.jsonl", 1, 2)
    source = follow(tmp_path, patience=0.2)
    with monkeypatch.context() as patch:
        patch.setattr(files, "open_file", fail)
        polls = polled(source, 0.8)
    assert not any(poll.chunks for poll in polls) and not polls[-1].reachable
    assert "cannot be opened" in next(reason for poll in polls for reason in poll.unread)
    assert numbers(drain(source)) == [1, 2]


@pytest.mark.parametrize("away", ["in", "in/day"])
def test_a_folder_that_was_away_is_not_read_again(tmp_path, away):
    (tmp_path / "in/day").mkdir(parents=True)
    append(tmp_path / "in/day/a.jsonl", 1)
    append(tmp_path / "in/b.jsonl", 2)
    source = follow(tmp_path / "in", patience=0)
    assert numbers(drain(source)) == [2, 1]
    (tmp_path / away).rename(tmp_path / "elsewhere")
    assert polled(source, 0.5)[-1].reachable == (away != "in")
    (tmp_path / "elsewhere").rename(tmp_path / away)
    assert not drain(source)


def test_a_file_that_is_renamed_after_it_was_read_is_not_read_again(tmp_path):
    append(tmp_path / "a.jsonl", 1, 2)
    source = follow(tmp_path)
    assert numbers(drain(source)) == [1, 2]
    (tmp_path / "done").mkdir()
    (tmp_path / "a.jsonl").rename(tmp_path / "done" / "b.jsonl")
    append(tmp_path / "c.jsonl", 1, 2)
    assert numbers(drain(source)) == [1, 2]


def test_a_file_that_is_deleted_while_it_waits_is_reported_but_none_that_is_renamed(tmp_path):
    append(tmp_path / "a.jsonl", 1)
    append(tmp_path / "b.jsonl", 2, 3)
    source = follow(tmp_path)
    for _ in range(3):
        source.poll(0.1, paused=[str(tmp_path)])
    (tmp_path / "a.jsonl").unlink()
    (tmp_path / "b.jsonl").rename(tmp_path / "c.jsonl")
    polls = polled(source, 0.7)
    assert read_in(polls) == [2, 3]
    assert [reason for poll in polls for reason in poll.unread] == [
        f"{tmp_path}/a.jsonl was deleted before it was read"
    ]
