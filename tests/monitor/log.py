"""Following a list of messages in this process, with a clock of our own."""

import functools
import itertools

import numpy as np

from tests.support import Output
from tu_pipelines.monitor.follow import Follower
from tu_transforms import Model, Monitor
from tu_transforms.alarms.watermark import Backlog
from tu_transforms.beam.job import MonitorJob, ScoringJob
from tu_transforms.connectors.source import Poll
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.runs import resume
from tu_transforms.runs.config import RunConfig
from tu_transforms.runs.pairs import Pair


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


@functools.lru_cache(4)
def _model(path):
    return Model.load(path)


def restarted(world, path, **settings):
    """Return a monitor on an output, and where its source stood. One that is merely dropped saves nothing more."""
    config = RunConfig(model=_model(world.model), reference=world.reference, output=path, **settings)
    pair = Pair.load(config)
    stored = config.folder.read_state()
    start = resume.Start(pair, stored or resume.inherited(config, pair.run), is_resumed=bool(stored))
    return Monitor.started(start, lambda: None), start.state.sources.get("log")


def follow(world, path, messages, finish=True, **settings):
    monitor, positions = restarted(world, path, **settings)
    source = Log(messages, positions)
    follower, clock = Follower(monitor, {"log": source}), itertools.count(1.8e9, 10)
    while source.next < len(messages):
        follower.step(lambda: 1.8e9)
        follower.save()
    for _ in range(4 * finish):
        follower.step(lambda: next(clock))
    follower.save()
    return Output(path)
