"""The measures that record detectors are made of. In each, higher is stranger."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from tu_transforms.detectors.features import Arrays, Features
from tu_transforms.detectors.frechet import FrechetMeans
from tu_transforms.detectors.measures.edges import EdgeMeasures
from tu_transforms.detectors.measures.nearest import Nearest
from tu_transforms.detectors.measures.neighbours import Neighbours
from tu_transforms.detectors.whitening import Whitening
from tu_transforms.topology.distance import root_profiles
from tu_transforms.topology.jit import jit

ROUNDING = 1e-6
"""The share by which a model's results move with the size of the batch."""

BINS = 32
_PRIOR_RECORDS = 5
_LEAST_SPREAD = 1e-4
_LARGEST_LOGIT = 1e30


class Measures:
    """Measures records, for the detectors that are asked for and no others."""

    def __init__(self, means: FrechetMeans, arrays: Arrays) -> None:
        self._means, self._arrays = means, arrays
        self._whitening = Whitening.stored(arrays, "whitened")
        # A new record is further from a mean of few records, by the error of that mean.
        self._inflation = np.sqrt(1 + 1 / np.maximum(means.counts, 1))
        self._layer_factors = 1 / (arrays["spreads"] * self._inflation[:, None] * len(means.diagrams))

    def __call__(self, extracted: Features, layers: np.ndarray, detectors: Collection[str]) -> Arrays:
        """Return one value a record of each measure. `layers` holds the distances to the Fréchet means."""
        measures = {}
        if "confidence" in detectors or "combined" in detectors:
            measures["doubt"] = (
                doubt(extracted.logits) if extracted.prediction is None else _label_doubt(extracted.logits)
            )
        if "combined" in detectors:
            classes = extracted.classes
            white = self._whitening(root_profiles(extracted.diagrams.values(), BINS), classes)
            measures["scaled"] = (layers * self._layer_factors[classes]).sum(axis=1)
            measures["whitened"] = np.sqrt(np.vecdot(white, white)) / self._inflation[classes]
            measures["neighbour"] = self._neighbours(extracted)
        if "nearest" in detectors:
            measures["nearest"] = self._nearest(extracted)
        if "empty" in detectors:
            measures["empty"] = distance_to_empty(extracted)
        if "adversarial" in detectors:
            measures |= self._edges(extracted)
        return measures

    @cached_property
    def noise(self) -> dict[str, float]:
        """How far rounding alone can move each part of `combined`."""
        white = np.sqrt((self._whitening.means**2).max(axis=0) @ (self._whitening.matrix**2).sum(axis=1))
        return {
            "scaled": ROUNDING * float((self._means.weights / self._arrays["spreads"]).max()),
            "whitened": ROUNDING * max(float(white), 1),
            "neighbour": 30 * ROUNDING,
            "doubt": 10 * ROUNDING,
            "inner": 100 * ROUNDING,
        }

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._arrays, len(self._means.counts))

    @cached_property
    def _edges(self) -> EdgeMeasures:
        return EdgeMeasures(self._arrays)

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self._arrays, len(self._means.diagrams))


def doubt(logits: np.ndarray) -> np.ndarray:
    """Return `log((1 - confidence) / confidence)`, which still tells records apart when confidence rounds to 1."""
    found = np.empty(len(logits))
    _doubts(logits.astype(np.float64, order="C"), found)
    return found


def _label_doubt(logits: np.ndarray) -> np.ndarray:
    """Return the log of the summed odds that each of several labels is decided wrongly. A regression has 0."""
    return np.logaddexp.reduce(-np.minimum(np.abs(logits, dtype=np.float64), _LARGEST_LOGIT), axis=1)


@jit
def _doubts(logits: np.ndarray, out: np.ndarray) -> None:
    for record in range(len(logits)):
        row, first, second, top = logits[record], -np.inf, -np.inf, 0
        for label in range(len(row)):
            row[label] = value = min(max(row[label], -_LARGEST_LOGIT), _LARGEST_LOGIT)
            top = label if value > first else top
            first, second = max(first, value), max(second, min(first, value))
        others = 0.0
        for label in range(len(row)):
            others += np.exp(row[label] - second) if label != top else 0.0
        out[record] = second - first + np.log(others)


def distance_to_empty(extracted: Features) -> np.ndarray:
    """Return the mean over layers of the distance to the empty diagram, whose weights are all zero."""
    squares = [np.square(found, dtype=np.float64).mean(axis=1) for found in extracted.diagrams.values()]
    return np.sqrt(squares).mean(axis=0)


def spreads(means: FrechetMeans, scatter: np.ndarray) -> np.ndarray:
    """Return the root mean square distance to the mean, (classes, layers), drawn towards that of all classes."""
    freedom = np.maximum(means.counts - 1, 0)[:, None]
    pooled = scatter.sum(axis=0) / max(freedom.sum(), 1)
    shrunk = np.sqrt((scatter + _PRIOR_RECORDS * pooled) / (freedom + _PRIOR_RECORDS))
    return np.maximum(shrunk, _LEAST_SPREAD * means.weights)
