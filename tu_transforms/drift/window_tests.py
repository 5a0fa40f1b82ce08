"""Two-sample tests of summaries against the calibration records. docs/method.md derives them.

A test takes a summary with a row for each segment, and gives arrays with an entry for each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tu_transforms.drift.baseline import Baseline, Expected
from tu_transforms.drift.cells import ABOVE, BELOW, CELLS, INSIDE, MISSING, UNSEEN
from tu_transforms.drift.shares import angles, are_manifold, cohens_h, fill_findings, signed_roots
from tu_transforms.drift.summary import Summary

FINDINGS = ("missing", "unseen", "range", "distribution")
_SETS = (
    [[MISSING]],
    [[UNSEEN]],
    [BELOW, ABOVE, BELOW[:1], ABOVE[-1:]],
    [
        *([cell] for cell in INSIDE),
        *(range(BELOW.start, cut) for cut in INSIDE[1:]),
        *(range(cut, CELLS) for cut in INSIDE[1:]),
        INSIDE[5:-5],
    ],
)
"""For each finding, the sets of a column's cells whose shares are compared."""
_MEMBERS = np.array([np.isin(np.arange(CELLS), cells) for sets in _SETS for cells in sets], np.float64).T
_SIZES = np.array([len(sets) for sets in _SETS])
_BORDERS = np.append(0, np.cumsum(_SIZES))
_IS_ONE_KIND = (_MEMBERS.sum(axis=0) == 1) | (np.arange(_SIZES.sum()) < _BORDERS[3])
"""Whether a set is one cell, or lies on one side of the range."""
_MIN_VARIANCE = 1e-3  # Of whitened vectors, which have about 1 unless the records are all alike.

_MIX_ERRORS = 3
_SURE_SCORE = 5.5  # A normal score that counts by itself, among all the sets of some tens of columns.


class Outcome(NamedTuple):
    """A test's p-value, and the size of the difference in standard deviations of one record."""

    p_value: Any
    effect: Any
    is_manifold: Any = False
    """Whether the p-value speaks for a rare share that has grown several times, or has all but disappeared."""

    def matters(self, min_effect: float) -> Any:
        """Say whether the difference is large enough to count, if its p-value does."""
        return (self.effect >= min_effect) | self.is_manifold

    def is_only_manifold(self, min_effect: float) -> Any:
        """Say whether nothing but a rare share makes it count."""
        return (self.effect < min_effect) & self.is_manifold

    def rows(self) -> list["Outcome"]:
        """Return the outcome of each row of the summary."""
        is_manifold = np.zeros(self.effect.shape, bool) | self.is_manifold
        parts = (values.tolist() if values.ndim == 1 else values for values in (self.p_value, self.effect, is_manifold))
        return list(map(Outcome, *parts))


def mean_diagram(summary: Summary, expected: Expected) -> Outcome:
    """Hotelling's test of the window's mean vector, with Welch's degrees of freedom over the classes."""
    gaps = summary.sums["vector"] / summary.count[:, None] - expected.by_class("vector")
    width = gaps.shape[1]
    noises = map(_noise, summary.shares, summary.count, expected.baselines)
    covariances, variances, degrees = map(np.array, zip(*noises, strict=True))
    statistic = (gaps * np.linalg.solve(covariances, gaps[..., None])[..., 0]).sum(axis=1)
    spare = degrees - width + 1
    p_value = np.where(spare > 0, special.fdtrc(width, spare, statistic * spare / (width * degrees)), 1)
    return Outcome(p_value, np.sqrt(np.maximum(statistic - width, 0) * variances))


def _noise(shares: np.ndarray, count: float, baseline: Baseline) -> tuple[np.ndarray, float, float]:
    """Return the covariance of a clean window's gap, its size where one record has 1, and its degrees of freedom."""
    pooled = baseline.pooled
    width = len(pooled)
    by_class = shares / count + baseline.mean_errors(shares)
    total = by_class.sum()
    # Each class's scatter is topped up with `width` records of the pooled one.
    weights = by_class / (baseline.at_least_one - 1 + width)
    covariance = baseline.scatter(weights) + width * weights.sum() * pooled
    # The ridge covers directions in which few records vary, where a small window's mean is far from normal.
    covariance.flat[:: width + 1] += max(0.05, count**-0.5) * max(pooled.trace() / width, _MIN_VARIANCE) * total
    return covariance, total, min(total**2 / (by_class @ weights), baseline.size)


def tu_distribution(summary: Summary, expected: Expected) -> Outcome:
    """Kolmogorov-Smirnov at the reference's quantiles of TU or of distances, two-sided, as a shift can lower them."""
    differences = summary.sums["tu_bins"] / summary.count[:, None] - expected.by_class("tu_bins")
    gap = np.abs(differences.cumsum(axis=1)).max(axis=1)
    size = 1 / (1 / summary.count + 1 / expected.effective_sizes)
    # The effect is the move of a normal distribution that would open the same gap.
    return Outcome(special.kolmogorov(gap * np.sqrt(size)), 2 * special.ndtri(0.5 + np.minimum(gap, 0.999) / 2))


