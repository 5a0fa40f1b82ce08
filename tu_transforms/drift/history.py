"""What the reference's own records say about time: their seasons, and how much one window differs from the next.

Real streams have runs, so even a good window differs from the whole by more than chance. A test then has to find a
larger effect than the good windows showed.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tu_transforms.detectors.features import Arrays, groups
from tu_transforms.drift.baseline import Expected, Strata
from tu_transforms.drift.seasons import NO_SLOT, Season
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.summary import Summary
from tu_transforms.drift.window_tests import FINDINGS, TESTS, Outcome
from tu_transforms.drift.windowing import Windowing
from tu_transforms.timestamps import DAY, HOUR, NO_TIME

MIN_WINDOWS = 5
_MOST_WINDOWS = 100
_LEAST_RECORDS = 30
_MIN_SPREAD = 0.01
_SURE = 1e-3
_LEAST_EFFECT = 0.25
_CLOSED_RECORDS = 20  # An hour with a fifth of the average is quiet, if the average is at least so many records.
_RANGE, _DISTRIBUTION = FINDINGS.index("range"), FINDINGS.index("distribution")


class Stretch(NamedTuple):
    """The rows of one window or, where windows hold too few, of so many `windows` in a row."""

    rows: np.ndarray
    windows: int


def stretches(times: np.ndarray, windowing: Windowing) -> list[Stretch]:
    """Cut records into windows, in order of time. Those without a time are left out."""
    order = np.argsort(times, kind="stable")[np.count_nonzero(times == NO_TIME) :]
    indices = (np.arange(len(order)) if windowing.by_count else times[order]) // windowing.size
    ends = np.append(np.flatnonzero(np.diff(indices)) + 1, len(order))
    found = []
    start = first = 0
    while (last := int(np.searchsorted(ends, start + _LEAST_RECORDS))) < len(ends):
        found.append(Stretch(order[start : ends[last]], last - first + 1))
        start = ends[last]
        first = last + 1
    return found


class Replayed:
    """Parts of the calibration records, each tested as if it were a window."""

    def __init__(self, strata: Strata, parts: Sequence[np.ndarray], tests: Iterable[str]) -> None:
        parts = [parts[place] for place in np.unique(np.linspace(0, len(parts) - 1, _MOST_WINDOWS).astype(int))]
        self.parts = parts
        self.summary: Summary = strata.summariser.sums(strata.records, parts)
        self.expected = Expected(self.summary, [strata.baseline(self.summary[row]) for row in range(len(parts))])
        self.outcomes = {name: TESTS[name](self.summary, self.expected) for name in tests if name != "invalid"}

    def differ(self) -> bool:
        """Say whether more of them stand out than chance can explain."""
        stands_out = np.zeros(len(self.parts), bool)
        for outcome in self.outcomes.values():
            p_values = outcome.p_value.reshape(len(self.parts), -1)
            is_large = outcome.matters(_LEAST_EFFECT).reshape(p_values.shape)
            stands_out |= ((p_values <= _SURE / len(self.outcomes) / p_values.shape[1]) & is_large).any(axis=1)
        return bool(stands_out.any() and special.bdtrc(stands_out.sum() - 1, len(stands_out), _SURE) < _SURE)


class History:
    """The effects that each test finds in past windows."""

    def __init__(self, past: Replayed) -> None:
        # A past window is one of so many parts of its baseline, and so looks closer to it than a new one would.
        parts = np.full(len(past.parts), len(past.parts))
        for row, baseline in enumerate(past.expected.baselines):
            if baseline is not baseline.strata.whole:
                parts[row] = max(len(np.unique(baseline.values("time") // DAY)), 2)
        self._effects = {name: (found.effect.T * parts / (parts - 1)).T for name, found in past.outcomes.items()}
        self._spreads = {}
        for name, effects in self._effects.items():
            spread = np.maximum(effects.std(axis=0, ddof=1), _MIN_SPREAD) * math.sqrt(1 + 1 / len(effects))
            if name == "columns":  # One that wanders inside its range will now and then leave it.
                spread[:, _RANGE] = np.maximum(spread[:, _RANGE], spread[:, _DISTRIBUTION])
            self._spreads[name] = spread

    def discount(self, name: str, outcome: Outcome) -> Outcome:
        """Raise a p-value to the chance of so large an effect in one more such window, by Student's prediction."""
        if name not in self._effects:
            return outcome
        past = self._effects[name]
        chance = special.stdtr(len(past) - 1, (past.mean(axis=0) - outcome.effect) / self._spreads[name])
        seen = (past >= outcome.effect).mean(axis=0)
        return outcome._replace(p_value=np.maximum(outcome.p_value, np.maximum(chance, seen)))


def season_of(records: Arrays, summariser: Summariser, tests: Sequence[str], zone: str) -> Season | None:
    """Return the season that calibration records show: none, the day, or the week."""
    timed = records["time"][records["time"] != NO_TIME] if "time" in records else np.zeros(0)
    if 2 * len(timed) <= len(records["predicted_class"]):
        return None
    span = np.diff(np.quantile(timed, [0.01, 0.99]))[0]
    season = None
    for finer, shortest in ((Season("day", zone), 1.8 * DAY), (Season("week", zone), 6.5 * DAY)):
        known = records | {"slot": season.slots(records["time"])} if season else records
        if span > shortest and _slots_differ(Strata(known, summariser, 0), finer, timed, tests):
            season = finer
    return season


def _slots_differ(known: Strata, finer: Season, timed: np.ndarray, tests: Sequence[str]) -> bool:
    """Say whether the slots of a finer season differ beyond a known one, in their records or in how many they have."""
    slots = finer.slots(known.records["time"])
    hours = np.arange(timed.min() // HOUR, min(timed.max(), timed.min() + 400 * DAY) // HOUR + 1) * HOUR
    seen, covered = (np.bincount(found, minlength=NO_SLOT + 1)[:NO_SLOT] for found in (slots, finer.slots(hours)))
    parts = [rows for slot, rows in groups(slots) if slot != NO_SLOT]
    if finer.length == "week":
        parts = [rows for slot, rows in groups(slots) if 24 <= slot < NO_SLOT] + [np.flatnonzero(slots // 24 == 1)]
        seen, covered = (counts.reshape(2, -1).sum(axis=1) for counts in (seen, covered))
    expected = covered * seen.sum() / covered.sum()
    if ((expected >= _CLOSED_RECORDS) & (5 * seen < expected)).any():
        return True
    parts = [rows for rows in parts if len(rows) >= _LEAST_RECORDS]
    return bool(parts) and Replayed(known, parts, tests).differ()
