"""Drives the code that stores state, without a runner or a server."""

import contextlib
import dataclasses
import time
from unittest import mock

import numpy as np
from apache_beam.utils.timestamp import Timestamp
from google.pubsub_v1 import PubsubMessage

from tests.connectors.broker import topic_of
from tests.monitor.log import judging_job
from tests.support import START, Output, as_json, stream, tu
from tu_pipelines.monitor.follow import Follower
from tu_transforms.beam.judging import JudgeStreamFn
from tu_transforms.beam.streaming.outputs import _encode, _WriteFileFn
from tu_transforms.beam.streaming.planner import Planner
from tu_transforms.beam.streaming.pubsub import _FilingGateFn
from tu_transforms.beam.windows import last_instant
from tu_transforms.connectors.addresses import PubSubAddress
from tu_transforms.connectors.kafka.source import KafkaSource
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.connectors.pubsub.source import PubSubSource
from tu_transforms.output.folder import OutputFolder
from tu_transforms.records.formats.messages import messages_chunk

MESSAGES = [line.encode() for line in as_json(stream([0, 2.0, 0, 0], per_minute=60))]
FIRST_WINDOW = int(START.astype(np.int64)) // 60_000_000


class Cell:
    """A state of Beam's, kept in a dictionary under its name, in the bytes of its coder."""

    def __init__(self, states, spec):
        self.items, self.coder = states.setdefault(spec.name, []), spec.coder

    def add(self, value):
        self.items.append(self.coder.encode(value))

    def clear(self):
        self.items.clear()

    def write(self, value):
        self.clear()
        self.add(value)

    def read(self):
        return self.coder.decode(self.items[0]) if self.items else None


class Bag(Cell):
    def read(self):
        return [self.coder.decode(item) for item in self.items]


class Job:
    """The stateful steps of a streaming job."""

    def __init__(self, world, output, states, idle_after=5):
        self.folder, self.states = OutputFolder(str(output)), states
        self.job = dataclasses.replace(judging_job(world), output=self.folder)
        self.planner = Planner(job=self.job, folder=self.folder, start="earliest", idle_after=idle_after, workers=1)

    def score(self, messages):
        places = np.arange(len(messages))
        (batch,) = self.job.scoring.score([messages_chunk("log", messages, places, places * 0)])
        return batch

    def summarise(self, messages):
        return list(self.score(messages).windows(self.job.summariser(), self.job.policy.windowing))

    def gate(self, messages):
        stamp, state = Timestamp(60 * FIRST_WINDOW), Cell(self.states, _FilingGateFn.STATE)
        return list(_FilingGateFn(self.job).process((0, self.score(messages)), stamp, state, mock.Mock()))

    def gather(self, element):
        step = _WriteFileFn(self.folder, self.job.scoring)
        step.setup()
        (keyed,) = _encode(element)
        bags = (Bag(self.states, spec) for spec in (step.SCORES, step.REJECTED))
        step.process(keyed, Cell(self.states, step.BALANCE), *bags, mock.Mock())

    def drain(self, name):
        step = _WriteFileFn(self.folder, self.job.scoring)
        step.setup()
        bags = (Bag(self.states, spec) for spec in (step.SCORES, step.REJECTED))
        step.write(name, Cell(self.states, step.BALANCE), *bags)

    def judge(self, messages, minute):
        return self.close(messages, minute).judged

    def close(self, messages, minute):
        """Add messages to the waiting windows, and judge those up to a minute of the stream."""
        step = JudgeStreamFn(self.job)
        step.setup()
        waiting, earliest = Bag(self.states, step.WAITING), Cell(self.states, step.EARLIEST)
        for window in self.summarise(messages):
            list(step.process(("", (window.index, window)), waiting, earliest, None, mock.Mock()))
        now = last_instant(self.job.policy, FIRST_WINDOW + minute)
        (closing,) = step.judge_due(now, waiting, earliest, Cell(self.states, step.MONITOR), mock.Mock())
        return closing

    def plan(self, messages, before):
        with topic_of(messages) as address, contextlib.closing(Topic(address, "g")) as topic:
            return self.planner.next([topic], before)


def read(source, count):
    """Return the places of a source's next records, once there are so many, and its positions after them."""
    places, deadline = [], time.monotonic() + 20
    with contextlib.closing(source):
        while len(places) < count and time.monotonic() < deadline:
            places += [place for _, chunk in source.poll(0.05).chunks for place in chunk.positions.tolist()]
        return places, source.positions()


def read_kafka(messages, positions, count):
    with topic_of(messages) as address:
        return read(KafkaSource(address, positions=positions, group="g"), count)


def pubsub_source(ids, positions):
    """Return a subscription that delivers the messages of those ids at every pull."""
    messages = [PubsubMessage.pb(PubsubMessage(message_id=id, data=MESSAGES[0])) for id in ids]
    subscription = mock.Mock(**{"pull.return_value": messages})
    with mock.patch("tu_transforms.connectors.pubsub.source.Subscription", return_value=subscription):
        return PubSubSource(PubSubAddress("project", "subscriptions", "records"), positions=positions)


def follow_folder(world, folder, output, total, *flags, seconds=30, last_step=True):
    """Run `tu monitor --follow` until the output has read so many records in all."""

    def run(follower, stop):
        deadline = time.monotonic() + seconds
        while follower.monitor.status().totals.get("read", 0) < total and time.monotonic() < deadline:
            follower.step()
        if last_step:
            follower.step()
        follower.save()

    with mock.patch.object(Follower, "run", run):
        tu("monitor", *world.flags, "--input", folder, "--output", output, "--follow", *flags)
    return Output(output)


def save_lines(messages, path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(message + b"\n" for message in messages))
    return path.parent
