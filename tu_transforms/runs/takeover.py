"""Taking over from a streaming job that has stopped, by its output alone.

Its open windows and its last scores were in its runner's state, which another job cannot read. So the next monitor
reads those records again, and does only what was left undone. That needs no savepoint, so it also serves after a
cancel, for another model or release, and across runners.
"""

import dataclasses
import datetime
import functools
import itertools
import json
import time
from collections.abc import Iterable, Iterator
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
from tu_transforms.records.unpacking import Unpacker
from tu_transforms.runs.plans import Plan
from tu_transforms.scorer import Reading, Scorer
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.storage import files
from tu_transforms.timestamps import EPOCH, NO_TIME

_QUIET_SECONDS = 4  # A running job makes a plan every second.
_EMPTY_FILES = 100  # The search for the records of open windows ends after so many files without any.


class Task(NamedTuple):
    """Scored records, and whether they still have to be written and to be counted in their windows."""

    batch: ScoredBatch
    to_write: bool = True
    to_count: bool = True


@dataclass(frozen=True)
class Replay:
    """What the stopped job had done. Partitions are known by their numbers, as text."""

    judged: int | None = None
    """The last window that it judged."""
    begun: dict[str, int] = dataclasses.field(default_factory=dict)
    """The offset before which it had handed out the records."""
    unwritten: list[list[Any]] = dataclasses.field(default_factory=list)
    """The ranges among those whose scores are missing: partition, start, stop, and the last window closed to them."""
    source: str | None = None
    """The key of its topic. The next monitor may read other sources too."""

    def tasks(self, chunks: Iterable[Chunk], scorer: Scorer, reading: Reading, windowing: Windowing) -> Iterator[Task]:
        """Score what is left to do of some chunks, which is all of those that the job had not begun."""
        score = functools.partial(scorer.batches, reading=reading)
        records = Unpacker(scorer.model.inputs, scorer.completed(reading.layout)).all(chunks)
        for is_begun, alike in itertools.groupby(records, self._is_begun):
            if not is_begun:
                yield from map(Task, score(alike))
                continue
            for chunk in alike:
                for chosen, closed, to_write, to_count in self._left(chunk, reading, windowing):
                    for batch in score([chunk.take(chosen)]):
                        yield Task(batch.late_after(closed, windowing), to_write, to_count)

    def _is_begun(self, chunk: Chunk) -> bool:
        is_its = self.source in (None, chunk.source.rpartition("/")[0])
        return is_its and bool(self.begun) and chunk.positions[0] < self.begun.get(_partition(chunk.source), 0)

    def _left(self, chunk: Chunk, reading: Reading, windowing: Windowing) -> Iterator[tuple[Any, Any, bool, bool]]:
        """Yield masks of rows, each with the last window closed to them, and whether to write and to count them."""
        partition = _partition(chunk.source)
        times = reading.times(chunk)
        is_open = times != NO_TIME
        if self.judged is not None:
            is_open &= times >= windowing.end(self.judged)
        is_written = chunk.positions < self.begun[partition]
        yield ~is_written, None, True, True
        for number, start, stop, closed in self.unwritten:
            if str(number) == partition:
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
        monitor = MonitorState.from_json(migration.monitor_state(judged, state.run.reference_id))
    if last is None or progress is None:
        return dataclasses.replace(state, monitor=monitor)

    earlier = Replay(**state.replay or {})
    begun = {name: max(offset, earlier.begun.get(name, 0)) for name, offset in progress.offsets.items()}
    topic = addresses.parse(state.run.inputs[0])
    (key,) = keys.keyed([topic], state.sources)
    replay = Replay(monitor.closed, begun, _unwritten(folder, last, earlier), key)
    starts = [(str(number), start) for number, start, *_ in replay.unwritten]
    starts += _open_since(folder, monitor.closed, Windowing.parse(state.run.window))
    if state.replay and monitor.closed == earlier.judged:  # It stopped before it had judged what it took over.
        starts += state.sources[key]["offsets"].items()
    offsets = dict(progress.offsets)
    for name, start in starts:
        offsets[name] = min(offsets.get(name, start), start)
    positions = {"source": key, "since": None, "offsets": offsets, "topic_id": progress.topic_id}
    if isinstance(topic, addresses.KafkaAddress):
        positions["brokers"] = topic.brokers
    return dataclasses.replace(state, monitor=monitor, sources={key: positions}, replay=dataclasses.asdict(replay))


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
        start = max(work.start, earlier.begun.get(str(work.partition), 0))
        ranges.append([work.partition, start, work.stop, work.closed])
    # Of what this job itself took over, only that was its to write which the job before it had not written.
    undone = [(work.partition, work.start, work.stop) for work in missing]
    undone += [(int(name), offset, earlier.begun.get(name, 0)) for name, offset in progress.offsets.items()]
    for (number, start, stop, closed), (other, first, end) in itertools.product(earlier.unwritten, undone):
        if other == number:
            ranges.append([number, max(start, first), min(stop, end), closed])
    return [found for found in ranges if found[1] < found[2]]


def _open_since(folder: OutputFolder, judged: int | None, windowing: Windowing) -> list[tuple[str, int]]:
    """Return partitions with offsets, the lowest of which are where the written records of open windows begin."""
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
                if row["timestamp"] and _micros(row["timestamp"]) >= border:
                    places.append((row["source"], row["position"]))
        found += [(_partition(source), position) for source, position in places]
        without = 0 if places else without + 1
        if without == _EMPTY_FILES:
            break
    return found


def _partition(source: str) -> str:
    return source.rpartition("/")[2]


def _micros(text: str) -> int:
    return (datetime.datetime.fromisoformat(text) - EPOCH) // datetime.timedelta(microseconds=1)
