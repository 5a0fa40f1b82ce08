"""How many records the stream, or a segment, usually has, and whether it now has far fewer.

A lull is a run of windows with few records or none. It is silence if it has about a tenth of the usual records or
less, and neither chance, nor the stream's bursts, nor the lulls of earlier days explain that.
"""

import dataclasses
import math
import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from tu_transforms.drift.seasons import LULL_MEMORY, LearntTraffic, PastLull, Traffic
from tu_transforms.drift.windowing import Windowing
from tu_transforms.timestamps import DAY

SILENT_RECORDS = 14  # The chance that none comes where 14 are expected is one in a million.
REGULAR_WINDOWS = 3
RATE_MEMORY = 0.9
THIN = 0.15  # A fall to a tenth must stay under this share of the usual records, in spite of its noise.
LEAST_TRAFFIC = 0.25  # A few records in a closed hour must not pass for a huge rate.

_LOW = 0.3  # Milder lulls are learnt too, or one that hovers around `THIN` would page every other day.
_STRAY_RECORDS = 3  # So many more than `THIN` allows do not yet clear a small stream.
_BACK = 7  # The volume is back once it is e^7 times likelier to be the usual one than a tenth of it.
_SPREADS = 4
_MOST_GROWTH = 3  # A burst teaches no more than a window of so many times the usual records.
_BURST_CHANCE = 1e-3
_BURST_LULLS = 3
_BURST_SHARE = 0.25
_GAP_FADING = 0.05
_KEPT_LEVELS = 30
_KEPT_LULLS = 40


class Stretch(NamedTuple):
    """One window, or several empty ones in a row."""

    first: int
    last: int
    records: float = 0
    scale: float = 1.0
    """The part of its usual records that can be asked of it."""
    is_explained: bool = False
    """Whether another alarm accounts for the records that it lacks."""


@dataclass
class Shortfall:
    """The windows of a lull that count against the stream. The hours of a learnt lull count for little or nothing."""

    since: int | None = None
    traffic: float = 0.0
    expected: float = 0.0
    records: float = 0.0

    @property
    def chance(self) -> float:
        """That of so few records, if they came independently."""
        return float(special.pdtr(self.records, self.expected))


@dataclass
class Lull:
    """The lull that is under way."""

    first: int
    last: int
    usual: float = 0.0
    """The records that its windows would have outside any lull."""
    floor: float = 1.0
    """The lowest share of those that one of its windows had."""
    level: float = 0.0
    """The records of its latest window, for average traffic."""
    back: float = 0.0
    """A CUSUM of the evidence that the volume is back."""
    is_silence: bool = False
    shortfall: Shortfall = field(default_factory=Shortfall)


