"""Marks the late records of a stream, which Beam would drop unseen, and says when each window closes.

A step learns of the watermark only through its timers. So every shard of the gate is told of every window that has
records, and keeps a timer for the next one to close. All shards then agree with the alarm step on what is late.
"""

import random
import time
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from tu_transforms.alarms import belief
from tu_transforms.beam.elements import Shuffled, Tick
from tu_transforms.beam.job import MonitorJob
from tu_transforms.beam.windows import MILLISECOND, last_instant
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.storage import versions
from tu_transforms.timestamps import DAY, NO_TIME, SECOND

_VERSION = 2
# An empty window gets a timer if it is this recent. In a replay of older records, a gap shows when records come again.
_LIVE = 31 * DAY


def to_shards(batch: Any, policy: AlarmPolicy, shards: int) -> Iterator[Any]:
    """Send a batch to one shard, and a Tick for each of its windows to all."""
    for index in np.unique(batch.times[batch.times != NO_TIME] // policy.windowing.size).tolist():
        if not belief.is_future(index * policy.windowing.size):
            yield from ((shard, Tick(index)) for shard in range(shards))
    yield random.randrange(shards), batch


def sharded(batches: beam.PCollection, policy: AlarmPolicy, shards: int) -> beam.PCollection:
    return batches | "Shard" >> beam.FlatMap(to_shards, policy, shards).with_output_types(tuple[int, Shuffled])


class GateFn(beam.DoFn):
    """Emits batches with their late records marked, and a Tick as each window closes."""

    STATE = userstate.ReadModifyWriteStateSpec("gate", beam.coders.StrUtf8Coder())
    CLOSE = userstate.TimerSpec("close", TimeDomain.WATERMARK)
    STAMPS_ARE_IN_ORDER = False
    """Whether the first element's timestamp shows where the watermark stands."""

    def __init__(self, job: MonitorJob) -> None:
        self._policy, self._closed_before = job.policy, job.start.sealed

    def process(
        self,
        keyed: tuple[int, Any],
        stamp: Timestamp = beam.DoFn.TimestampParam,
        stored: Any = beam.DoFn.StateParam(STATE),
        close: Any = beam.DoFn.TimerParam(CLOSE),
    ) -> Iterator[Any]:
        (shard, element), state = keyed, self._read(stored)
        if state["closed"] is None and self.STAMPS_ARE_IN_ORDER:
            state["closed"] = self._policy.last_closed(stamp.micros)
            self._set_timer(state, close)
        if self.STAMPS_ARE_IN_ORDER:  # The publishers' clocks may run ahead of this worker's.
            state["lead"] = min(max(stamp.micros - int(time.time() * SECOND), 0), DAY)
        if not isinstance(element, Tick):
            yield from self.passed(element.late_after(state["closed"], self._policy.windowing), state, shard, stamp)
        elif state["closed"] is None or element.index > state["closed"]:
            state["pending"] = sorted({*state["pending"], element.index})
            self._set_timer(state, close)
        stored.write(versions.dumps(state, _VERSION))

    @userstate.on_timer(CLOSE)
    def on_close(
        self,
        now: Timestamp = beam.DoFn.TimestampParam,
        stored: Any = beam.DoFn.StateParam(STATE),
        close: Any = beam.DoFn.TimerParam(CLOSE),
    ) -> Iterator[Any]:
        state = self._read(stored)
        state["closed"] = closed = self._policy.last_closed(now.micros + MILLISECOND)
        state["pending"] = [index for index in state["pending"] if index > closed]
        # Only the end of the stream takes the watermark past the present. That is no silence, and ends the timers.
        state["draining"] = self._policy.closes_at(closed) > (time.time() + 1) * SECOND + state.get("lead", 0)
        if not state["draining"]:
            yield Tick(closed)
        yield from self.closed(state, is_last=not self._set_timer(state, close))
        stored.write(versions.dumps(state, _VERSION))

    def passed(self, batch: ScoredBatch, state: dict[str, Any], shard: int, stamp: Timestamp) -> Iterator[Any]:
        """Emit a batch whose late records are marked."""
        yield batch

    def closed(self, state: dict[str, Any], *, is_last: bool) -> Iterable[Any]:
        """Emit what else follows from the close of a window. After the `is_last` one, no timer is set."""
        return ()

    def _read(self, stored: Any) -> dict[str, Any]:
        saved = versions.loads(stored.read() or "{}", "The job's saved gate", _VERSION)
        return {"closed": self._closed_before, "pending": []} | saved

    def _set_timer(self, state: dict[str, Any], close: Any) -> bool:
        upcoming, closed = state["pending"][:1], state["closed"]
        if (
            closed is not None
            and not state.get("draining")
            and time.time() * SECOND - self._policy.closes_at(closed + 1) < _LIVE
        ):
            upcoming = [closed + 1]
        if upcoming:
            close.set(last_instant(self._policy, upcoming[0]))
        return bool(upcoming)
