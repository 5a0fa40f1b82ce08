"""The adversarial detector: the length of the vector of the surprises of two counts and an SVM."""

import numpy as np

from tu_transforms.detect.combined import Surprise
from tu_transforms.detect.edge_measures import COUNTS
from tu_transforms.detect.observed import Arrays

_COUNT_NOISE = 1e-3  # With this, one point more or less moves a surprise by at most 1, even if clean counts never vary.
_SVM_NOISE = 1e-5


class Adversarial:
    """Joins the measures, each on the scale of its own calibration values.

    A count may be too high or too low. Classes differ in theirs, so it is taken from the predicted class's mean.
    """

    def __init__(self, arrays: Arrays, calibration: Arrays) -> None:
        self._mean_counts = arrays["edge_mean_counts"]
        self._svm = Surprise(calibration["edge_svm"], _SVM_NOISE)
        self._sides = [(Surprise(x, _COUNT_NOISE), Surprise(-x, _COUNT_NOISE)) for x in self._excesses(calibration)]

    def __call__(self, measures: Arrays) -> np.ndarray:
        sides = zip(self._sides, self._excesses(measures), strict=True)
        counts = [np.maximum(high(excess), low(-excess)) for (high, low), excess in sides]
        return np.linalg.norm([*counts, self._svm(measures["edge_svm"])], axis=0)

    def _excesses(self, measures: Arrays) -> np.ndarray:
        return np.stack([measures[name] for name in COUNTS]) - self._mean_counts[measures["predicted_class"]].T
