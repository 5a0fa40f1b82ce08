"""The detectors that join the surprises of several measures: the default one, and the adversarial one."""

import math
from collections.abc import Mapping

import numpy as np

from tu_transforms.detectors.features import Arrays

ROUNDING = 1e-6
"""The share by which a model's results move with the size of the batch."""

MEASURES = ("scaled", "whitened", "neighbour", "doubt", "inner")
_VERSION_1_WEIGHTS = np.array([1.2, 0.75, 2.0, 0.5, 0])
"""A reference of version 1 has no recipe. Its score is the root sum of squares with these weights."""

_JITTER = 1e-3
_TAIL_SHARE = 0.02
_TAIL_RECORDS = 10
_KNOTS = 33
_FAR = 1e100  # A last knot at this level makes the tail one more straight piece.

NOISE = _JITTER * math.hypot(*_VERSION_1_WEIGHTS)
"""How far rounding alone can move a root sum of squares of a few surprises."""
_LARGE_WIDTH = 200
_RARE_SHARE = 0.1
_OWN_RECORDS = 20
_PRIOR_RECORDS = 2

_COUNTS = ("edge_points", "edge_components")
_COUNT_NOISE = 1e-3  # With this, one point more or less moves a surprise by at most 1, even if clean counts never vary.
_SVM_NOISE = 1e-5


class Surprise:
    """Minus the log of the share of calibration values above a value, as a continuous function.

    It is interpolated between quantiles, and past the 98th percentile it follows an exponential tail, so that very
    strange records still differ. It is nowhere so steep that `noise` moves it by more than `_JITTER`, even at a tie.
    """

    def __init__(self, values: np.ndarray, noise: float) -> None:
        values = values.astype(np.float64)
        tail = min(max(_TAIL_SHARE, _TAIL_RECORDS / len(values)), 0.5)
        self._levels = np.linspace(0, -np.log(tail), _KNOTS)
        quantiles = np.quantile(values, 1 - np.exp(-self._levels))
        flattest = (noise + ROUNDING * np.abs(quantiles)) / _JITTER
        least = np.cumsum(flattest) * self._levels[1]
        self._knots = np.maximum.accumulate(quantiles - least) + least
        excess = np.maximum(values - quantiles[-1], 0).mean() / tail
        scale = max(float(excess), float(flattest[-1]))
        self._knots = np.append(self._knots, self._knots[-1] + _FAR * scale)
        self._levels = np.append(self._levels, self._levels[-1] + _FAR)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self._knots, self._levels)


def recipe(classes: int, inner_width: int) -> np.ndarray:
    """Return the weight of each of MEASURES, and below it the surprise from which that measure counts.

    The measures of diagrams find foreign inputs, and then by a wide margin. Below that they would only add noise.
    With two classes or one quantity, the last layers keep little more than one number, so a large network's inner
    layers lead.
    """
    inner = 10 if classes <= 2 and inner_width >= _LARGE_WIDTH else min(inner_width, 1)
    return np.array([[1, 1, 2, 1 if classes > 1 else 0, inner], [3, 3, 0, 0, 0]], np.float64)


class Combined:
    """Joins the measures, each on the scale of its own calibration values, by a reference's `recipe`."""

    def __init__(self, calibration: Arrays, noise: Mapping[str, float], recipe: np.ndarray | None) -> None:
        weights, starts = (_VERSION_1_WEIGHTS, np.zeros(len(MEASURES))) if recipe is None else recipe
        used = np.flatnonzero(weights)
        self._parts = {MEASURES[k]: Surprise(calibration[MEASURES[k]], noise[MEASURES[k]]) for k in used}
        self._weights = weights[used]
        self._starts = starts[used, None]
        self._is_squared = recipe is None
        self.noise = NOISE if recipe is None else _JITTER * float(weights.sum())

    def __call__(self, measures: Arrays) -> np.ndarray:
        surprises = np.array([surprise(measures[name]) for name, surprise in self._parts.items()])
        parts = self._weights[:, None] * np.maximum(surprises - self._starts, 0)
        return np.sqrt((parts * parts).sum(axis=0)) if self._is_squared else parts.sum(axis=0)


class RareClasses:
    """Moves the scores of rare classes to the location and scale that the other classes have in calibration.

    A class is rare if it has under a tenth of the training records that a typical record's class has. The model is
    less sure of it and its sample is thin, so its clean records score high. Those with few calibration records share
    one correction. No correction raises a location or widens a scale, and other classes are left as they are.
    """

    def __init__(self, fit_counts: np.ndarray, classes: np.ndarray, scores: np.ndarray) -> None:
        self._factors = np.ones(len(fit_counts))
        self._offsets = np.zeros(len(fit_counts))
        rare = fit_counts < _RARE_SHARE * np.average(fit_counts, weights=fit_counts)
        common = scores[~rare[classes]]
        own = rare & (np.bincount(classes, minlength=len(rare)) >= _OWN_RECORDS)
        for members in [rare & ~own, *(np.arange(len(rare)) == label for label in np.flatnonzero(own))]:
            found = scores[members[classes]]
            if len(found) and len(common):
                self._factors[members], self._offsets[members] = _correction(found, common)

    def __call__(self, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return scores * self._factors[classes] + self._offsets[classes]


def _correction(found: np.ndarray, common: np.ndarray) -> tuple[float, float]:
    """Return the factor and the offset. The variance is that of a new record about a mean of so few."""
    count = len(found)
    usual = max(float(common.var()), 1.0)
    variance = (count * found.var() + _PRIOR_RECORDS * usual) / (count - 1 + _PRIOR_RECORDS) * (1 + 1 / count)
    factor = min(float(np.sqrt(usual / variance)), 1.0)
    return factor, float(common.mean() - factor * max(found.mean(), common.mean()))


class Adversarial:
    """Joins the measures, each on the scale of its own calibration values. A count may be too high or too low."""

    def __init__(self, calibration: Arrays) -> None:
        self._svm = Surprise(calibration["edge_svm"], _SVM_NOISE)
        self._high = {name: Surprise(calibration[name], _COUNT_NOISE) for name in _COUNTS}
        self._low = {name: Surprise(-calibration[name], _COUNT_NOISE) for name in _COUNTS}

    def __call__(self, measures: Arrays) -> np.ndarray:
        counts = [np.maximum(self._high[name](measures[name]), self._low[name](-measures[name])) for name in _COUNTS]
        return np.linalg.norm([*counts, self._svm(measures["edge_svm"])], axis=0)
