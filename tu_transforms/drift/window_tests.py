"""Two-sample tests of summaries against the calibration records. docs/method.md derives them.

A test takes a summary with a row for each segment, and gives arrays with an entry for each.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tu_transforms.drift.baseline import Baseline, Expected
from tu_transforms.drift.cells import ABOVE, BELOW, CELLS, INSIDE, MISSING, UNSEEN, Column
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
_STARTS = np.cumsum(_SIZES) - _SIZES
_RISES_ONLY = slice(_STARTS[1], _STARTS[3])
_IS_ONE_KIND = (_MEMBERS.sum(axis=0) == 1) | (np.arange(_SIZES.sum()) < _STARTS[3])
"""Whether a set is one cell, or lies on one side of the range."""
_ENOUGH = np.repeat([100, 100, 100, 10], _SIZES)
"""One hour of one segment knows little about a rare class that is suddenly common. With fewer records of the
window's classes than this, a gross move is held against those of all hours and segments."""
_GROSS_EFFECTS = np.repeat([0.5, 0.5, 0.5, 1], _SIZES)
_MIN_VARIANCE = 1e-3  # Of whitened vectors, which have about 1 unless the records are all alike.

_RARE = 0.1
_SURGE = 3
_REMNANT = 0.1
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
        return [Outcome(*row) for row in zip(*np.broadcast_arrays(*self), strict=True)]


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
    return rise(summary.invalid, summary.count + summary.invalid, expected.baselines[0].invalid_share, expected.sizes)


def class_mix(summary: Summary, expected: Expected) -> Outcome:
    """Has any class's share moved? Each is tested by itself, so that many rare classes need no approximation."""
    usual = np.stack([baseline.shares for baseline in expected.baselines])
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
    found = _in_sets(summary.sums["cells"] / summary.count[:, None])
    overall = _in_sets(expected.usual("cells"))
    by_any_class = _in_sets(widest.by_class("cells"))
    own_sizes = expected.effective_sizes[:, None, None]
    is_borrowed = (own_sizes < _ENOUGH) & (np.abs(cohens_h(found, by_any_class)) >= _GROSS_EFFECTS)
    by_class = np.where(is_borrowed, by_any_class, _in_sets(expected.by_class("cells")))
    sizes = np.where(is_borrowed, widest.effective_sizes[:, None, None], own_sizes)

    one = cohens_h(found, overall)
    other = cohens_h(found, by_class)
    effects = np.minimum(np.abs(one), np.abs(other)) * (one * other > 0)
    effects[..., _RISES_ONLY] *= one[..., _RISES_ONLY] > 0
    watched = expected.baselines[0].strata.summariser.columns
    effects[:, [index for index, column in enumerate(watched) if column.is_ignored]] = 0
    is_rare_move = _category_sets(watched) & are_manifold(found, overall) & are_manifold(found, by_class)

    def largest(candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the largest of some effects in each finding, and the normal score of its set."""
        parts = np.split(candidates, _STARTS[1:], axis=2)
        best = np.stack([part.argmax(axis=2) for part in parts], axis=2) + _STARTS
        share, usual, usual_by_class, size, effect = (
            np.take_along_axis(values, best, axis=2) for values in (found, overall, by_class, sizes, candidates)
        )
        count = summary.count[:, None, None]
        scores = np.minimum(
            np.abs(signed_roots(share, count, usual, expected.sizes[:, None, None])),
            np.abs(signed_roots(share, count, usual_by_class, size)),
        )
        return effect, scores * (effect > 0)

    effect, score = largest(effects)
    _, rare_score = largest(effects * is_rare_move)
    p_value = np.minimum(2 * len(FINDINGS) * _SIZES * special.ndtr(-np.maximum(score, rare_score)), 1)
    return Outcome(p_value, effect, _speaks_for_rare(score, rare_score))


def _category_sets(watched: Sequence[Column]) -> np.ndarray:
    """Say of each set of each column whether it stands for one kind of value."""
    if not watched:
        return np.zeros(len(_IS_ONE_KIND), bool)
    quantities = ~np.stack([column.category_cells for column in watched])
    return _IS_ONE_KIND & (quantities @ _MEMBERS == 0)


def are_manifold(shares: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Say whether each share is a rare one that has grown several times, or has all but disappeared."""
    has_surged = (shares >= _SURGE * usual) & (shares > 0)
    return (usual <= _RARE) & (has_surged | (shares < _REMNANT * usual))


def _speaks_for_rare(score: np.ndarray, rare_score: np.ndarray) -> np.ndarray:
    """A rare share may move by chance beside a sure move of another, and must not borrow that one's p-value."""
    is_as_sure = rare_score >= 0.999 * score  # A share and its complement have one score, but for rounding.
    return (rare_score > 0) & (is_as_sure | (rare_score >= _SURE_SCORE))


def _in_sets(shares: np.ndarray) -> np.ndarray:
    return np.clip(shares.reshape(len(shares), -1, CELLS) @ _MEMBERS, 0, 1)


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


def signed_roots(shares: ArrayLike, count: Any, usual: ArrayLike, size: Any) -> np.ndarray:
    """Return the likelihood-ratio test of two shares as a normal score, after a correction for continuity."""
    pooled = (np.multiply(shares, count) + np.multiply(usual, size)) / (count + size)
    excess = (shares - pooled) * count
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    deviance = 0
    for records, share in ((count, pooled + excess / count), (size, pooled - excess / size)):
        share = np.clip(share, 0, 1)
        deviance += 2 * records * (special.rel_entr(share, pooled) + special.rel_entr(1 - share, 1 - pooled))
    return np.sign(excess) * np.sqrt(np.maximum(np.nan_to_num(deviance), 0))


def cohens_h(share: ArrayLike, usual: ArrayLike) -> np.ndarray:
    """Return the difference of two shares on the scale where one record's standard deviation is 1 throughout."""
    return 2 * (np.arcsin(np.sqrt(np.minimum(share, 1))) - np.arcsin(np.sqrt(np.minimum(usual, 1))))
