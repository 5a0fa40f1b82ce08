"""The daily or weekly cycle of a stream: which hours are alike, and how many records each brings."""

import datetime
import functools
import math
from dataclasses import dataclass

import numpy as np

from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import SettingsError
from tu_transforms.timestamps import DAY, EPOCH, HOUR, NO_TIME, zone_named

NO_SLOT = 48
"""A slot is an hour of the day, or 24 more at the weekend. This one holds the records that have no time."""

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
        days, rows = np.unique(np.clip(times // DAY, -_LAST_DAY, _LAST_DAY), return_inverse=True)
        table = np.array([_quarters_of_week(day, self.zone) for day in days.tolist()], int)
        return table.reshape(-1, _QUARTERS_A_DAY)[rows, times % DAY // _QUARTER] % self.size

    def slots(self, times: np.ndarray) -> np.ndarray:
        day, hour = np.divmod(self.quarters(times) // 4, 24)
        return np.where(times == NO_TIME, NO_SLOT, hour + 24 * (day >= 5)).astype(np.uint8)


@functools.lru_cache(1024)
def _quarters_of_week(day: int, zone: str) -> list[int]:
    starts = (EPOCH + datetime.timedelta(days=day, minutes=15 * quarter) for quarter in range(_QUARTERS_A_DAY))
    local = (start.astimezone(zone_named(zone)) for start in starts)
    return [time.weekday() * _QUARTERS_A_DAY + 4 * time.hour + time.minute // 15 for time in local]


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


STEADY = Traffic()


class SeasonalTraffic(Traffic):
    """The traffic of calibration records with those `times`, which are among others that cover a `span`."""

    def __init__(self, season: Season, windowing: Windowing, times: np.ndarray, span: tuple[int, int]) -> None:
        self._season, self._size = season, windowing.size
        covered = season.quarters(np.arange(span[0] // _QUARTER, span[1] // _QUARTER + 1) * _QUARTER)
        seen, chances = (np.bincount(found, minlength=season.size) for found in (season.quarters(times), covered))
        self._rates = seen / np.maximum(chances, 1)
        self._rates /= self._rates.mean()

    def within(self, first: int, last: int) -> float:
        length = max(last - first + 1, 0) * self._size
        offsets, totals = self._running_total(first, min(length, _HORIZON))
        return float(totals[-1] + (length - offsets[-1]) / self._size)

    def reaches(self, first: int, amount: float) -> int:
        offsets, totals = self._running_total(first, _HORIZON)
        if (after := max(int(np.searchsorted(totals, amount)), 1)) == len(totals):
            return super().reaches(first, _HORIZON / self._size + amount - totals[-1])
        around = slice(after - 1, after + 1)
        return super().reaches(first, float(np.interp(amount, totals[around], offsets[around])) / self._size)

    def _running_total(self, first: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return times since the start of a window, up to `length`, and the traffic until each."""
        start = first * self._size
        offsets = np.concatenate([[0], np.arange(_QUARTER - start % _QUARTER, length, _QUARTER), [length]])
        traffic = self._rates[self._season.quarters(start + offsets[:-1])] * np.diff(offsets) / self._size
        return offsets, np.concatenate([[0], np.cumsum(traffic)])
