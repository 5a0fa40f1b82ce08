"""The first rule of time: which times are believed.

A time is believed if it follows on from the stream's, or if 25 records agree on it. A far leap needs a majority of all
records, or has to last. A stream that is in the present never leaps into the future. Following a wrong clock would make
every later record late.

A live stream applies the rule to records as they come. `strays.py` applies it to an input that has ended.
"""

import math
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tu_transforms.drift.summary import WindowSummary
from tu_transforms.drift.windowing import Windowing
from tu_transforms.timestamps import DAY, SECOND

AGREEING = 25
"""Fewer records than this may all have wrong clocks."""
RECENT = 2 * AGREEING - 1
"""How many of a partition's last records are asked whether its time has leapt."""
NEAR_WINDOWS = 2
FAR_WINDOWS = 10
_MOST_COUNTED = 100_000  # A leap that so many records make is believed, lest a backlog's windows stay open.
_USUAL_GAPS = 14  # Records that come independently leave so long a gap once in a million.
_FIRST_RECORDS = 3  # The first records are believed sooner, or a thin stream would wait long.


def is_future(moment: int, now: float | None = None) -> bool:
    """Say whether a time is more than a day ahead of the clock."""
    return moment > (now or time.time()) * SECOND + DAY


def possible(times: np.ndarray, known: int | None, now: float) -> np.ndarray:
    """Return the times that a stream at the `known` time could reach."""
    if known is None or is_future(known, now):
        return times
    return times[times <= now * SECOND + DAY]


def agreed(recent: list[int], known: int | None, slack: int, now: float) -> int | None:
    """Return the time that most of a partition's recent records have reached, if they are enough to say."""
    middle = statistics.median_low(recent)
    if known is None:
        is_likely = not is_future(middle, now)
    else:
        is_likely = middle <= known + slack
    needed = _FIRST_RECORDS if is_likely else AGREEING
    return middle if len(recent) >= needed else None


def latest_near(recent: np.ndarray, frontier: int, slack: int, now: float) -> int | None:
    """Return the latest time that follows on from a believed one, by steps that are usual among the recent records.

    Nearness never takes a stream past the clock.
    """
    times = np.sort(recent)
    limit = frontier + slack
    if frontier <= now * SECOND:
        limit = min(limit, int(now * SECOND))
    usual = np.diff(times[: len(times) // 2 + 1])
    near = times[times <= limit]
    if len(recent) >= AGREEING:
        near = near[near < _after_gap(near, frontier, max(_USUAL_GAPS * usual.mean(), SECOND))]
    return int(near.max()) if len(near) else None


def _after_gap(times: np.ndarray, start: int, longest: float) -> float:
    """Return the first time that lies beyond a gap, going on from the start. It is infinite if there is no gap."""
    if not len(times) or times.max() - start <= longest:
        return math.inf
    later = np.sort(times[times > start])
    beyond = later[np.diff(later, prepend=start) > longest]
    return int(beyond[0]) if len(beyond) else math.inf


@dataclass
class Leap:
    """The records of a partition that are far ahead of its time. They may be all that one wrong clock has sent."""

    believed: int = 0
    """How many records the partition has had before them."""
    lead: int = 0
    """By how many they outnumber the others, since the last of those were the majority."""
    since: float | None = None
    """Since when they have been enough to agree, without a delivery that contradicts them."""
    recent: list[int] = field(default_factory=list)

    def sifted(self, times: np.ndarray, expected: int, window: int, slack: int, now: float) -> np.ndarray:
        """Return the times that are believed, of a partition that has reached the `expected` one by now."""
        start = _after_gap(times, expected, slack + FAR_WINDOWS * window)
        if abs(start - now * SECOND) <= slack:  # The stream is back in the present.
            start = _after_gap(times, int(start), slack)
        elif expected <= now * SECOND + slack:
            start = min(start, _after_gap(times, max(expected, int(now * SECOND)), slack))
        is_ahead = times >= start
        leads = np.cumsum(np.where(is_ahead, 1, -1)) + self.lead
        is_contradicted = leads[-1] < self.lead
        self.lead = int(leads[-1] - min(leads.min(), 0))
        self.believed = min(self.believed + int((~is_ahead).sum()), _MOST_COUNTED)
        self.recent = (self.recent + times[is_ahead][-RECENT:].tolist())[-RECENT:] if self.lead else []
        if is_contradicted or self.lead < AGREEING:
            self.since = None
            return times[~is_ahead]
        self.since = self.since or now
        return np.append(times[~is_ahead], self.taken()) if self.lead >= self.believed else times[~is_ahead]

    def taken(self) -> np.ndarray:
        """Believe the leap, and return its latest times."""
        times = np.array(self.recent, np.int64)
        self.believed = min(self.believed + self.lead, _MOST_COUNTED)
        self.lead = 0
        self.since = None
        self.recent = []
        return times


def earliest(times: np.ndarray, window: int) -> float:
    """Return the earliest of some times, but for a few that lie far before all the others. It is infinite for none."""
    if not len(times):
        return math.inf
    low, high = np.quantile(times, [0.25, 0.75])
    is_near = times >= low - 3 * (high - low + window)
    return int(times[is_near].min() if is_near.mean() >= 0.95 else times.min())


@dataclass(frozen=True)
class Reach:
    """How far a stream has come: the `last` window that it is known to have had records in."""

    windowing: Windowing
    last: int | None
    silent_windows: float = math.inf
    """So many empty windows are silence."""

    def is_unreachable(self, index: int) -> bool:
        """Say whether a window would be a leap of more than a day into the future."""
        if self.last is None or not self._is_future(index) or self._is_future(self.last):
            return False
        return (index - self.last - NEAR_WINDOWS - 1) * self.windowing.size > DAY

    def believes(self, index: int, windows: Mapping[int, WindowSummary]) -> bool:
        """Say whether one of the open windows is near the stream, or enough records have come since a gap."""
        if self.windowing.by_count:
            return True
        if self.is_unreachable(index):
            return False
        records = 0
        for earlier in sorted((earlier for earlier in windows if earlier <= index), reverse=True):
            if self._is_gap(index - earlier):
                return False
            index = earlier
            records += windows[earlier].records
            if records >= AGREEING:
                return True
        if self.last is None:
            return not self._is_future(index)
        return not self._is_gap(index - self.last)

    def _is_future(self, index: int) -> bool:
        return not self.windowing.by_count and is_future(index * self.windowing.size)

    def _is_gap(self, distance: int) -> bool:
        if distance <= NEAR_WINDOWS + 1:
            return False
        return distance * self.windowing.size > DAY or distance - 1 >= self.silent_windows
