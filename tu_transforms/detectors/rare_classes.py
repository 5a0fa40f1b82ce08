"""Keeps a class from being flagged for being rare."""

import numpy as np

_RARE_SHARE = 0.1
_OWN_RECORDS = 20
_PRIOR_RECORDS = 2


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
