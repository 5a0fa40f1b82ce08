"""The daily or weekly cycle of a stream: which hours are alike, and how many records each brings."""

import datetime
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import SettingsError
from tu_transforms.timestamps import DAY, EPOCH, HOUR, NO_TIME, zone_named

NO_SLOT = 48
"""A slot is an hour of the day, or 24 more at the weekend. This one holds the records that have no time."""
LULL_MEMORY = 15 * DAY

_QUARTER = HOUR // 4  # Every zone's offset is a whole number of these.
_QUARTERS_A_DAY = DAY // _QUARTER
_LAST_DAY = 200_000  # Python's dates end, and wrong clocks do not.
_HORIZON = 8 * DAY


@dataclass(frozen=True)
class Season:
    """A cycle of a `day` or a `week`, on the clocks of a zone."""

    length: str
    zone: str

    def __post_init__(self) -> None:
        if self.length not in ("day", "week"):
            raise SettingsError(f"`season` is {self.length!r}. Choose day or week.")

    @property
    def size(self) -> int:
        """How many quarters of an hour the cycle has."""
        return _QUARTERS_A_DAY * (7 if self.length == "week" else 1)

    def quarters(self, times: np.ndarray) -> np.ndarray:
        """Return the quarter of an hour within the cycle that each time falls in. A week starts on Monday."""
        own = (times // DAY).clip(-_LAST_DAY, _LAST_DAY)
        days = sorted(set(own.tolist()))
        rows = np.searchsorted(days, own)
        table = np.array([_quarters_of_week(day, self.zone) for day in days], int)
        return table.reshape(-1, _QUARTERS_A_DAY)[rows, times % DAY // _QUARTER] % self.size

    def slots(self, times: np.ndarray) -> np.ndarray:
        day, hour = np.divmod(self.quarters(times) // 4, 24)
        return np.where(times == NO_TIME, NO_SLOT, hour + 24 * (day >= 5)).astype(np.uint8)


@functools.lru_cache(1024)
def _quarters_of_week(day: int, zone: str) -> np.ndarray:
    starts = (EPOCH + datetime.timedelta(days=day, minutes=15 * quarter) for quarter in range(_QUARTERS_A_DAY))
    local = (start.astimezone(zone_named(zone)) for start in starts)
    return np.array([time.weekday() * _QUARTERS_A_DAY + 4 * time.hour + time.minute // 15 for time in local])


class Traffic:
    """How busy each window usually is, where an average one counts as 1. Without a season they all do."""

    def within(self, first: int, last: int) -> float:
        """Return the traffic of the windows from `first` to `last`."""
        return max(last - first + 1, 0)

    def reaches(self, first: int, amount: float) -> int:
        """Return the window by whose end there has been so much traffic since the start of `first`."""
        return first + max(math.ceil(amount - 1e-9) - 1, 0)

    def next_open(self, index: int) -> int:
        """Return the first window after one that usually has any records."""
        return self.reaches(index + 1, 1e-6)

    def rates(self, times: np.ndarray) -> np.ndarray:
        """Return how busy the quarter of an hour around each time is."""
        return np.ones(len(times))


STEADY = Traffic()


class _VaryingTraffic(Traffic):
    """Traffic whose `rates` change by the quarter of an hour."""

    def __init__(self, windowing: Windowing) -> None:
        self._size = windowing.size

    def within(self, first: int, last: int) -> float:
        length = max(last - first + 1, 0) * self._size
        offsets, totals = self._running_total(first, min(length, _HORIZON))
        return float(totals[-1] + (length - offsets[-1]) / self._size)

    def reaches(self, first: int, amount: float) -> int:
        offsets, totals = self._running_total(first, _HORIZON)
        after = max(int(np.searchsorted(totals, amount)), 1)
        if after == len(totals):
            return super().reaches(first, _HORIZON / self._size + amount - totals[-1])
        around = slice(after - 1, after + 1)
        return super().reaches(first, float(np.interp(amount, totals[around], offsets[around])) / self._size)

    def _running_total(self, first: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return times since the start of a window, up to `length`, and the traffic until each."""
        start = first * self._size
        offsets = np.concatenate([[0], np.arange(_QUARTER - start % _QUARTER, length, _QUARTER), [length]])
        traffic = self.rates(start + offsets[:-1]) * np.diff(offsets) / self._size
        return offsets, np.concatenate([[0], np.cumsum(traffic)])


class SeasonalTraffic(_VaryingTraffic):
    """The traffic of calibration records with those `times`, which are among others that cover a `span`."""

    def __init__(self, season: Season, windowing: Windowing, times: np.ndarray, span: tuple[int, int]) -> None:
        super().__init__(windowing)
        self._season = season
        covered = season.quarters(np.arange(span[0] // _QUARTER, span[1] // _QUARTER + 1) * _QUARTER)
        seen = np.bincount(season.quarters(times), minlength=season.size)
        chances = np.bincount(covered, minlength=season.size)
        self._rates = seen / np.maximum(chances, 1)
        self._rates /= self._rates.mean()
        self._within = functools.lru_cache(4)(super().within)

    def within(self, first: int, last: int) -> float:
        """Each segment asks this of the whole stream."""
        return self._within(first, last)

    def rates(self, times: np.ndarray) -> np.ndarray:
        return self._rates[self._season.quarters(times)]


class PastLull(NamedTuple):
    """A time with few records, and the lowest share of the usual ones that a window had in it."""

    start: int
    end: int
    floor: float

    @property
    def length(self) -> int:
        return self.end - self.start


class LearntTraffic(_VaryingTraffic):
    """Other traffic, lowered at the hours that had a lull on two of the last three days, or in both of the last weeks.

    A lull of a day or more says nothing about the hours of the day, so the days that it covers are passed over.
    """

    def __init__(self, season: Traffic, windowing: Windowing, lulls: Sequence[PastLull]) -> None:
        super().__init__(windowing)
        self._season = season
        starts, ends, self._floors = map(np.array, zip(*lulls, strict=True))
        margins = np.minimum((ends - starts) // 4, HOUR)  # Closing times vary, and clocks change.
        self._starts = starts - margins
        self._ends = ends + margins
        self._is_long = ends - starts >= DAY

    def rates(self, times: np.ndarray) -> np.ndarray:
        days_ago = np.array([1, 2, 3, 4, 5, 6, 7, 14])
        earlier = (times - times % _QUARTER)[:, None, None] - days_ago[:, None] * DAY
        covers = (earlier + _QUARTER > self._starts) & (earlier < self._ends)  # (times, days ago, lulls)
        floors = np.where(covers, self._floors, 1).min(axis=2)

        is_telling = ~(covers & self._is_long).any(axis=2)
        is_recent = is_telling & (is_telling.cumsum(axis=1) <= 3)
        daily = np.sort(np.where(is_recent, floors, 1), axis=1)[:, 1]
        weekly = floors[:, -2:].max(axis=1)
        return self._season.rates(times) * np.minimum(daily, weekly)
