"""What the next monitor takes from a streaming job: the rest of a drained window, and the place in each topic."""

import contextlib
import dataclasses
from unittest import mock

import pytest
from apache_beam.utils.timestamp import Timestamp

from tests.connectors.broker import send, topic_of
from tests.formats.steps import FIRST_WINDOW, MESSAGES, Cell, Job, follow_folder
from tests.monitor.log import Log, restarted
from tests.support import Output
from tu_pipelines.monitor.follow import Follower
from tu_transforms.beam.elements import Ranges
from tu_transforms.beam.streaming.kafka import _ScoreRangeFn
from tu_transforms.beam.streaming.outputs import write_window
from tu_transforms.beam.streaming.pubsub import _FilingGateFn
from tu_transforms.connectors import keys
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.runs import takeover
from tu_transforms.runs.plans import Plan, Progress, Work
from tu_transforms.runs.takeover import Replay


@pytest.fixture(autouse=True)
def stopped(monkeypatch):
    monkeypatch.setattr(takeover, "_QUIET_SECONDS", 0)


@pytest.mark.parametrize("source", ["pubsub://p/subscriptions/s", "kafka://localhost:1/records"])
def test_the_rest_of_a_drained_window_is_not_late(world, tmp_path, source):
    drained = Job(world, tmp_path / "drained", {})
    write_window(drained.close(MESSAGES[120:185], 3), drained.folder)
    if source.startswith("kafka"):
        Plan([], {}, Progress(closed=FIRST_WINDOW + 2)).write(drained.folder.plan(0))
    state = takeover.state_of(drained.folder, RunState(run=Run(window="1m", inputs=[source])))
    job = Job(world, tmp_path / "next", {})
    job.job = dataclasses.replace(job.job, start=state.monitor)
    gate, stamp = _FilingGateFn(job.job), Timestamp(60 * (FIRST_WINDOW + 3) + 5)
    (piece,) = gate.process((0, job.score(MESSAGES[185:])), stamp, Cell(job.states, gate.STATE), mock.Mock())
    assert not piece.batches[0].late.any()
    judged = job.judge(MESSAGES[185:], 3)
    assert ([(row["count"], row["continued"]) for row in judged.rows], judged.alerts) == ([(55, True)], [])


def test_one_machine_takes_over_both_topics_of_a_job(world, tmp_path):
    job = Job(world, tmp_path / "job", {}, idle_after=0)
    with contextlib.ExitStack() as stack:
        given = [stack.enter_context(topic_of(messages)) for messages in (MESSAGES[0:200:2], MESSAGES[1:140:2])]
        addresses = list(keys.keyed(given, {}).values())
        topics = [stack.enter_context(contextlib.closing(Topic(address, "g"))) for address in addresses]
        plan = job.planner.next(topics, Progress())
        step = _ScoreRangeFn(addresses, job.planner)
        step.setup()
        stack.callback(step.teardown)
        for work in plan.work:
            job.gather(*step.process(Ranges([work])))
        job.drain(plan.work[0].file)
        write_window(closing := job.close(MESSAGES[:120], 1), job.folder)
        settings = {"detector": "combined", "quantile": 0.99, "reference_id": closing.state["reference_id"]}
        run = Run(cluster=True, window="1m", inputs=list(map(str, given)), **settings)
        job.folder.write_state(RunState(run=run))

        state = takeover.state_of(job.folder, RunState(run=run))
        assert [state.sources[address.key]["offsets"]["0"] for address in addresses] == [60, 60]
        send(given[0], MESSAGES[200::2])
        send(given[1], MESSAGES[141::2])
        flags = ["--input", given[0], "--state-in", job.folder.path, "--idle-timeout", "1h"]
        heir = follow_folder(world, given[1], tmp_path / "heir", 70, *flags)
    assert sorted(Output(tmp_path / "job").scores["id"] + heir.scores["id"]) == sorted(f"r{n}" for n in range(240))
    still_open = OutputFolder(str(heir.path)).read_state().monitor.open
    assert {index - FIRST_WINDOW: window.records for index, window in still_open.items()} == {2: 60, 3: 60}


def test_a_replay_follows_its_topics_into_another_order():
    replay = Replay(3, {"0": 5, "kafka://b/0": 7}, [[0, 1, 5, None]], "kafka://a")
    assert replay.for_first("kafka://b") == Replay(
        3, {"kafka://a/0": 5, "0": 7}, [["kafka://a/0", 1, 5, None]], "kafka://b"
    )


@pytest.mark.parametrize(("topic_id", "written"), [("old", 10), ("new", 30)])
def test_nothing_of_a_topic_that_was_made_again_is_skipped(world, tmp_path, topic_id, written):
    job = Job(world, tmp_path, {})
    replay = Replay(FIRST_WINDOW - 1, {"0": 20}, [], "kafka://records", {"kafka://records": "old"})
    planner = dataclasses.replace(job.planner, job=dataclasses.replace(job.job, replay=replay))
    with topic_of(MESSAGES[:30]) as address:
        step = _ScoreRangeFn([address], planner)
        step.setup()
        (piece,) = step.process(Ranges([Work(0, 0, 30, "0", None, topic_id=topic_id)]))
        step.teardown()
    assert sum(len(batch.rows) for batch in piece.batches) == written


@pytest.mark.parametrize(("topic_id", "written"), [("old", 10), ("new", 30)])
def test_nor_does_one_machine_skip_any_of_it(world, tmp_path, topic_id, written):
    class Remade(Log):
        def poll(self, timeout, paused=()):
            poll = super().poll(timeout, paused)
            chunks = [(name, dataclasses.replace(chunk, source="kafka://records/0")) for name, chunk in poll.chunks]
            return dataclasses.replace(poll, chunks=chunks)

        def positions(self):
            return {"topic_id": topic_id}

    restarted(world, tmp_path)[0].stop()
    folder = OutputFolder(str(tmp_path))
    replay = Replay(FIRST_WINDOW - 1, {"0": 20}, [], "kafka://records", {"kafka://records": "old"})
    folder.write_state(dataclasses.replace(folder.read_state(), replay=dataclasses.asdict(replay)))
    monitor, _ = restarted(world, tmp_path)
    Follower(monitor, {"kafka://records": Remade(MESSAGES[:30], None)}).step()
    monitor.stop()
    assert len(Output(tmp_path).scores["id"]) == written
