"""The steps that drive a `WindowedMonitor`. It needs windows in order, which no runner promises to deliver them in."""

import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from tu_transforms.alarms import misdated
from tu_transforms.alarms.alerts import reminder
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.monitor import WindowedMonitor
from tu_transforms.alarms.rows import Judged
from tu_transforms.alarms.state import MonitorState
from tu_transforms.beam import coders, counting, scratch
from tu_transforms.beam.windows import last_instant
from tu_transforms.scoring.job import MonitorJob
from tu_transforms.storage import versions
from tu_transforms.timestamps import iso

_STATE_VERSION = 2


@dataclass(frozen=True)
class Closing:
    """What came of closing windows in a stream. `name` is the same whenever they are closed again after a failure."""

    judged: Judged
    name: str
    reminders: list[Event]
    """The alert of each alarm that is firing afterwards."""
    state: dict[str, Any] | None = None
    """The alarms afterwards, from which another job can go on."""


def pack(window: Any) -> scratch.Packed:
    """Return a summary, compressed while it waits for all the other windows."""
    return int(window.index), window.overall.records, zlib.compress(coders.dumps(window).encode(), 1)


def store_windows(batch: Any, job: MonitorJob) -> list[Any]:
    """Put a batch's summaries in the job's scratch folder, in place of a shuffle."""
    scratch.store(str(job.scratch), map(pack, batch.windows(job.summariser(), job.policy.windowing)))
    return []


class JudgeAllFn(beam.DoFn):
    """Judges all the windows of a bounded input, and ends with the state that they leave."""

    def __init__(self, job: MonitorJob) -> None:
        self._job = job

    def process(self, _: None, packed: Iterable[Any]) -> Iterator[Any]:
        job, shuffled = self._job, sorted(packed)
        monitor, known = WindowedMonitor(job.tester(), job.start), job.summariser().segments

        def parts() -> Iterable[scratch.Packed]:
            return scratch.in_order(job.scratch) if job.scratch else shuffled

        def merged(group: Iterable[scratch.Packed]) -> Any:
            summaries = (coders.loads(zlib.decompress(part[2])) for part in group)
            return functools.reduce(lambda one, other: one.merged(other, known), summaries)

        is_backfill = misdated.is_backfill(job.start.closed, (part[:2] for part in parts()))
        windows = (merged(group) for _, group in itertools.groupby(parts(), lambda part: part[0]))
        for judged in (monitor.backfill if is_backfill else monitor.finish)(windows):
            counting.count(judged.totals())
            yield judged
        yield monitor.state.to_json()


class JudgeStreamFn(beam.DoFn):
    """Holds each window until the watermark shows that no earlier one can follow, and then judges it."""

    WAITING = userstate.BagStateSpec("waiting", beam.coders.StrUtf8Coder())
    EARLIEST = userstate.ReadModifyWriteStateSpec("earliest", beam.coders.VarIntCoder())
    MONITOR = userstate.ReadModifyWriteStateSpec("closer", beam.coders.StrUtf8Coder())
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
        due: Any = beam.DoFn.TimerParam(DUE),
    ) -> None:
        if (window := keyed[1]) is None:
            return
        waiting.add(coders.dumps(window))
        if earliest.read() is None or window.index < earliest.read():
            earliest.write(window.index)
            due.set(last_instant(self._job.policy, window.index))

    @userstate.on_timer(DUE)
    def judge_due(
        self,
        now: Timestamp = beam.DoFn.TimestampParam,
        waiting: Any = beam.DoFn.StateParam(WAITING),
        earliest: Any = beam.DoFn.StateParam(EARLIEST),
        stored: Any = beam.DoFn.StateParam(MONITOR),
        due: Any = beam.DoFn.TimerParam(DUE),
    ) -> Iterator[Any]:
        policy = self._job.policy
        saved = versions.loads(stored.read() or "{}", "The job's saved alarm state", _STATE_VERSION)
        monitor = WindowedMonitor(self._tester, MonitorState.from_json(saved) if saved else self._job.start)
        windows = sorted(map(coders.loads, waiting.read()), key=lambda window: window.index)
        ready = [window for window in windows if last_instant(policy, window.index) <= now]
        waiting.clear()
        earliest.clear()
        for window in windows[len(ready) :]:
            self.process(("", window), waiting, earliest, due)
        if not ready:
            return
        late, judged = 0, Judged([], [])
        for index, parts in itertools.groupby(ready, lambda window: window.index):
            late += sum(map(monitor.add, parts))
            judged.extend(monitor.advance(policy.closes_at(index)))
        counting.count(judged.totals() | {"late": late})
        reference_id, state = self._tester.calibration.reference_id, monitor.state.to_json()
        reminders = [reminder(policy.name, reference_id, *alarm) for alarm in monitor.state.firing()]
        yield Closing(judged, iso(ready[-1].index * policy.windowing.size).replace(":", ""), reminders, state)
        stored.write(versions.dumps(state, _STATE_VERSION))
