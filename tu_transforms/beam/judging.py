"""The steps that drive a `Judge`. It needs windows in order, which no runner promises to deliver them in.

A bounded run on one machine keeps its windows on disk until all have come. Beam would keep them in memory.
"""

import contextlib
import functools
import itertools
import os
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from tu_transforms.alarms.bounded import BoundedJudge
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.judge import Judge
from tu_transforms.alarms.rows import Judged
from tu_transforms.alarms.state import MonitorState
from tu_transforms.alarms.strays import Size
from tu_transforms.beam import counting, stalling
from tu_transforms.beam.elements import ElementCoder
from tu_transforms.beam.job import MonitorJob
from tu_transforms.beam.windows import last_instant
from tu_transforms.drift.summary import UNPLACED
from tu_transforms.errors import StorageError
from tu_transforms.storage import versions
from tu_transforms.timestamps import iso

_STATE_VERSION = 3
_CODER = ElementCoder()

Packed = tuple[int, int, int, bytes]
"""A part of a window: its `Size`, and its summary."""


@dataclass(frozen=True)
class Closing:
    """What came of closing windows in a stream. `name` is the same whenever they are closed again after a failure."""

    judged: Judged
    name: str
    reminders: list[Event]
    """The alert of each alarm that is firing afterwards."""
    state: dict[str, Any] | None = None
    """The alarms afterwards, from which another job can go on."""


def pack(window: Any) -> Packed:
    """Return a summary in the form in which it waits for all the other windows."""
    return *Size.of(window), _CODER.encode(window)


def store_windows(batch: Any, job: MonitorJob) -> list[Any]:
    """Put a batch's summaries in the job's scratch folder, in place of a shuffle."""
    windows = batch.windows(job.summariser(), job.policy.windowing)
    parts = ((*Size.of(window), _pickled(window)) for window in windows)
    with _opened(str(job.scratch)) as database, database:
        database.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", parts)
    return []


def _pickled(window: Any) -> bytes:
    """Only this process can open the scratch folder, so it does without the far slower JSON."""
    content = pickle.dumps(window)
    return pickle.dumps((pa.compress(content, "lz4", asbytes=True), len(content)))


def _unpickled(stored: bytes) -> Any:
    return pickle.loads(pa.decompress(*pickle.loads(stored), "lz4"))


class JudgeAllFn(beam.DoFn):
    """Judges all the windows of a bounded input, and ends with the state that they leave."""

    def __init__(self, job: MonitorJob) -> None:
        self._job = job

    def process(self, _: None, packed: Iterable[Any]) -> Iterator[Any]:
        job = self._job
        shuffled = sorted(packed)
        judge = BoundedJudge(job.tester(), job.start)
        known = job.summariser().segments

        def by_window() -> Iterator[Iterable[Packed]]:
            parts = _in_order(job.scratch) if job.scratch else shuffled
            return (group for _, group in itertools.groupby(parts, lambda part: part[0]))

        def size(group: Iterable[Packed]) -> Size:
            indices, records, astray = zip(*(part[:-1] for part in group), strict=True)
            return Size(indices[0], sum(records), sum(astray))

        def merged(group: Iterable[Packed]) -> Any:
            summaries = ((_unpickled if job.scratch else _CODER.decode)(part[-1]) for part in group)
            return functools.reduce(lambda one, other: one.merged(other, known), summaries)

        sizes = list(map(size, by_window()))
        windows = map(merged, by_window())
        if job.may_backfill and judge.is_backfill(sizes):
            results = judge.backfill(sizes, windows)
        else:
            results = judge.finish(sizes, windows, is_night=job.is_night)
        for judged in itertools.chain([judge.accept(job.accepted)], results):
            counting.count(judged.totals())
            yield judged
        yield judge.state.to_json()


