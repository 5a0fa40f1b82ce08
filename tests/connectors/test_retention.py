"""Offsets that Kafka's retention has overtaken."""

import contextlib

import pytest

from tests.connectors.broker import topic_of
from tests.monitor.log import judging_job
from tu_transforms.beam.streaming.kafka import Planner
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.output.folder import OutputFolder
from tu_transforms.runs.plans import Progress


@pytest.fixture(scope="module")
def topic():
    with topic_of([b"x" * 200_000] * 40) as address, contextlib.closing(Topic(address, "g")) as ranges:
        assert ranges.extents()[0][0] > 1
        yield ranges


def test_a_plan_begins_at_the_first_record_that_is_left(world, topic, tmp_path, caplog):
    folder = OutputFolder(str(tmp_path))
    planner = Planner(job=judging_job(world), folder=folder, start="earliest", idle_after=5, workers=1)
    (work,) = planner.next(topic, Progress(offsets={"0": 1})).work
    assert (work.start, work.stop) == topic.extents()[0]
    assert f"is gone. Reading goes on at {work.start}." in caplog.text


@pytest.mark.parametrize("offsets", [range(38), range(1), range(50, 60)])
def test_a_range_gives_what_is_left_of_it(topic, offsets, caplog):
    read = [offset for _, chunk in topic.read({0: offsets}, 10) for offset in chunk.positions]
    assert read == [offset for offset in range(*topic.extents()[0]) if offset in offsets]
    assert "Records are lost" in caplog.text
