"""The default detector: the length of the vector of four measures' surprises."""

import math
from collections.abc import Mapping

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.detectors.measures.measures import ROUNDING

WEIGHTS = {"scaled": 1.2, "whitened": 0.75, "neighbour": 2.0, "doubt": 0.5}

_JITTER = 1e-3
_TAIL_SHARE = 0.02
_TAIL_RECORDS = 10
_KNOTS = 33
_FAR = 1e100  # A last knot at this level makes the tail one more straight piece.

NOISE = _JITTER * math.hypot(*WEIGHTS.values())
"""How far rounding alone can move the joined score."""
_RARE_SHARE = 0.1
_OWN_RECORDS = 20
_PRIOR_RECORDS = 2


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


class Combined:
    """Joins the measures, each on the scale of its own calibration values.

    Most strange records are strange in one or two measures. In a root sum of squares the others add less noise than
    they do in Fisher's plain sum.
    """

    def __init__(self, calibration: Arrays, noise: Mapping[str, float]) -> None:
        self._parts = {name: Surprise(calibration[name], noise[name]) for name in WEIGHTS}
        self._squared_weights = np.square(list(WEIGHTS.values()))[:, None]

    def __call__(self, measures: Arrays) -> np.ndarray:
        surprises = np.array([surprise(measures[name]) for name, surprise in self._parts.items()])
        return np.sqrt((self._squared_weights * surprises * surprises).sum(axis=0))


class RareClasses:
    """Moves the scores of rare classes to the location and scale that the other classes have in calibration.

    A class is rare if it has under a tenth of the training records that a typical record's class has. The model is
    less sure of it and its sample is thin, so its clean records score high. Those with few calibration records share
    one correction. No correction raises a location or widens a scale, and other classes are left as they are.
    """

    def __init__(self, fit_counts: np.ndarray, classes: np.ndarray, scores: np.ndarray) -> None:
        self._factors, self._offsets = np.ones(len(fit_counts)), np.zeros(len(fit_counts))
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
    count, usual = len(found), max(float(common.var()), 1.0)
    variance = (count * found.var() + _PRIOR_RECORDS * usual) / (count - 1 + _PRIOR_RECORDS) * (1 + 1 / count)
    factor = min(float(np.sqrt(usual / variance)), 1.0)
    return factor, float(common.mean() - factor * max(found.mean(), common.mean()))
