"""Taking over from a streaming job that has stopped, by its output alone.

Its open windows and its last scores were in its runner's state, which another job cannot read. So the next monitor
reads those records again, and does only what was left undone. That needs no savepoint, so it also serves after a
cancel, for another model or release, and across runners.
"""

import dataclasses
import functools
import itertools
import json
import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tu_transforms.alarms.state import MonitorState
from tu_transforms.connectors import addresses, keys
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import StorageError
from tu_transforms.output import migration
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.records.chunk import Chunk
from tu_transforms.runs.plans import Plan, Progress, number_of, partition_name, topic_of
from tu_transforms.scorer import Reading, Scorer
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.storage import files
from tu_transforms.timestamps import NO_TIME, SECOND, from_iso

_QUIET_SECONDS = 4  # A running job makes a plan every second.
_DRAINED_WINDOWS = 2  # A watermark trails the newest records, so the window before theirs may be open too.
_EMPTY_FILES = 100  # The search for the records of open windows ends after so many files without any.


class Task(NamedTuple):
    """Scored records, and whether they still have to be written and to be counted in their windows."""

    batch: ScoredBatch
    to_write: bool = True
    to_count: bool = True


@dataclass(frozen=True)
class Replay:
    """What the stopped job had done. Topics and partitions have the names that its plans gave them."""

    judged: int | None = None
    """The last window that it judged."""
    begun: dict[str, int] = dataclasses.field(default_factory=dict)
    """The offset before which it had handed out the records."""
    unwritten: list[list[Any]] = dataclasses.field(default_factory=list)
    """The ranges among those whose scores are missing: partition, start, stop, and the last window closed to them."""
    source: str | None = None
    """The key of its first topic. The next monitor may read other sources too."""
    topic_ids: dict[str, str] = dataclasses.field(default_factory=dict)
    """By the topics' keys."""

    def within(self, topic_ids: Mapping[str, str | None]) -> "Replay":
        """Return what still holds if topics have those ids. Nothing was done of one that has been made again."""
        anew = [key for key, old in self.topic_ids.items() if topic_ids.get(key) not in (None, old)]
        return self.for_first(self.source, without=anew) if anew else self

    def for_first(self, first: str | None, without: Collection[str] = ()) -> "Replay":
        """Return the same in the names of a job that has that first topic, and leave some topics out."""
        names = {}
        for name in self.begun:
            key = topic_of(name) or self.source or first or ""
            if key not in without:
                names[name] = partition_name("" if key == first else key, number_of(name))
        begun = {new: self.begun[old] for old, new in names.items()}
        unwritten = [[names[str(name)], *rest] for name, *rest in self.unwritten if str(name) in names]
        topic_ids = {key: found for key, found in self.topic_ids.items() if key not in without}
        return Replay(self.judged, begun, unwritten, first, topic_ids)

    def tasks(self, chunks: Iterable[Chunk], scorer: Scorer, reading: Reading, windowing: Windowing) -> Iterator[Task]:
        """Score what is left to do of some chunks, which is all of those that the job had not begun."""
        score = functools.partial(scorer.batches, reading=reading)
        records = scorer.unpacker(reading.layout).all(chunks)
        for is_begun, alike in itertools.groupby(records, self._is_begun):
            if not is_begun:
                yield from map(Task, score(alike))
                continue
            for chunk in alike:
                for chosen, closed, to_write, to_count in self._left(chunk, reading, windowing):
                    for batch in score([chunk.take(chosen)]):
                        yield Task(batch.late_after(closed, windowing), to_write, to_count)

    def _partition(self, chunk: Chunk) -> str:
        key, _, number = chunk.source.rpartition("/")
        return number if self.source in (None, key) else chunk.source

    def _is_begun(self, chunk: Chunk) -> bool:
        begun = self.begun.get(self._partition(chunk))
        return begun is not None and chunk.positions[0] < begun

    def _left(self, chunk: Chunk, reading: Reading, windowing: Windowing) -> Iterator[tuple[Any, Any, bool, bool]]:
        """Yield masks of rows, each with the last window closed to them, and whether to write and to count them."""
        partition = self._partition(chunk)
        times = reading.times(chunk)
        is_open = times != NO_TIME
        if self.judged is not None:
            is_open &= times >= windowing.end(self.judged)
        is_written = chunk.positions < self.begun[partition]
        yield ~is_written, None, True, True
        for name, start, stop, closed in self.unwritten:
            if str(name) == partition:
                inside = (chunk.positions >= start) & (chunk.positions < stop)
                is_written &= ~inside
                yield inside & is_open, closed, True, True
                yield inside & ~is_open, closed, True, False
        yield is_written & is_open, None, False, True


