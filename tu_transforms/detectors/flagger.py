"""Record detectors: from a record's measures to its score, its p-value and its flag."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from tu_transforms.detectors import combined, p_values
from tu_transforms.detectors.features import Arrays
from tu_transforms.detectors.fit import Fit
from tu_transforms.detectors.measures import embeddings
from tu_transforms.errors import SettingsError

ALWAYS = ("tu", "confidence", "combined")

ANY_QUANTILE = 0.5
"""For work in which flags play no part. The smallest reference reaches it."""

_LOGIT_NOISE = 1e-4


@dataclass(frozen=True)
class Detector:
    """The score of each record, given its measures, and how far rounding alone can move a score."""

    score: Callable[[Arrays], np.ndarray]
    noise: float


def _combined(fit: Fit, calibration: Arrays) -> Detector:
    if fit.is_encoded:
        return Detector(itemgetter("distance"), embeddings.NOISE)
    joined = combined.Combined(calibration, fit.noise, fit.arrays.get("combined"))
    evened = combined.RareClasses(fit.means.counts, calibration["predicted_class"], joined(calibration))
    return Detector(lambda measures: evened(joined(measures), measures["predicted_class"]), joined.noise)


DETECTORS: dict[str, Callable[[Fit, Arrays], Detector]] = {
    "tu": lambda fit, _: Detector(itemgetter("tu"), fit.means.noise),
    "confidence": lambda _fit, _: Detector(itemgetter("doubt"), _LOGIT_NOISE),
    "combined": _combined,
    "nearest": lambda fit, _: Detector(itemgetter("nearest"), fit.means.noise),
    "empty": lambda fit, _: Detector(itemgetter("empty"), fit.means.noise),
    "adversarial": lambda _, calibration: Detector(combined.Adversarial(calibration), combined.NOISE),
}
"""How to make each detector from a fit and the measures of the calibration records."""


def served(asked: Collection[str]) -> tuple[str, ...]:
    """Return the detectors of a reference that was asked for those."""
    names = [asked] if isinstance(asked, str) else asked
    for name in names:
        _require_known(name)
    return tuple(name for name in DETECTORS if name in ALWAYS or name in names)


class Flagger:
    """A detector, calibrated, with the quantile above which it flags a record."""

    def __init__(self, fit: Fit, calibration: Arrays, served: Collection[str], detector: str, quantile: float) -> None:
        _require_known(detector)
        if detector not in served and not fit.means.diagrams:
            raise SettingsError(
                f"This reference has no layers, so it cannot serve {detector}. Use the default detector."
            )
        if detector not in served:
            raise SettingsError(f"This reference does not serve {detector}. Build one with `detectors={detector}`.")
        _require_reachable(quantile, len(calibration["predicted_class"]))
        self.detector, self.quantile = detector, quantile
        self._detector = DETECTORS[detector](fit, calibration)
        self._ascending = np.sort(self._detector.score(calibration))

    def __call__(self, measures: Arrays) -> Arrays:
        """Return the measures with `score`, `p_value` and `ood`."""
        score = self._detector.score(measures)
        p_value = p_values.p_values(self._ascending, score, self._detector.noise)
        return measures | {"score": score, "p_value": p_value, "ood": p_values.is_flagged(p_value, self.quantile)}


def _require_known(name: str) -> None:
    if name not in DETECTORS:
        raise SettingsError(f"There is no detector {name!r}. Choose one of {', '.join(DETECTORS)}.")


def _require_reachable(quantile: float, records: int) -> None:
    if not 0 < quantile < 1:
        raise SettingsError(f"`quantile` is {quantile}. Give a share between 0 and 1, such as 0.99.")
    if records < (needed := p_values.records_needed(quantile)):
        raise SettingsError(
            f"`quantile={quantile}` needs at least {needed} calibration records, and the reference has {records}. "
            "Lower it, or build the reference with more."
        )
