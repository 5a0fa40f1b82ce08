"""Following a list of messages in this process, with a clock of our own."""

import dataclasses
import itertools

import numpy as np

from tests.support import Output
from tu_transforms.alarms.state import MonitorState
from tu_transforms.alarms.watermark import Backlog
from tu_transforms.connectors.source import Poll
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.local.follower import Follower, Hooks
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.scoring.job import MonitorJob, ScoringJob


class Log:
    """A source over a list of messages."""

    def __init__(self, messages, positions):
        self.messages, self.next = messages, (positions or {}).get("next", 0)

    def poll(self, timeout, paused=()):
        places = np.arange(self.next, min(self.next + 70, len(self.messages)))
        self.next += len(places)
        chunks = [("log", messages_chunk("log", [self.messages[n] for n in places], places, places * 0))]
        return Poll(chunks[: len(places)], {"log": Backlog.ORDERED if len(places) else Backlog.NONE})

    def positions(self):
        return {"next": self.next}

    def committed(self):
        pass


def judging_job(world, window="1m", **settings):
    paths = {name: str(path) for name, path in world.paths.items()}
    scoring = ScoringJob(**paths, detector="combined", quantile=0.99, needs_time=True, **settings)
    return MonitorJob(scoring, AlarmPolicy(window=window))


def follow(world, path, messages, finish=True, **settings):
    folder = OutputFolder(str(path))
    stored = folder.read_state() or RunState(run=Run(), monitor=MonitorState())
    job = dataclasses.replace(judging_job(world, **settings), start=stored.monitor)
    source = Log(messages, stored.sources.get("log"))
    follower, clock = Follower(job, {"log": source}, folder, stored, 5, Hooks()), itertools.count(1.8e9, 10)
    while source.next < len(messages):
        follower.step(lambda: 1.8e9)
        follower.commit()
    for _ in range(4 * finish):
        follower.step(lambda: next(clock))
    follower.commit()
    return Output(path)
