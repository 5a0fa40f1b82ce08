"""The first rule of time: which times are believed.

A time is believed if it is near the stream's, or if 25 records agree on it. A stream that is in the present never
leaps into the future. Following a wrong clock would make every later record late.

A live stream applies the rule to records as they come. An input that has ended applies it to whole windows.
"""

import math
import statistics
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tu_transforms.drift.summary import UNPLACED, WindowSummary
from tu_transforms.drift.windowing import Windowing
from tu_transforms.timestamps import DAY, SECOND

AGREEING = 25
"""Fewer records than this may all have wrong clocks."""
RECENT = 2 * AGREEING - 1
"""How many of a partition's last records are asked whether its time has leapt."""
NEAR_WINDOWS = 2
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


def latest_near(times: np.ndarray, frontier: int, slack: int, now: float) -> int | None:
    """Return the latest time that is near a believed one. Nearness never takes a stream past the clock."""
    limit = frontier + slack
    if frontier <= now * SECOND:
        limit = min(limit, int(now * SECOND))
    near = times[times <= limit]
    return int(near.max()) if len(near) else None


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


def is_backfill(closed: int | None, sizes: Iterable[tuple[int, int]]) -> bool:
    """Say whether a bounded input, given as windows and their numbers of records, is all from before a state."""
    if closed is None:
        return False
    before = after = 0
    for index, records in sizes:
        if index > closed:
            after += records
        elif index != UNPLACED:
            before += records
    return before >= AGREEING > after
