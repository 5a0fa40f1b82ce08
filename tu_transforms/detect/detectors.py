"""Record detectors: from a record's measures to its score, its p-value and its flag."""

import numpy as np

from tu_transforms.detect import ranks
from tu_transforms.detect.fit import Fit
from tu_transforms.detect.observed import Arrays
from tu_transforms.errors import SettingsError

DEFAULT = "tu"


class Flagger:
    """A detector, calibrated, with the quantile above which it flags a record."""

    def __init__(self, fit: Fit, calibration: Arrays, detector: str, quantile: float) -> None:
        if detector != "tu":
            raise SettingsError(f"There is no detector {detector!r}. Choose tu.")
        if not 0 < quantile < 1:
            raise SettingsError(f"--quantile is {quantile}. Give a share between 0 and 1, such as 0.99.")
        self.quantile = quantile
        self._noise = fit.means.noise
        self._ascending = np.sort(calibration["tu"])

    def __call__(self, measures: Arrays) -> Arrays:
        """Return the measures with `score`, `p_value` and `ood`."""
        p_value = ranks.p_values(self._ascending, measures["tu"], self._noise)
        return measures | {"score": measures["tu"], "p_value": p_value, "ood": ranks.is_flagged(p_value, self.quantile)}