@dataclass
class Volume:
    """The usual number of records in a window of average traffic, which no silence changes."""

    rate: float = 0.0
    levels: list[float] = field(default_factory=list)
    """The records of the last windows, for average traffic."""
    usual_gap: float = 0.0
    """The traffic of the longest recent gap between bursts."""
    lull: Lull | None = None
    past: list[PastLull] = field(default_factory=list)

    @property
    def is_known(self) -> bool:
        return len(self.levels) >= REGULAR_WINDOWS

    @property
    def patience(self) -> float:
        """How much more traffic may pass before the lull is over twice as long as a gap between bursts."""
        passed = self.lull.shortfall.traffic if self.lull else 0
        return 2 * self.usual_gap - passed

    def traffic(self, season: Traffic, windowing: Windowing) -> Traffic:
        """Return the season's traffic, less the lulls that have been learnt."""
        if len(self.past) < 2 or windowing.by_count:
            return season
        return LearntTraffic(season, windowing, self.past)

    def take(self, stretch: Stretch, season: Traffic, windowing: Windowing) -> None:
        """Take in the next windows, which begin, prolong or end a lull, or else teach the usual rate."""
        busy = season.within(stretch.first, stretch.last)
        usual = self.rate * busy * stretch.scale
        is_low = not stretch.records or (self.is_known and stretch.records <= _LOW * usual)
        if self.lull is None and not is_low:
            self._learn(stretch.records, busy)
            return

        lull = self.lull = self.lull or Lull(stretch.first, stretch.last)
        lull.back = max(lull.back + stretch.records * math.log(10) - 0.9 * usual, 0)
        is_back = bool(stretch.records) and (lull.back >= _BACK or stretch.is_explained or not self.is_known)
        traffic = self.traffic(season, windowing).within(stretch.first, stretch.last)
        expected = self.rate * traffic * stretch.scale
        allowed = THIN * (lull.shortfall.expected + expected) + _STRAY_RECORDS
        is_short = lull.is_silence or not stretch.records or lull.shortfall.records + stretch.records <= allowed
        if is_back or not (is_short or is_low):
            self._clear(lull, stretch.records, busy)
            self._end(lull, windowing)
            return

        lull.last = stretch.last
        lull.usual += usual
        if usual:
            lull.floor = min(lull.floor, stretch.records / usual)
            lull.level = stretch.records / busy
        if is_short:
            if lull.shortfall.since is None and traffic:
                lull.shortfall.since = stretch.first
            lull.shortfall.traffic += traffic
            lull.shortfall.expected += expected
            lull.shortfall.records += stretch.records
        elif stretch.records > THIN * usual:
            self._clear(lull, stretch.records, busy)
        else:  # It is as quiet as on earlier days.
            lull.shortfall = Shortfall()

    def is_silent(self) -> bool:
        """Say whether the lull that is under way is silence."""
        if self.lull is None or not self.is_known or self.patience >= 0:
            return False
        short = self.lull.shortfall
        if short.records > THIN * short.expected or short.chance > math.exp(-SILENT_RECORDS):
            return False
        if not short.records:
            return True
        spread = self._spread()
        depth = math.log(short.expected / short.records) - spread**2 / 2  # A typical window has less than the mean.
        return depth * math.sqrt(max(short.traffic, 1)) >= _SPREADS * spread

    def accept(self) -> None:
        """Take the latest volume for the usual one. If that is none, learn it anew once records come."""
        lull = self.lull
        self.levels = []
        if lull and lull.level:
            self.rate = lull.level
            self.levels = [lull.level] * REGULAR_WINDOWS
            self.lull = None

    def _spread(self) -> float:
        """Return the standard deviation of the levels' logarithms, from their steps, which a smooth cycle spares."""
        steps = np.diff(np.log(self.levels[1:]))  # The first window may be partly filled.
        return float(np.abs(steps).mean()) * math.sqrt(math.pi) / 2

    def _clear(self, lull: Lull, records: float, busy: float) -> None:
        """Learn from a window that clears a shortfall, and from the shortfall too unless it was silence."""
        short = lull.shortfall
        lull.shortfall = Shortfall()
        if lull.is_silence:
            self._learn(records, busy)
            return
        is_gap = short.chance < _BURST_CHANCE
        if short.records and is_gap:
            self._learn(short.records, short.traffic)
            self._learn(records, busy)
        else:
            self._learn(short.records + records, short.traffic + busy)
        if is_gap:
            self.usual_gap = max(self.usual_gap, short.traffic)

    def _learn(self, records: float, traffic: float) -> None:
        self.usual_gap = max(self.usual_gap - _GAP_FADING * traffic, 0)
        was_known = self.is_known
        if traffic >= LEAST_TRAFFIC:
            self.levels = [*self.levels, records / traffic][-_KEPT_LEVELS:]
        if not was_known:  # The first window may be partly filled, or hold a backlog.
            self.rate = statistics.median_high(self.levels or [records / LEAST_TRAFFIC])
        elif traffic:
            level = min(records / traffic, _MOST_GROWTH * self.rate + SILENT_RECORDS / traffic)
            self.rate += (1 - RATE_MEMORY**traffic) * (level - self.rate)

    def _end(self, lull: Lull, windowing: Windowing) -> None:
        """Remember a lull. Alarms that follow each other closely show that the stream comes in bursts."""
        self.lull = None
        if lull.usual < SILENT_RECORDS:
            return
        end = windowing.end(lull.last)
        kept = [past for past in self.past if end - past.end < LULL_MEMORY]
        if len(kept) >= _KEPT_LULLS:
            kept.remove(min(kept[:-_BURST_LULLS], key=lambda past: past.length))
        self.past = [*kept, PastLull(lull.first * windowing.size, end, lull.floor)]

        lengths = [past.length for past in self.past[-_BURST_LULLS:] if past.floor <= THIN]
        if lull.is_silence and len(lengths) == _BURST_LULLS:
            span = end - self.past[-_BURST_LULLS].start
            if span < DAY and _BURST_LULLS * min(lengths) >= _BURST_SHARE * span:
                self.usual_gap = max(self.usual_gap, statistics.median(lengths) / windowing.size)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        volume = cls(**stored)
        volume.past = [PastLull(*past) for past in stored["past"]]
        if lull := stored["lull"]:
            volume.lull = Lull(**lull)
            volume.lull.shortfall = Shortfall(**lull["shortfall"])
        return volume