class JudgeStreamFn(beam.DoFn):
    """Holds each window until the watermark shows that no earlier one can follow, and then judges it."""

    WAITING = userstate.BagStateSpec("waiting", beam.coders.TupleCoder([beam.coders.VarIntCoder(), _CODER]))
    EARLIEST = userstate.ReadModifyWriteStateSpec("earliest", beam.coders.VarIntCoder())
    MONITOR = userstate.ReadModifyWriteStateSpec("monitor", beam.coders.StrUtf8Coder())
    DUE = userstate.TimerSpec("due", TimeDomain.WATERMARK)

    def __init__(self, job: MonitorJob) -> None:
        self._job = job

    def setup(self) -> None:
        self._tester = self._job.tester()

    def process(
        self,
        keyed: tuple[str, Any],
        waiting: Any = beam.DoFn.StateParam(WAITING),
        earliest: Any = beam.DoFn.StateParam(EARLIEST),
        stored: Any = beam.DoFn.StateParam(MONITOR),
        timer: Any = beam.DoFn.TimerParam(DUE),
    ) -> Iterator[Any]:
        due, window = keyed[1]
        if due != UNPLACED:
            self._hold([(due, window)], waiting, earliest, timer)
            return
        judge, names = self._restored(stored)  # The stream has no time yet, so no window will bring these records here.
        name = stalling.name_between(names["last_window"], judge.state)
        judge.add(window)
        closing = self._saved(judge, judge.advance(None), name, names, stored)
        if closing.judged.alerts:
            yield closing

    @userstate.on_timer(DUE)
    def judge_due(
        self,
        now: Timestamp = beam.DoFn.TimestampParam,
        waiting: Any = beam.DoFn.StateParam(WAITING),
        earliest: Any = beam.DoFn.StateParam(EARLIEST),
        stored: Any = beam.DoFn.StateParam(MONITOR),
        timer: Any = beam.DoFn.TimerParam(DUE),
    ) -> Iterator[Any]:
        policy = self._job.policy
        held = sorted(waiting.read(), key=lambda due: (due[0], due[1].index))
        ready = [due for due in held if last_instant(policy, due[0]) <= now]
        waiting.clear()
        earliest.clear()
        self._hold(held[len(ready) :], waiting, earliest, timer)
        if not ready:
            return
        judge, names = self._restored(stored)
        accepted = self._job.accepted
        if self._job.output and judge.state.firing():
            accepted |= self._job.output.accepted()
        judged = judge.accept(accepted)
        for index, parts in itertools.groupby(ready, lambda due: due[0]):
            counting.count({"late": sum(judge.add(window) for _, window in parts)})
            judged.extend(judge.advance(policy.closes_at(index)))
        judged.extend(judge.drop_unreachable())
        name = iso(ready[-1][0] * policy.windowing.size).replace(":", "")
        if any(row["count"] for row in judged.rows):
            counting.note_verdict()
        yield self._saved(judge, judged, name, names | {"last_window": max(name, names["last_window"])}, stored)

    def _hold(self, held: list[Any], waiting: Any, earliest: Any, timer: Any) -> None:
        for due in held:
            waiting.add(due)
            if earliest.read() is None or due[0] < earliest.read():
                earliest.write(due[0])
                timer.set(last_instant(self._job.policy, due[0]))

    def _restored(self, stored: Any) -> tuple[Judge, dict[str, str]]:
        """Return the judge, the name of the last window that has closed, and any under which a stall may yet come."""
        saved = versions.loads(stored.read() or "{}", "The job's saved alarm state", _STATE_VERSION)
        judge = Judge(self._tester, MonitorState.from_json(saved) if saved else self._job.start)
        names = {"last_window": saved.get("last_window", "")}
        if folder := self._job.output:
            awaited = stalling.name_between(names["last_window"], judge.state)
            if "awaited" in saved:
                stalling.adopt(folder, saved["awaited"], judge.state)
            if stalling.adopt(folder, awaited, judge.state):
                names["awaited"] = awaited
        return judge, names

    def _saved(self, judge: Judge, judged: Judged, name: str, names: dict[str, str], stored: Any) -> Closing:
        counting.count(judged.totals())
        state = judge.state.to_json()
        stored.write(versions.dumps(state | names, _STATE_VERSION))
        return Closing(judged, name, stalling.reminders(self._job, judge.state), state)


def _in_order(folder: str) -> Iterator[Packed]:
    with _opened(folder) as database:
        yield from database.execute("SELECT * FROM parts ORDER BY window")


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(os.path.join(folder, "windows"), timeout=600)) as database:
            database.executescript(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;"
                "CREATE TABLE IF NOT EXISTS parts (window, records, astray, summary);"
                "CREATE INDEX IF NOT EXISTS by_window ON parts (window);"
            )
            yield database
    except sqlite3.Error as error:
        raise StorageError(f"Cannot keep the windows in {folder}: {error}. Free some space, or set TMPDIR.") from None