def flagged_share(summary: Summary, expected: Expected) -> Outcome:
    """Are more records flagged than among calibration records of the same classes?"""
    return rise(summary.flagged, summary.count, expected.by_class("ood")[:, 0], expected.effective_sizes)


def invalid_share(summary: Summary, expected: Expected) -> Outcome:
    """Are more records invalid than when the reference was built?"""
    return rise(summary.invalid, summary.records, expected.baselines[0].invalid_share, expected.sizes)


def class_mix(summary: Summary, expected: Expected) -> Outcome:
    """Has any class's share moved? Each is tested by itself, so that many rare classes need no approximation."""
    usual = np.array([baseline.shares for baseline in expected.baselines])
    scores = np.abs(signed_roots(summary.shares, summary.count[:, None], usual, expected.sizes[:, None]))
    score = scores.max(axis=1)
    rare_score = (scores * are_manifold(summary.shares, usual)).max(axis=1)
    classes = usual.shape[1]
    tests = classes if classes > 2 else 1
    p_value = np.minimum(2 * tests * special.ndtr(-score), 1)
    effect = np.abs(cohens_h(summary.shares, usual)).max(axis=1)
    return Outcome(p_value, effect, _speaks_for_rare(score, rare_score))


def columns(summary: Summary, expected: Expected) -> Outcome:
    """Return arrays (rows, columns, findings): the largest move in the share of a set of cells, and its p-value.

    A share has to differ from two expectations: that of all calibration records, and that of the window's own mix of
    classes. By the first alone a change in class shares would move every column. By the second alone a broken
    column, which changes the predictions, would move the innocent ones. The p-values allow for all sets and findings.
    """
    widest = expected.widest()
    usual = expected.usual("cells"), expected.by_class("cells"), widest.by_class("cells")
    cells = np.array([summary.cell_shares, *usual])
    shares = _in_sets(cells)
    for row in np.flatnonzero(summary.unscored).tolist():
        margin = _mix_error(summary[row], expected.baselines[row])
        shares[2:, row] = shares[0, row].clip(shares[2:, row] - margin, shares[2:, row] + margin)
    sizes = np.array([summary.watched, expected.sizes, expected.effective_sizes, widest.effective_sizes])

    summariser = expected.baselines[0].strata.summariser
    found = np.empty((3, *shares.shape[1:3], len(FINDINGS)))
    is_kind = _IS_ONE_KIND & (summariser.quantity_cells @ _MEMBERS == 0)
    fill_findings(shares, angles(shares), sizes, _BORDERS, is_kind, found)
    found[:, :, summariser.ignored] = 0
    effect, score, rare_score = found
    p_value = np.minimum(2 * len(FINDINGS) * _SIZES * special.ndtr(-np.maximum(score, rare_score)), 1)
    return Outcome(p_value, effect, _speaks_for_rare(score, rare_score))


def _mix_error(summary: Summary, baseline: Baseline) -> np.ndarray:
    """Return how far chance may move the sets' expected shares, since only the scored records show their classes."""
    by_class = _in_sets(baseline.means("cells"))
    shares = (summary.shares + baseline.shares) / 2
    variances = np.tensordot(shares, (by_class - np.tensordot(shares, by_class, 1)) ** 2, 1)
    return _MIX_ERRORS * np.sqrt(variances * max(1 / summary.count - 1 / summary.watched, 0))


def _in_sets(cells: np.ndarray) -> np.ndarray:
    """Turn the last axis, of all columns' cells, into one for the columns and one for their sets."""
    return (cells.reshape(-1, CELLS) @ _MEMBERS).clip(0, 1).reshape(*cells.shape[:-1], -1, len(_IS_ONE_KIND))


def _speaks_for_rare(score: np.ndarray, rare_score: np.ndarray) -> np.ndarray:
    """A rare share may move by chance beside a sure move of another, and must not borrow that one's p-value."""
    is_as_sure = rare_score >= 0.999 * score  # A share and its complement have one score, but for rounding.
    return (rare_score > 0) & (is_as_sure | (rare_score >= _SURE_SCORE))


TESTS: dict[str, Callable[[Summary, Expected], Outcome]] = {
    "mean_diagram": mean_diagram,
    "tu": tu_distribution,
    "distance": tu_distribution,
    "flagged": flagged_share,
    "class_mix": class_mix,
    "invalid": invalid_share,
    "columns": columns,
}


def rise(events: Any, count: Any, usual: Any, size: Any) -> Outcome:
    """Test whether a share is higher than the `usual` one among `size` records."""
    share = np.minimum(events / count, 1)
    p_value = special.ndtr(-signed_roots(share, count, usual, size))
    return Outcome(np.where(share > usual, p_value, 1), np.maximum(cohens_h(share, usual), 0))
