"""The second rule of time: when a window closes.

It closes when every partition that may still bring records has reached its end, by the times that are believed, and
by more than its records are out of order. When nothing is coming, time passes as the clock does.
"""

import dataclasses
import enum
import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tu_transforms.alarms import belief, strays
from tu_transforms.alarms.rhythm import Rhythm, is_present
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.timestamps import SECOND

_DISORDER_SECONDS = 15
_LEAD_WINDOWS = 100


class Backlog(enum.Enum):
    """What a partition may still hold, beyond what it has delivered."""

    NONE = enum.auto()
    """The source has just confirmed that there is nothing more."""
    ORDERED = enum.auto()
    """More, roughly in order of time; or it is not known, since the source cannot be reached."""
    UNORDERED = enum.auto()
    """More, in no order. Nothing is taken to be older than the oldest of what came in the last fifteen seconds."""


@dataclass
class _Disorder:
    """The earliest time that an unordered partition has delivered `since` a moment, and that of the stretch before."""

    since: float
    lowest: float = math.inf
    limit: float = -math.inf


class Watermark:
    """The earliest of the partitions' times, leaving out idle ones. Methods take the wall clock, in seconds.

    Without `idle_after`, a partition is idle once it has missed its own rhythm.
    """

    def __init__(self, policy: AlarmPolicy, idle_after: float | None, stored: dict[str, Any] | None = None) -> None:
        stored = stored or {}
        self.time: int | None = stored.get("time")
        self.has_own_times: bool = stored.get("has_own_times", False)
        """Whether any record has stated its time. Until then, the times of valid records' messages stand in."""
        self._times: dict[str, int] = stored.get("times", {})
        self._recent: dict[str, list[int]] = stored.get("recent", {})
        self._heard: dict[str, float] = stored.get("heard", {})
        self._awaited: dict[str, float] = stored.get("awaited", {})
        """Until when a partition that fell quiet with all the others may yet come back with them."""
        self._all_idle_at: float | None = stored.get("all_idle_at")
        self._rhythms = {name: Rhythm(**found) for name, found in stored.get("rhythms", {}).items()}
        self._leaps = {name: belief.Leap(**found) for name, found in stored.get("leaps", {}).items()}
        self._settled = dict(self._times)
        """The partitions' times when windows last closed by them."""
        self._window = policy.windowing.size
        self._lateness = policy.lateness
        self._slack = belief.NEAR_WINDOWS * self._window + policy.lateness
        self._idle_after = idle_after
        self._disorder: dict[str, _Disorder] = {}

    def observe(
        self, partition: str, times: np.ndarray, now: float, *, are_own: bool = True, source: str | None = ""
    ) -> None:
        """Take in the times of a partition's next records: their own, or those of their messages.

        `source` names their file. It is None for records that a program hands over, and so has no other sender of.
        """
        known = self._times.get(partition, self.time)
        times = belief.possible(times, known, now)
        if not len(times) or (self.has_own_times and not are_own):
            return
        self.has_own_times = are_own
        times = times[~strays.astray(times, self._window)]
        quiet = now - self._heard.get(partition, now)
        self._await_others(partition, now)
        self._heard[partition] = now
        expected = None if known is None else known + int(quiet * SECOND)
        start = int(np.quantile(times, 0.5, method="lower")) if expected is None else expected
        leap = self._leaps.setdefault(partition, belief.Leap())
        times = leap.sifted(times, start, self._window, self._slack, now)
        if not len(times):
            return
        if disorder := self._disorder.get(partition):
            disorder.lowest = min(disorder.lowest, belief.earliest(times, self._window))
        rhythm = self._rhythms.setdefault(partition, Rhythm())
        if partition in self._settled:
            rhythm.take_order(times, self._settled[partition], self._window)
        rhythm.take(source or "", times, self._times.get(partition), quiet, now)
        if source is None:
            rhythm.began = None
        self._reach(partition, times, expected, now)

    def fall_back(self, partition: str, reopen: Callable[[int], bool]) -> None:
        """Go back to where most of a partition's recent records are, if their windows have closed and can `reopen`."""
        recent = self._recent.get(partition, [])
        if len(recent) < belief.AGREEING:
            return
        middle = statistics.median_low(recent)
        if reopen(middle):
            self._times[partition] = max(time for time in recent if time <= middle + self._slack)
            self._settled.pop(partition, None)
            self.time = middle
            self._all_idle_at = None

    def advance(self, backlog: Mapping[str, Backlog], now: float, unread: Mapping[str, float] = {}) -> int | None:
        """Move on as far as the partitions allow. `unread` has the earliest time that each is known to still hold."""
        limits = self._unordered_limits(backlog, now) | dict(unread)
        waited_for = []
        for partition, left in backlog.items():
            self._settle(partition, left, partition in unread, now)
            quiet = now - self._heard.setdefault(partition, now)
            if quiet < self.wait(partition) or left is not Backlog.NONE or now < self._awaited.get(partition, now):
                waited_for.append(partition)
        idle_for = 0.0 if self._all_idle_at is None else now - self._all_idle_at
        self._all_idle_at = None
        if waited_for:
            reached = min(min(self._complete(name, now), limits.get(name, math.inf)) for name in waited_for)
            if math.isfinite(reached):
                self.time = _latest(self.time, int(reached))
        elif backlog:
            self._all_idle_at = now
            latest = _latest(self.time, *self._times.values())
            if latest is not None:
                self.time = latest + int(idle_for * SECOND)
        return self.time

    def wait(self, partition: str) -> float:
        """Return after how many seconds without a record a partition is idle."""
        return self._rhythms.get(partition, Rhythm()).wait if self._idle_after is None else self._idle_after

    def pause(self, partition: str) -> float:
        """Return for how many seconds a partition usually brings nothing."""
        return self._rhythms.get(partition, Rhythm()).period

    def ahead(self, backlog: Mapping[str, Backlog]) -> list[str]:
        """Return the partitions that should wait for a slower one, lest a backlog open windows without bound."""
        reading = {name: time for name, time in self._times.items() if backlog.get(name) is Backlog.ORDERED}
        limit = min(reading.values(), default=0) + _LEAD_WINDOWS * self._window
        return [name for name, time in reading.items() if time > limit]

    def to_json(self, *, clocks: bool = False) -> dict[str, Any]:
        """Return the state as plain values. The `clocks` say how long partitions have been idle."""
        state: dict[str, Any] = {
            "time": self.time,
            "has_own_times": self.has_own_times,
            "times": dict(self._times),
            "recent": dict(self._recent),
            "rhythms": {name: dataclasses.asdict(rhythm) for name, rhythm in self._rhythms.items()},
            "leaps": {name: dataclasses.asdict(leap) for name, leap in self._leaps.items()},
        }
        if clocks:
            state |= {"heard": dict(self._heard), "all_idle_at": self._all_idle_at, "awaited": dict(self._awaited)}
        return state

    def _await_others(self, partition: str, now: float) -> None:
        """At the start and after an outage, senders come one by one. The first must not make the others' records late.

        After a shorter pause than this, each of the others has half of its wait left.
        """
        last = max(self._heard.values(), default=now)
        if now - last >= self.wait(partition) / 2:
            expected = self._times or self._heard
            together = (name for name, at in self._heard.items() if name in expected and last - at < self.wait(name))
            self._awaited |= {name: now + self.wait(name) for name in together if name != partition}

    def _reach(self, partition: str, times: np.ndarray, expected: int | None, now: float) -> None:
        """Move a partition's time on by believed ones."""
        known = self._times.get(partition, self.time)
        times = np.append(np.array(self._recent.get(partition, []), np.int64), times)
        recent = self._recent[partition] = times[-belief.RECENT :].tolist()
        agreed = belief.agreed(recent, known, self._slack, now)
        frontier = _latest(agreed, expected)
        if frontier is None:
            return
        reached = _latest(agreed, belief.latest_near(times, frontier, self._slack, now), self._times.get(partition))
        if reached is not None:
            self._times[partition] = reached

    def _settle(self, partition: str, left: Backlog, is_sorted: bool, now: float) -> None:
        """End a round of a partition's records. A backlog that `is_sorted` has no disorder that could do harm."""
        leap = self._leaps.get(partition)
        if leap and leap.since is not None and now - leap.since >= self.wait(partition):
            self._reach(partition, leap.taken(), None, now)
        if left is Backlog.NONE and partition in self._rhythms:
            self._rhythms[partition].end_delivery()
        self._settled.pop(partition, None)
        if partition in self._times and (not is_sorted or is_present(self._times[partition], now)):
            self._settled[partition] = self._times[partition]

    def _complete(self, partition: str, now: float) -> float:
        """Return the time before which a partition will bring no more, beyond the lateness that windows allow."""
        rhythm = self._rhythms.get(partition, Rhythm())
        return self._times.get(partition, -math.inf) - max(rhythm.delay(now) * SECOND - self._lateness, 0)

    def _unordered_limits(self, backlog: Mapping[str, Backlog], now: float) -> dict[str, float]:
        unordered = [name for name, left in backlog.items() if left is Backlog.UNORDERED]
        self._disorder = {name: self._disorder.get(name) or _Disorder(now) for name in unordered}
        for name, disorder in self._disorder.items():
            if now - disorder.since >= _DISORDER_SECONDS:
                limit = disorder.lowest if math.isfinite(disorder.lowest) else -math.inf
                self._disorder[name] = _Disorder(now, limit=limit)
        return {name: disorder.limit for name, disorder in self._disorder.items()}


def _latest(*times: int | None) -> int | None:
    return max((time for time in times if time is not None), default=None)