def state_of(folder: OutputFolder, state: RunState) -> RunState:
    """Return a job's saved settings, with its alarms and with the offsets at which the next monitor starts."""
    last = folder.last_plan()
    progress = None if last is None else Plan.read(folder.plan(last)).after
    if progress:
        time.sleep(min(max(progress.planned_at + _QUIET_SECONDS - time.time(), 0), _QUIET_SECONDS))
        if folder.last_plan() != last:
            raise StorageError(f"The job that writes to {folder.path} is still running. Stop it first.")
    monitor = MonitorState(closed=progress.closed if progress else None)
    if judged := folder.read_judged():
        monitor = migration.monitor_state(judged, state.run.reference_id)
    windowing = Windowing.parse(state.run.window)
    _unseal_drained(monitor, progress, math.ceil((state.run.allowed_lateness or 0) * SECOND / windowing.size))
    if last is None or progress is None:
        return dataclasses.replace(state, monitor=monitor)

    topics = keys.keyed([addresses.parse(text) for text in state.run.inputs], state.sources)
    first, *others = topics
    names = {first: ""} | {key: key for key in others}
    topic_ids = {key: progress.topic_ids[name] for key, name in names.items() if name in progress.topic_ids}
    earlier = Replay(**state.replay or {}).within(topic_ids).for_first(first)
    begun = {name: max(offset, earlier.begun.get(name, 0)) for name, offset in progress.offsets.items()}
    replay = Replay(monitor.closed, begun, _unwritten(folder, last, earlier), first, topic_ids)
    starts = [(name, start) for name, start, *_ in replay.unwritten]
    starts += _open_since(folder, monitor.closed, windowing, others)
    if state.replay and monitor.closed == earlier.judged:  # It stopped before it had judged what it took over.
        for key in topics.keys() & state.sources.keys():
            starts += [(partition_name(names[key], n), at) for n, at in state.sources[key]["offsets"].items()]
    for name, start in starts:
        progress.offsets[name] = min(progress.offsets.get(name, start), start)
    sources = {}
    for key, topic in topics.items():
        offsets = {str(number): offset for number, offset in progress.offsets_of(names[key]).items()}
        sources[key] = {"source": key, "since": None, "offsets": offsets, "topic_id": topic_ids.get(key)}
        if isinstance(topic, addresses.KafkaAddress):
            sources[key]["brokers"] = topic.brokers
    return dataclasses.replace(state, monitor=monitor, sources=sources, replay=dataclasses.asdict(replay))


def _unseal_drained(monitor: MonitorState, progress: Progress | None, lateness: int) -> None:
    """Let the windows that a drain may have closed take the rest of their records. `lateness` is in windows.

    Plans say which windows the stream itself has closed. Without them, its last windows with records are in doubt.
    """
    if monitor.sealed is None:
        return
    if progress and progress.closed is not None:
        monitor.unseal(min(monitor.sealed, progress.closed))
    elif monitor.silence.last is not None:
        monitor.unseal(min(monitor.sealed, monitor.silence.last - lateness - _DRAINED_WINDOWS))


def _unwritten(folder: OutputFolder, last: int, earlier: Replay) -> list[list[Any]]:
    """Return the ranges of the last plans whose file of scores never appeared."""
    progress = Plan.read(folder.plan(last)).after
    is_written = functools.cache(lambda name: files.exists(folder.named("scores", name)))
    missing = []
    for path in itertools.takewhile(files.exists, map(folder.plan, range(last, -1, -1))):
        plan = Plan.read(path)
        if plan.after.file < progress.written:
            break
        missing += [work for work in plan.work if not is_written(work.file)]
    ranges: list[list[Any]] = []
    for work in missing:
        start = max(work.start, earlier.begun.get(work.name, 0))
        ranges.append([work.name, start, work.stop, work.closed])
    # Of what this job itself took over, only that was its to write which the job before it had not written.
    undone = [(work.name, work.start, work.stop) for work in missing]
    undone += [(name, offset, earlier.begun.get(name, 0)) for name, offset in progress.offsets.items()]
    for (name, start, stop, closed), (other, first, end) in itertools.product(earlier.unwritten, undone):
        if other == name:
            ranges.append([name, max(start, first), min(stop, end), closed])
    return [found for found in ranges if found[1] < found[2]]


def _open_since(
    folder: OutputFolder, judged: int | None, windowing: Windowing, others: Collection[str]
) -> list[tuple[str, int]]:
    """Return partitions with offsets, the lowest of which are where the written records of open windows begin.

    `others` are the keys of the topics after the first.
    """
    border = NO_TIME if judged is None else windowing.end(judged)
    found = []
    without = 0
    for entry in reversed(files.match(files.join(folder.path, "scores"))):
        table = pq.read_table(pa.BufferReader(files.read(entry.path)), columns=["source", "position", "timestamp"])
        table = table.filter(pc.greater_equal(table["timestamp"].cast(pa.int64()), border))
        lowest = table.group_by("source").aggregate([("position", "min")]).to_pylist()
        places = [(row["source"], row["position_min"]) for row in lowest]
        rejected = folder.named("rejected", entry.path.rpartition("/part-")[2].partition(".")[0])
        if files.exists(rejected):
            for row in map(json.loads, files.read(rejected).splitlines()):
                if row["timestamp"] and from_iso(row["timestamp"]) >= border:
                    places.append((row["source"], row["position"]))
        found += [(source if topic_of(source) in others else str(number_of(source)), at) for source, at in places]
        without = 0 if places else without + 1
        if without == _EMPTY_FILES:
            break
    return found
