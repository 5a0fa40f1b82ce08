"""Coarse profiles of diagrams, less their class's mean, in units of their own variation.

They also give the vector that a record adds to its window's mean diagram. TU is a distance, so it forgets which way a
diagram moved. A mean of these vectors keeps the direction.
"""

from dataclasses import dataclass

import numpy as np

from tu_transforms.detectors.features import Arrays, Features, group_means, groups
from tu_transforms.detectors.sample import Sample
from tu_transforms.topology.distance import root_profiles

_MAX_DIRECTIONS = 256

BINS = 8
_VECTOR_DIRECTIONS = 64
_RADIUS_SAMPLE = 5000


@dataclass(frozen=True)
class Whitening:
    """Maps features to a space in which those of a class have mean zero and, pooled, unit covariance."""

    means: np.ndarray
    matrix: np.ndarray

    def __call__(self, features: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return (features - self.means[classes]) @ self.matrix

    def arrays(self, name: str) -> Arrays:
        return {f"{name}_means": self.means, f"{name}_matrix": self.matrix}

    @classmethod
    def stored(cls, arrays: Arrays, name: str) -> "Whitening":
        return cls(arrays[f"{name}_means"], arrays[f"{name}_matrix"])


class Moments:
    """Running sums of root profiles by class, and of their products. They merge in any order."""

    def __init__(self, first: Features, bins: int) -> None:
        self._bins = bins
        self._widths = [min(bins, diagrams.shape[1]) for diagrams in first.diagrams.values()]
        self._sums = np.zeros((first.logits.shape[1], sum(self._widths)))
        self._products = np.zeros((sum(self._widths),) * 2)

    def add(self, extracted: Features) -> np.ndarray:
        """Count a batch, and return its features."""
        features = root_profiles(extracted.diagrams.values(), self._bins)
        for label, rows in groups(extracted.classes):
            self._sums[label] += features[rows].sum(axis=0)
        self._products += features.T @ features
        return features

    def merge(self, other: "Moments") -> None:
        self._sums += other._sums
        self._products += other._products

    def whitening(
        self, counts: np.ndarray, weights: np.ndarray, *, shrinkage: float = 0, most: int = _MAX_DIRECTIONS
    ) -> Whitening:
        """Return the whitening, with each layer in units of its mean weight.

        `shrinkage` adds that share of the mean variance to every direction. Directions that hardly vary are dropped,
        as are those past the first `most`, since all they would magnify is rounding.
        """
        (means, fitted) = group_means(self._sums, counts)
        units = np.repeat(weights**-0.5, self._widths)
        freedom = max(counts.sum() - fitted, 1)
        covariance = (self._products - self._sums.T @ means) * np.outer(units, units) / freedom
        variances, directions = np.linalg.eigh(covariance)
        variances = np.maximum(variances + shrinkage * variances.mean(), 0)[::-1] + 1e-10
        kept = min(np.count_nonzero(variances >= 1e-6 * variances[0]), most)
        return Whitening(means, units[:, None] * directions[:, ::-1][:, :kept] / np.sqrt(variances[:kept]))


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
        whitening = self._moments.whitening(counts, weights, most=_VECTOR_DIRECTIONS)
        rows = self._sample.rows()
        lengths = np.linalg.norm(whitening(rows["features"], rows["predicted_class"]), axis=1)
        return whitening.arrays("vector") | {"vector_radius": np.array([max(float(np.median(lengths)), 1.0)])}


def vectors(arrays: Arrays, extracted: Features) -> Arrays:
    """Return each record's `vector`, and its `profile`, which shows people what the vector tells the test.

    The vector's length is clipped at the training median. That makes its mean normal even in a small window, and
    keeps one wild record from speaking for all.
    """
    features = root_profiles(extracted.diagrams.values(), BINS)
    white = Whitening.stored(arrays, "vector")(features, extracted.classes)
    radius = arrays["vector_radius"][0]
    clipped = white * (radius / np.maximum(np.linalg.norm(white, axis=1, keepdims=True), radius))
    return {"vector": clipped.astype(np.float32), "profile": (features**2).astype(np.float32)}
