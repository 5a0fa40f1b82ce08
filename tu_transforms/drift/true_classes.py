"""What a window should look like if only the shares of the true classes have moved.

The tests compare each predicted class with its own calibration records. But a model errs, so when one true class
grows, it also takes over a larger part of what is predicted as another. With labels, that can be allowed for. The
true shares are estimated from the confusion matrix, as by Lipton, Wang and Smola (2018).
"""

from functools import cached_property

import numpy as np
import scipy  # It imports `optimize` on first use, which few runs come to.

from tu_transforms.drift.baseline import Baseline, Strata
from tu_transforms.drift.summary import Summary

_MOST_UNEXPLAINED = 0.03
_LEAST_RECORDS = 100
_LEAST_WEIGHT = 1e-3


class TrueClasses:
    """Labelled calibration records, to be weighted by their true classes."""

    def __init__(self, plain: Strata) -> None:
        self._plain = plain

    def baseline(self, summary: Summary) -> Baseline | None:
        """Return the records in the mix of true classes that gives a summary's predictions, if there is one."""
        strata, classes = self._strata, len(summary.shares)
        weights, confusion = strata.weights(summary), np.zeros((classes, classes))
        np.add.at(confusion, (strata.labels, strata.subgroups), weights * strata.counts)
        factors, unexplained = scipy.optimize.nnls(confusion / confusion.sum(), summary.shares, maxiter=100 * classes)
        found = Baseline(strata, weights * np.maximum(factors, _LEAST_WEIGHT)[strata.subgroups])
        is_sound = unexplained <= _MOST_UNEXPLAINED and found.effective_size(summary.shares) >= _LEAST_RECORDS
        return found if is_sound else None

    @cached_property
    def _strata(self) -> Strata:
        plain = self._plain
        truth = np.where(plain.records["label"] >= 0, plain.records["label"], plain.records["predicted_class"])
        return Strata(plain.records, plain.summariser, plain.invalid_share, plain.widest, truth)
