"""How far event time has come in a source of several partitions. docs/live.md states the rules."""

import enum
from collections.abc import Mapping
from typing import Any

import numpy as np

from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.timestamps import SECOND

RECENT = 15
"""How many of a partition's last records decide whether its time has leapt."""
_FEWEST = 3
_FAR_FUTURE = 86_400 * SECOND
_LEAD_WINDOWS = 100


class Backlog(enum.Enum):
    """What a partition may still hold, beyond what it has delivered."""

    NONE = enum.auto()
    """The source has just confirmed that there is nothing more."""
    ORDERED = enum.auto()
    """More, roughly in order of time; or it is not known, since the source cannot be reached."""
    UNORDERED = enum.auto()
    """More, of any age, so what has come so far says nothing about how complete a window is."""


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

    def observe(self, partition: str, times: np.ndarray, now: float) -> None:
        """Take in the times of a partition's next records.

        A time up to two windows ahead moves the partition on. One further ahead is ignored until most recent records
        agree with it, so that a record with a wrong clock moves nothing.
        """
        wall, known = int(now * SECOND), self._times.get(partition, self.time)
        if known is not None and known <= wall + _FAR_FUTURE:
            times = times[times <= wall + _FAR_FUTURE]
        if not len(times):
            return
        recent = self._recent[partition] = [*self._recent.get(partition, ()), *times[-RECENT:].tolist()][-RECENT:]
        majority = [sorted(recent)[(len(recent) - 1) // 2]] if len(recent) >= _FEWEST else []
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
        if known is not None and quiet >= self._idle_after:
            limit = min(known + int(quiet * SECOND) + self._slack, int(now * SECOND))
            self._times[partition] = int(sent[sent <= limit].max(initial=known))

    def advance(self, backlog: Mapping[str, Backlog], now: float) -> int | None:
        """Move on as far as the partitions allow, and return the watermark."""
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
        elif waited_for and all(name in self._times and backlog[name] is not Backlog.UNORDERED for name in waited_for):
            self._raise(min(self._times[name] for name in waited_for))
        return self.time

    def ahead(self, backlog: Mapping[str, Backlog]) -> list[str]:
        """Return the partitions that should wait for a slower one, lest a backlog open windows without bound."""
        reading = {name: time for name, time in self._times.items() if backlog.get(name) is Backlog.ORDERED}
        return [name for name, time in reading.items() if time > min(reading.values()) + _LEAD_WINDOWS * self._window]

    def to_json(self, *, clocks: bool = False) -> dict[str, Any]:
        """Return the state as plain values. The `clocks` say how long partitions have been idle."""
        state = {"time": self.time, "times": dict(self._times), "recent": dict(self._recent)}
        return state | {"heard": dict(self._heard), "all_idle_at": self._all_idle_at} if clocks else state

    def _raise(self, time: int) -> None:
        self.time = time if self.time is None else max(self.time, time)
