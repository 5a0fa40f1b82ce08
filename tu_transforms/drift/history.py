"""Normal variation from window to window, learnt from calibration records with times.

Real streams have seasons and runs, so even a good window differs from the whole by more than chance. A test then has
to find a larger effect than the good windows showed.
"""

import math

import numpy as np
from scipy import special

from tu_transforms.detectors.features import Arrays, groups
from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.summary import MIN_RECORDS
from tu_transforms.drift.window_tests import TESTS, Outcome

MIN_WINDOWS = 8
MAX_WINDOWS = 100
RECORDS_PER_WINDOW = 500

_MIN_SPREAD = 0.01


def usable_windows(records: Arrays) -> list[np.ndarray]:
    """Return the rows of each window that is large enough to judge."""
    return [rows for _, rows in groups(records["window"]) if len(rows) >= MIN_RECORDS] if records else []


class History:
    """The effects that each test finds in past windows."""

    def __init__(self, records: Arrays, windows: list[np.ndarray], baseline: Baseline, summariser: Summariser) -> None:
        summaries = [summariser.sums(records, rows) for rows in windows]
        # A past window is part of the baseline, and so looks closer to it than a new one would.
        outside = len(windows) / (len(windows) - 1)
        self._effects = {
            name: outside * np.array([test(summary, baseline).effect for summary in summaries])
            for name, test in TESTS.items()
        }

    def discount(self, name: str, outcome: Outcome) -> Outcome:
        """Raise a p-value to the chance of so large an effect in one more such window, by Student's prediction."""
        past = self._effects[name]
        spread = max(float(past.std(ddof=1)), _MIN_SPREAD) * math.sqrt(1 + 1 / len(past))
        chance = float(special.stdtr(len(past) - 1, (past.mean() - outcome.effect) / spread))
        seen = int((past >= outcome.effect).sum())
        return Outcome(max(outcome.p_value, chance, seen / len(past)), outcome.effect)
