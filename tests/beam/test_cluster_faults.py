"""Faults that only a cluster meets, on the steps themselves. No runner here can drain a job or skew a clock."""

import dataclasses
import json
import shutil
import time
from unittest import mock

import pytest
from apache_beam.utils.shared import Shared
from apache_beam.utils.timestamp import Timestamp

from tests.formats.steps import MESSAGES, Cell, Job
from tests.support import Output, tu
from tu_transforms.beam.elements import FilePiece, Tick
from tu_transforms.beam.streaming.pubsub import _FilingGateFn
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.scoring.job import ScoringJob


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
