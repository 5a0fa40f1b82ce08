"""Normal variation from window to window, learnt from calibration records with times.

Real streams have runs, so even a good window differs from the whole by more than chance. A test then has to find a
larger effect than the good windows showed.
"""

import math
from collections.abc import Iterable

import numpy as np
from scipy import special

from tu_transforms.detectors.features import Arrays, groups
from tu_transforms.drift.baseline import Expected, Strata
from tu_transforms.drift.summary import MIN_RECORDS
from tu_transforms.drift.window_tests import FINDINGS, TESTS, Outcome
from tu_transforms.timestamps import DAY

MIN_WINDOWS = 8
MAX_WINDOWS = 100
RECORDS_PER_WINDOW = 500

_MIN_SPREAD = 0.01
_RANGE, _DISTRIBUTION = FINDINGS.index("range"), FINDINGS.index("distribution")


def usable_windows(records: Arrays) -> list[np.ndarray]:
    """Return the rows of each window that is large enough to judge."""
    return [rows for _, rows in groups(records["window"]) if len(rows) >= MIN_RECORDS] if records else []


class History:
    """The effects that each test finds in past windows."""

    def __init__(self, records: Arrays, windows: list[np.ndarray], strata: Strata, tests: Iterable[str]) -> None:
        summary = strata.summariser.sums(records, windows)
        expected = Expected(summary, [strata.baseline(summary[row]) for row in range(len(windows))])
        # A past window is one of so many parts of its baseline, and so looks closer to it than a new one would.
        parts = np.full(len(windows), len(windows))
        for row, baseline in enumerate(expected.baselines):
            if baseline is not strata.whole:
                parts[row] = max(len(np.unique(baseline.values("time") // DAY)), 2)
        self._effects = {name: (TESTS[name](summary, expected).effect.T * parts / (parts - 1)).T for name in tests}
        self._moments = {
            name: (past.mean(axis=0), np.maximum(past.std(axis=0, ddof=1), _MIN_SPREAD) * math.sqrt(1 + 1 / len(past)))
            for name, past in self._effects.items()
        }
        if "columns" in self._moments:
            # A column that wanders inside its range will now and then leave it, even if it never did in these windows.
            spread = self._moments["columns"][1]
            spread[:, _RANGE] = np.maximum(spread[:, _RANGE], spread[:, _DISTRIBUTION])

    def discount(self, name: str, outcome: Outcome) -> Outcome:
        """Raise a p-value to the chance of so large an effect in one more such window, by Student's prediction."""
        past, (mean, spread) = self._effects[name], self._moments[name]
        chance = special.stdtr(len(past) - 1, (mean - outcome.effect) / spread)
        seen = (past >= outcome.effect).mean(axis=0)
        return outcome._replace(p_value=np.maximum(outcome.p_value, np.maximum(chance, seen)))
