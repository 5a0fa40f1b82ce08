"""How far event time has come in a source of several partitions. docs/running.md states the rules."""

import enum
import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tu_transforms.alarms.silence import FEW
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.timestamps import SECOND

RECENT = 2 * FEW - 1
"""How many of a partition's last records decide whether its time has leapt."""
_FEWEST = 3
_ONLY_GARBAGE = 100  # After so many invalid messages and no record with a time, windows go by the messages' times.
_DISORDER_SECONDS = 15
_FAR_FUTURE = 86_400 * SECOND
_LEAD_WINDOWS = 100


class Backlog(enum.Enum):
    """What a partition may still hold, beyond what it has delivered."""

    NONE = enum.auto()
    """The source has just confirmed that there is nothing more."""
    ORDERED = enum.auto()
    """More, roughly in order of time; or it is not known, since the source cannot be reached."""
    UNORDERED = enum.auto()
    """More, in no order. Nothing is taken to be older than the oldest of what came in the last fifteen seconds."""


def earliest(times: np.ndarray, window: int) -> float:
    """Return the earliest of some times, but for a few that lie far before all the others. It is infinite for none."""
    if not len(times):
        return math.inf
    low, high = np.quantile(times, [0.25, 0.75])
    is_near = times >= low - 3 * (high - low + window)
    return int(times[is_near].min() if 20 * (~is_near).sum() <= len(times) else times.min())


@dataclass
class _Disorder:
    """The earliest time that an unordered partition has delivered `since` a moment, and that of the stretch before."""

    since: float
    lowest: float = math.inf
    limit: float = -math.inf


class Watermark:
    """The earliest of the partitions' times, leaving out idle ones. Methods take the wall clock, in seconds."""

    def __init__(self, policy: AlarmPolicy, idle_after: float, stored: dict[str, Any] | None = None) -> None:
        stored = stored or {}
        self.time: int | None = stored.get("time")
        self._times: dict[str, int] = stored.get("times", {})
        self._recent: dict[str, list[int]] = stored.get("recent", {})
        self._window = policy.windowing.size
        self._slack = 2 * self._window + policy.lateness
        self._idle_after = idle_after
        self._heard: dict[str, float] = stored.get("heard", {})
        self._all_idle_at: float | None = stored.get("all_idle_at")
        self._garbage: int = stored.get("garbage", 0)
        self._disorder: dict[str, _Disorder] = {}

    def observe(self, partition: str, times: np.ndarray, now: float) -> None:
        """Take in the times of a partition's next records.

        A time up to two windows ahead moves the partition on. One further ahead is ignored until most recent records
        agree with it, so that a few records with wrong clocks move nothing.
        """
        wall, known = int(now * SECOND), self._times.get(partition, self.time)
        if known is not None and known <= wall + _FAR_FUTURE:
            times = times[times <= wall + _FAR_FUTURE]
        if not len(times):
            return
        if disorder := self._disorder.get(partition):
            disorder.lowest = min(disorder.lowest, earliest(times, self._window))
        recent = self._recent[partition] = [*self._recent.get(partition, ()), *times[-RECENT:].tolist()][-RECENT:]
        middle = statistics.median_low(recent)
        # The first records are believed sooner, or a thin stream would wait long. `fall_back` undoes a mistake.
        is_start = known is None and middle <= wall + _FAR_FUTURE
        is_near = known is not None and middle <= known + self._slack
        majority = [middle] if len(recent) >= (_FEWEST if is_start or is_near else FEW) else []
        expected = [] if known is None else [known + int((now - self._heard.get(partition, now)) * SECOND)]
        self._heard[partition] = now
        if (frontier := max(majority + expected, default=None)) is None:
            return
        limit = min(frontier + self._slack, wall) if frontier <= wall else frontier + self._slack
        if believed := majority + np.sort(times[times <= limit])[-1:].tolist():
            self._times[partition] = max(*believed, self._times.get(partition, believed[0]))

    def observe_garbage(self, partition: str, sent: np.ndarray, now: float) -> None:
        """Take in when some invalid messages without a time of their own were sent.

        That says nothing about how far a replay of older records has come, so it never makes a leap. But where
        nothing else comes any more, it has to move the windows on, or the `invalid` alarm could not fire.
        """
        known, quiet = self._times.get(partition, self.time), now - self._heard.setdefault(partition, now)
        if known is None:
            self._garbage += len(sent)
            if self._garbage >= _ONLY_GARBAGE:
                self.observe(partition, sent, now)
        elif quiet >= self._idle_after:
            limit = min(known + int(quiet * SECOND) + self._slack, int(now * SECOND))
            self._times[partition] = int(sent[sent <= limit].max(initial=known))

    def fall_back(self, partition: str, reopen: Callable[[int], bool]) -> None:
        """Go back to where most of a partition's recent records are, if their windows have closed and can `reopen`."""
        recent = self._recent.get(partition, [])
        if len(recent) >= FEW and reopen(middle := statistics.median_low(recent)):
            self._times[partition] = max(time for time in recent if time <= middle + self._slack)
            self.time, self._all_idle_at = middle, None

    def advance(self, backlog: Mapping[str, Backlog], now: float, unread: Mapping[str, float] = {}) -> int | None:
        """Move on as far as the partitions allow. `unread` has the earliest time that each is known to still hold."""
        limits = self._unordered_limits(backlog, now) | dict(unread)
        waited_for = [
            partition
            for partition, left in backlog.items()
            if now - self._heard.setdefault(partition, now) < self._idle_after or left is not Backlog.NONE
        ]
        idle_since, self._all_idle_at = self._all_idle_at, now if backlog and not waited_for else None
        if self._all_idle_at is not None and self._times:
            # Nothing is coming, so event time passes as the clock does.
            self._raise(max(self._times.values()))
            self._raise((self.time or 0) + int((now - (now if idle_since is None else idle_since)) * SECOND))
        elif waited_for:
            reached = min(min(self._times.get(name, -math.inf), limits.get(name, math.inf)) for name in waited_for)
            if math.isfinite(reached):
                self._raise(int(reached))
        return self.time

    def ahead(self, backlog: Mapping[str, Backlog]) -> list[str]:
        """Return the partitions that should wait for a slower one, lest a backlog open windows without bound."""
        reading = {name: time for name, time in self._times.items() if backlog.get(name) is Backlog.ORDERED}
        return [name for name, time in reading.items() if time > min(reading.values()) + _LEAD_WINDOWS * self._window]

    def to_json(self, *, clocks: bool = False) -> dict[str, Any]:
        """Return the state as plain values. The `clocks` say how long partitions have been idle."""
        state = {"time": self.time, "times": dict(self._times), "recent": dict(self._recent)}
        idle = {"heard": dict(self._heard), "all_idle_at": self._all_idle_at, "garbage": self._garbage}
        return state | idle if clocks else state

    def _unordered_limits(self, backlog: Mapping[str, Backlog], now: float) -> dict[str, float]:
        unordered = (name for name, left in backlog.items() if left is Backlog.UNORDERED)
        self._disorder = {name: self._disorder.get(name) or _Disorder(now) for name in unordered}
        for name, disorder in self._disorder.items():
            if now - disorder.since >= _DISORDER_SECONDS:
                self._disorder[name] = _Disorder(
                    now, limit=disorder.lowest if disorder.lowest < math.inf else -math.inf
                )
        return {name: disorder.limit for name, disorder in self._disorder.items()}

    def _raise(self, time: int) -> None:
        self.time = time if self.time is None else max(self.time, time)
