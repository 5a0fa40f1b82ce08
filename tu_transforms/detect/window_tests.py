"""Two-sample tests of a window's summary against the calibration records."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from tu_transforms.detect.baseline import Baseline
from tu_transforms.detect.summary import Summary


class Outcome(NamedTuple):
    """A test's p-value, and the size of the difference in standard deviations of one record."""

    p_value: float
    effect: float


def tu_distribution(summary: Summary, baseline: Baseline) -> Outcome:
    """Kolmogorov-Smirnov at the reference's TU quantiles, two-sided, since a shift can lower TU."""
    shares = summary.sums["classes"] / summary.count
    gap = float(np.abs(np.cumsum(summary.sums["tu_bins"] / summary.count - shares @ baseline.tu_shares)).max())
    size = 1 / (1 / summary.count + 1 / baseline.effective_size(shares))
    # The effect is the move of a normal distribution that would open the same gap.
    return Outcome(
        float(special.kolmogorov(gap * math.sqrt(size))), 2 * float(special.ndtri(0.5 + min(gap, 0.999) / 2))
    )
