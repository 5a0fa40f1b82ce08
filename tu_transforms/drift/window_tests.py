"""Two-sample tests of a window's summary against the calibration records. docs/method.md derives them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.shares import cohens_h, signed_roots
from tu_transforms.drift.summary import Summary

_MIN_VARIANCE = 1e-3  # Of whitened vectors, which have about 1 unless the records are all alike.


class Outcome(NamedTuple):
    """A test's p-value, and the size of the difference in standard deviations of one record. Columns have arrays."""

    p_value: Any
    effect: Any


def mean_diagram(summary: Summary, baseline: Baseline) -> Outcome:
    """Hotelling's test of the window's mean vector, with Welch's degrees of freedom over the classes."""
    shares, pooled, count = summary.shares, baseline.pooled, summary.count
    width = len(pooled)
    gap = summary.sums["vector"] / count - shares @ baseline.means("vector")
    noise = shares / count + baseline.mean_errors(shares)  # Each class's part in the variance of the gap.
    freedom = baseline.at_least_one - 1 + width  # Its scatter is topped up with `width` records of the pooled one.
    total, weights = float(noise.sum()), noise / freedom
    covariance = baseline.scatter(weights) + width * weights.sum() * pooled
    # The ridge covers directions in which few records vary, where a small window's mean is far from normal.
    covariance.flat[:: width + 1] += max(0.05, count**-0.5) * max(pooled.trace() / width, _MIN_VARIANCE) * total
    statistic = float(gap @ np.linalg.solve(covariance, gap))
    degrees = min(total**2 / float(noise @ weights), baseline.size)
    spare = degrees - width + 1
    p_value = special.fdtrc(width, spare, statistic * spare / (width * degrees)) if spare > 0 else 1
    return Outcome(float(p_value), math.sqrt(max(statistic - width, 0) * total))


def tu_distribution(summary: Summary, baseline: Baseline) -> Outcome:
    """Kolmogorov-Smirnov at the reference's TU quantiles, two-sided, since a shift can lower TU."""
    shares = summary.shares
    gap = float(np.abs(np.cumsum(summary.sums["tu_bins"] / summary.count - shares @ baseline.means("tu_bins"))).max())
    size = 1 / (1 / summary.count + 1 / baseline.effective_size(shares))
    # The effect is the move of a normal distribution that would open the same gap.
    effect = 2 * special.ndtri(0.5 + min(gap, 0.999) / 2)
    return Outcome(float(special.kolmogorov(gap * math.sqrt(size))), float(effect))


def flagged_share(summary: Summary, baseline: Baseline) -> Outcome:
    """Are more records flagged than among calibration records of the same classes?"""
    shares = summary.shares
    usual = float(shares @ baseline.means("ood")[:, 0])
    return _rise(summary.flagged, summary.count, usual, baseline.effective_size(shares))


def invalid_share(summary: Summary, baseline: Baseline) -> Outcome:
    """Are more records invalid than when the reference was built?"""
    return _rise(summary.invalid, summary.count + summary.invalid, baseline.invalid_share, baseline.size)


def class_mix(summary: Summary, baseline: Baseline) -> Outcome:
    """Has any class's share moved? Each is tested by itself, so that many rare classes need no approximation."""
    shares, usual = summary.shares, baseline.shares
    roots = signed_roots(shares, summary.count, usual, baseline.size)
    tests = len(shares) if len(shares) > 2 else 1
    p_value = min(1.0, 2 * tests * float(special.ndtr(-np.abs(roots).max())))
    return Outcome(p_value, float(np.abs(cohens_h(shares, usual)).max()))


TESTS: dict[str, Callable[[Summary, Baseline], Outcome]] = {
    "mean_diagram": mean_diagram,
    "tu": tu_distribution,
    "flagged": flagged_share,
    "class_mix": class_mix,
    "invalid": invalid_share,
}


def _rise(events: float, count: float, usual: float, size: float) -> Outcome:
    share = min(events / count, 1)
    if share <= usual:
        return Outcome(1.0, 0.0)
    return Outcome(float(special.ndtr(-signed_roots(share, count, usual, size))), float(cohens_h(share, usual)))
