"""The adversarial detector: the length of the vector of the surprises of two counts and an SVM."""

import numpy as np

from tu_transforms.detectors.combined import Surprise
from tu_transforms.detectors.features import Arrays

_COUNTS = ("edge_points", "edge_components")
_COUNT_NOISE = 1e-3  # With this, one point more or less moves a surprise by at most 1, even if clean counts never vary.
_SVM_NOISE = 1e-5


class Adversarial:
    """Joins the measures, each on the scale of its own calibration values. A count may be too high or too low."""

    def __init__(self, calibration: Arrays) -> None:
        self._svm = Surprise(calibration["edge_svm"], _SVM_NOISE)
        self._high = {name: Surprise(calibration[name], _COUNT_NOISE) for name in _COUNTS}
        self._low = {name: Surprise(-calibration[name], _COUNT_NOISE) for name in _COUNTS}

    def __call__(self, measures: Arrays) -> np.ndarray:
        counts = [np.maximum(self._high[name](measures[name]), self._low[name](-measures[name])) for name in _COUNTS]
        return np.linalg.norm([*counts, self._svm(measures["edge_svm"])], axis=0)
