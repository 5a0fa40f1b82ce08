"""Faults that only a cluster meets, on the steps themselves. No runner here can drain a job or skew a clock."""

import dataclasses
import json
import shutil
import time
from pathlib import Path
from unittest import mock

import pytest
from apache_beam.utils.shared import Shared
from apache_beam.utils.timestamp import Timestamp

from tests.formats.steps import FIRST_WINDOW, MESSAGES, Cell, Job
from tests.support import Output, story, tu
from tu_transforms.beam.elements import FileEnd, FilePiece, Tick
from tu_transforms.beam.job import ScoringJob
from tu_transforms.beam.judging import JudgeStreamFn
from tu_transforms.beam.streaming.outputs import write_window
from tu_transforms.beam.streaming.pubsub import _FilingGateFn
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.runs.plans import Progress


def test_a_drain_writes_the_file_that_is_open(world, tmp_path):
    job = Job(world, tmp_path, {})
    job.gather(FilePiece("open", [job.score(MESSAGES[:50])]))
    assert not list(tmp_path.iterdir())
    job.drain("open")
    job.drain("open")
    assert len(Output(tmp_path).scores["id"]) == 50


def test_a_publisher_whose_clock_is_ahead_is_no_drain(world, tmp_path):
    job, ahead = Job(world, tmp_path, {}), int(time.time()) // 60 * 60 + 600
    gate, state = _FilingGateFn(job.job), Cell(job.states, _FilingGateFn.STATE)
    list(gate.process((0, Tick(ahead // 60)), Timestamp(ahead + 1), state, mock.Mock()))
    assert list(gate.on_close(Timestamp(ahead - 0.001), state, mock.Mock())) == [Tick(ahead // 60 - 1)]
    assert not list(gate.on_close(Timestamp(ahead + 599.999), state, mock.Mock()))
    assert json.loads(state.read())["draining"]


def test_a_run_whose_files_were_cleared_by_another_is_not_marked_as_done(tmp_path):
    folder = OutputFolder(str(tmp_path))
    with pytest.raises(StorageError, match="Another run has replaced"):
        folder.finish(RunState(run=Run(), moves=[["gone", "scores", 0]]))
    assert not folder.is_finished()


def test_a_worker_refuses_a_reference_that_was_replaced(world, tmp_path):
    shutil.copytree(world.reference, tmp_path / "reference")
    job = ScoringJob(model=world.model, reference=tmp_path / "reference").checked()
    tu("reference", "--model", world.model, "--input", world.calibration, "--output", tmp_path / "reference")
    with pytest.raises(StorageError, match="was replaced while a job was using it"):
        dataclasses.replace(job, shared=Shared()).loaded()


def test_a_file_is_completed_from_the_gate_and_the_gathered_pieces(world, tmp_path):
    job = Job(world, tmp_path, {})
    (first,), (second,) = job.gate([*MESSAGES[:3], b"not JSON"]), job.gate(MESSAGES[3:5])
    for element in (first, FileEnd(first.file, 2), second):
        job.gather(element)
    output = Output(Path(job.folder.path))
    assert (output.scores["id"], len(output.rows("rejected"))) == (["r0", "r1", "r2", "r3", "r4"], 1)


def test_a_job_goes_on_with_its_waiting_window_and_its_alarm(world, tmp_path):
    job = Job(world, tmp_path, {})
    assert story(job.judge(MESSAGES[:140], 1).alerts) == [("shift", "firing", 1)]
    judged = job.judge(MESSAGES[140:], 3)
    assert [row["count"] for row in judged.rows] == [60, 60]
    assert story(judged.alerts) == [("shift", "resolved", 3)]


def test_a_job_accepts_an_alarm_when_it_next_judges_a_window(world, tmp_path):
    job = Job(world, tmp_path, {})
    job.folder.write_state(RunState(run=Run(cluster=True, window="1m")))
    assert "No alarm is firing" in tu("accept", tmp_path).out
    write_window(job.close(MESSAGES[:140], 1), job.folder)
    assert "when the job next judges a window" in tu("accept", tmp_path).out
    write_window(job.close(MESSAGES[140:], 2), job.folder)
    assert not job.judge([MESSAGES[-1]], 3).alerts
    firing, resolved = Output(tmp_path).alerts
    assert (resolved["data"]["reason"], resolved["data"]["firing_id"]) == ("accepted", firing["id"])
    assert "No alarm is firing" in tu("accept", tmp_path).out


PING = b'{"ping": 1}'


@pytest.mark.parametrize("pings", [30, 300])
def test_messages_without_a_time_close_no_window(world, tmp_path, pings):
    """The broker stamps them with the present, long after the records that are being replayed."""
    job, sent, progress = Job(world, tmp_path, {}, idle_after=0), [], Progress()
    timeless = json.dumps({"x": json.loads(MESSAGES[0])["x"]}).encode()
    for messages, closed in [
        ([PING], None),
        (MESSAGES[:140], FIRST_WINDOW + 1),
        ([PING], FIRST_WINDOW + 1),
        ([timeless], FIRST_WINDOW + 1),
    ]:
        sent += messages * (pings if len(messages) == 1 else 1)
        progress = job.plan(sent, dataclasses.replace(progress, topic_ids={})).after
        assert (progress.offsets["0"], progress.closed) == (len(sent), closed)


def test_valid_messages_that_never_state_a_time_go_by_the_brokers(world, tmp_path):
    timeless = json.dumps({"x": json.loads(MESSAGES[0])["x"]}).encode()
    closed = Job(world, tmp_path, {}, idle_after=0).plan([timeless] * 30, Progress()).after.closed
    assert abs(closed - time.time() // 60) <= 3


def test_a_topic_of_nothing_but_invalid_messages_raises_an_alarm(world, tmp_path):
    job = Job(world, tmp_path, {})
    windowing = job.job.policy.windowing
    (window,) = job.score([PING] * 200).in_stream(None, windowing).windows(job.job.summariser(), windowing)
    step = JudgeStreamFn(job.job)
    step.setup()
    (closing,) = step.process(("", (window.index, window)), None, None, Cell(job.states, step.MONITOR), None)
    assert [alert["subject"] for alert in closing.judged.alerts] == ["invalid"]
