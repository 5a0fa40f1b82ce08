"""`tu monitor --follow` on this machine: one loop that polls the sources and drives a `Monitor`."""

import contextlib
import functools
import itertools
import operator
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click

from tu_pipelines.monitor import redeploy, summary
from tu_pipelines.monitor.config import MonitorConfig
from tu_transforms import Monitor
from tu_transforms.alarms import belief
from tu_transforms.connectors import keys
from tu_transforms.connectors.opening import open_source
from tu_transforms.connectors.source import Source
from tu_transforms.errors import SettingsError
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.segment_check import SegmentCheck
from tu_transforms.runs import resume
from tu_transforms.storage import files
from tu_transforms.timestamps import NO_TIME

_POLL_SECONDS = 0.2
_LABEL_POLL_SECONDS = 0.02
_LABELS = "labels:"  # One topic or folder may hold both the records and their labels.


def run(config: MonitorConfig, reread: Callable[[], dict[str, Any]] | None = None) -> bool:
    """Follow the sources until a signal, and say whether an alarm fired or is still firing.

    `reread` returns the flags as they are now, if some come from a file.
    """
    if config.id_attribute or config.time_attribute:
        raise SettingsError("--id-attribute and --time-attribute are for Dataflow. Drop them here.")
    config.prepare()
    with _stop_signal() as stop, resume.claim(config) as check_lock, contextlib.ExitStack() as opened:
        start = redeploy.start(config)
        sources = _open(config, start.state.sources, opened)
        labels = _open_labels(config, start.state.sources, opened)
        monitor = Monitor.started(start, check_lock)
        if labels:
            monitor.expect_labels()
        del start  # A model that has been replaced is then freed.
        inputs = ", ".join(map(str, config.sources))
        click.echo(f"{monitor.pair.tester.promise()}\nFollowing {inputs}. Stop with Ctrl-C or SIGTERM.")
        Follower(monitor, sources, redeploy.Watcher(config, reread) if reread else None, labels).run(stop)
        monitor.stop()
    return summary.show(config.folder, config.min_severity)


class Follower:
    """Feeds a monitor from sources, and saves their positions with its state."""

    def __init__(
        self,
        monitor: Monitor,
        sources: Mapping[str, Source],
        watcher: redeploy.Watcher | None = None,
        labels: Mapping[str, Source] = {},
    ) -> None:
        self.monitor = monitor
        self._sources = sources
        self._labels = labels
        self._watcher = watcher
        self._latest: Chunk | None = None
        self._segments = SegmentCheck(monitor.pair.config.segment_by)
        self._segments.is_done |= monitor.stream.state.totals["windows"] > 0  # No record stops a stream that works.
        self.save()

    def run(self, stop: threading.Event) -> None:
        self.monitor.keep_saving_until(stop)
        while not stop.is_set():
            self.step()
        self.save()

    def step(self, clock: Callable[[], float] = time.time) -> None:
        """Poll each source once, and save if it is time."""
        monitor = self.monitor
        if self._watcher and self._watcher.look(monitor, self._latest):
            self.save()
        paused = monitor.stream.paused()
        timeout = _POLL_SECONDS / len(self._sources)
        polls = {name: source.poll(timeout, paused) for name, source in self._sources.items()}
        now = clock()
        monitor.check_topics(self._sources)
        arrived = [named for poll in polls.values() for named in poll.chunks]
        for partition, named in itertools.groupby(arrived, operator.itemgetter(0)):
            chunks = [chunk for _, chunk in named]
            for batch in monitor.take(partition, chunks, now):
                self._segments.add(batch.segments)
            self._latest = chunks[-1]
        has_labels = self._poll_labels()
        monitor.take_requests(now)
        alerts = monitor.advance(polls, now)
        if monitor.is_save_due(is_busy=bool(arrived) or has_labels):
            self.save()
        for alert in alerts:
            click.echo(summary.alert_line(alert))

    def save(self) -> None:
        sources = {**self._sources, **self._labels}
        self.monitor.save({name: source.positions() for name, source in sources.items()})
        for source in sources.values():
            source.committed()

    def _poll_labels(self) -> bool:
        """Hand on the labels that have come, and say whether there were any."""
        polls = {name: source.poll(_LABEL_POLL_SECONDS) for name, source in self._labels.items()}
        for name, poll in polls.items():
            for _, chunk in poll.chunks:
                self.monitor.take_labels(chunk)
            self.monitor.labels.note(name.removeprefix(_LABELS), poll)
        return any(poll.chunks for poll in polls.values())


def _open(config: MonitorConfig, positions: dict[str, Any], opened: contextlib.ExitStack) -> dict[str, Source]:
    windowing = config.policy.windowing

    def earliest(chunk: Chunk) -> float:
        times = config.reading.times(chunk)
        return belief.earliest(times[times != NO_TIME], windowing.size)

    for_files = {"stated": config.stated, "earliest": None if windowing.by_count else earliest}
    sources: dict[str, Source] = {}
    for name, address in keys.keyed(config.sources, positions).items():
        if isinstance(address, str) and files.join(config.folder.path, "").startswith(files.join(address, "")):
            raise SettingsError("The monitor would read its own outputs. Put --output outside the --input folder.")
        if isinstance(address, str) and config.is_own(address):
            raise SettingsError(f"The monitor would read its own outputs, as {address} is among them. Move --input.")
        is_left_out = functools.partial(config.is_left_out, name)
        sources[name] = open_source(
            address,
            positions=positions.get(name),
            start=config.start,
            group=config.policy.name,
            is_own=is_left_out,
            **for_files,
        )
        opened.callback(sources[name].close)
        twins = [key for key, source in sources.items() if source.identity == sources[name].identity]
        if sources[name].identity and len(twins) > 1:
            raise SettingsError(f"{address} is another --input's topic, by other brokers of its cluster. Give it once.")
    return sources


def _open_labels(config: MonitorConfig, positions: dict[str, Any], opened: contextlib.ExitStack) -> dict[str, Source]:
    own = {name.removeprefix(_LABELS): found for name, found in positions.items() if name.startswith(_LABELS)}
    reading: dict[str, Any] = {"start": config.start, "stated": config.label_stated, "is_own": config.is_own}
    sources = {}
    for name, address in keys.keyed(config.label_sources, own).items():
        source = open_source(address, positions=own.get(name), group=f"{config.policy.name}-labels", **reading)
        opened.callback(source.close)
        sources[_LABELS + name] = source
    return sources


@contextlib.contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    stop = threading.Event()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
