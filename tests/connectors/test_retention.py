"""Offsets that Kafka's retention has overtaken."""

import contextlib

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing import test_stream
from apache_beam.transforms.window import TimestampedValue

from tests.beam.collected import Collected
from tests.connectors.broker import send, topic_of
from tests.formats.steps import FIRST_WINDOW, MESSAGES, follow_folder
from tests.monitor.log import judging_job
from tests.support import as_json, stream
from tu_transforms.beam.detect_shift import judge_stream
from tu_transforms.beam.elements import ElementCoder, Ranges
from tu_transforms.beam.streaming.kafka import _ScoreRangeFn
from tu_transforms.beam.streaming.planner import Planner
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.output.folder import OutputFolder
from tu_transforms.runs.plans import Progress, Work

pytestmark = pytest.mark.usefixtures("no_topic_ids")


@pytest.fixture(scope="module")
def topic():
    with topic_of([b"x" * 200_000] * 40) as address, contextlib.closing(Topic(address, "g")) as ranges:
        assert ranges.extents()[0][0] > 1
        yield ranges


def test_a_plan_begins_at_the_first_record_that_is_left(world, topic, tmp_path):
    folder = OutputFolder(str(tmp_path))
    planner = Planner(job=judging_job(world), folder=folder, start="earliest", idle_after=5, workers=1)
    plan = planner.next([topic], Progress(offsets={"0": 1}))
    (work,) = plan.work
    assert (work.start, work.stop) == topic.extents()[0]
    replayed = planner.next([], Progress())
    assert [count for count, _ in plan.lost] == [count for count, _ in replayed.lost] == [work.start - 1]


@pytest.mark.parametrize("offsets", [range(38), range(1), range(50, 60)])
def test_a_range_gives_what_is_left_of_it(topic, offsets):
    read = [offset for _, chunk in topic.read({0: offsets}, 10) for offset in chunk.positions]
    assert read == [offset for offset in range(*topic.extents()[0]) if offset in offsets]
    assert sum(count for count, _ in topic.take_gone()) == len(offsets) - len(read)


@pytest.mark.parametrize("is_firing", [False, True])
def test_a_monitor_that_was_away_says_how_many_records_it_has_missed(world, tmp_path, is_firing):
    before = [b"{}"] * 120 if is_firing else MESSAGES[:60]
    padded = [message + b" " * 40_000 for message in as_messages(stream([None] * 3 + [0] * 3))]
    with topic_of(before) as address:
        output = follow_folder(world, address, tmp_path, len(before))
        assert len(output.alerts) == is_firing
        send(address, padded)
        with contextlib.closing(Topic(address, "g")) as topic:
            first, end = topic.extents()[0]
        follow_folder(world, address, tmp_path, len(before) + end - first, "--idle-timeout", "0s")
    lost = len(before) + len(padded) - len(output.scores["id"]) - len(output.rows("rejected"))
    alert = output.alerts[is_firing]
    assert (alert["subject"], alert["data"]["severity"], alert["data"]["lost"]) == ("invalid", "critical", lost)
    assert f"{lost} records were deleted unread" in alert["data"]["message"]
    assert [alert["data"].get("lost") for alert in output.alerts].count(lost) == 1


def test_a_clusters_steps_carry_lost_records_to_an_alarm(world, topic, tmp_path):
    job = judging_job(world)
    step = _ScoreRangeFn([topic.address], Planner(job=job, folder=None, start="earliest", idle_after=5, workers=1))
    step.setup()
    elements = list(step.process(Ranges([Work(0, 0, 1, "0", None)])))
    step.teardown()
    found = Collected(tmp_path)
    start = 60 * FIRST_WINDOW
    events = test_stream.TestStream(coder=ElementCoder()).advance_watermark_to(start)
    events = events.add_elements([TimestampedValue(element, start) for element in elements[1:]])
    with beam.Pipeline("BundleBasedDirectRunner", PipelineOptions(streaming=True)) as pipeline:
        closings = judge_stream(pipeline | events.advance_watermark_to_infinity(), job)
        found.add("alerts", closings | beam.FlatMap(lambda one: [(one.name, alert) for alert in one.judged.alerts]))
    assert [(name, alert["data"]["lost"]) for name, alert in found["alerts"]] == [("2025-03-01T000000Z", 1)]


def as_messages(data):
    return [line.encode() for line in as_json(data)]
