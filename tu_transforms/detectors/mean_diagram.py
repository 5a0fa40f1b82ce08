"""The vector that a record adds to its window's mean diagram.

TU is a distance, so it forgets which way a diagram moved. A mean of these vectors keeps the direction.
"""

import numpy as np

from tu_transforms.detectors.features import Arrays, Features
from tu_transforms.detectors.sample import Sample
from tu_transforms.detectors.whitening import Moments, Whitening
from tu_transforms.topology.distance import root_profiles

BINS = 8
_MAX_DIRECTIONS = 64
_RADIUS_SAMPLE = 5000


class VectorFitting:
    """Learns the whitening of the vectors, and the length at which they are clipped."""

    def __init__(self, first: Features) -> None:
        self._moments = Moments(first, BINS)
        self._sample = Sample(_RADIUS_SAMPLE)

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        self._sample.add({"key": keys, "predicted_class": extracted.classes, "features": self._moments.add(extracted)})

    def merge(self, other: "VectorFitting") -> None:
        self._moments.merge(other._moments)
        self._sample.merge(other._sample)

    def finish(self, counts: np.ndarray, weights: np.ndarray) -> Arrays:
        whitening, rows = self._moments.whitening(counts, weights, most=_MAX_DIRECTIONS), self._sample.rows()
        lengths = np.linalg.norm(whitening(rows["features"], rows["predicted_class"]), axis=1)
        return whitening.arrays("vector") | {"vector_radius": np.array([max(float(np.median(lengths)), 1.0)])}


def vectors(arrays: Arrays, extracted: Features) -> Arrays:
    """Return each record's `vector`, and its `profile`, which shows people what the vector tells the test.

    The vector's length is clipped at the training median. That makes its mean normal even in a small window, and
    keeps one wild record from speaking for all.
    """
    features = root_profiles(extracted.diagrams.values(), BINS)
    white, radius = Whitening.stored(arrays, "vector")(features, extracted.classes), arrays["vector_radius"][0]
    clipped = white * (radius / np.maximum(np.linalg.norm(white, axis=1, keepdims=True), radius))
    return {"vector": clipped.astype(np.float32), "profile": (features**2).astype(np.float32)}
