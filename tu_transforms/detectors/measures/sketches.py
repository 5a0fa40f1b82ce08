"""A record's direction in a few hundred bytes. Groups are sought among these."""

import functools

import numpy as np

from tu_transforms.detectors.features import Arrays, Features
from tu_transforms.detectors.sample import Sample, Sampling

PREFIX = "sketch_"
RECORDS = 10_000
_VALUES = 12_000_000
_WIDEST, _FOLDED = 768, 384
_LEAST_SPREAD = 0.3  # Of the mean one, so that a unit which seldom fires does not outweigh the rest.


class SketchFitting(Sampling):
    """Samples what a model that predicts sees of the training records."""

    def __init__(self, first: Features) -> None:
        assert first.seen is not None
        self._sample = Sample(max(min(RECORDS, _VALUES // first.seen.shape[1]), 1))

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        assert extracted.seen is not None
        self._sample.add({"key": keys, "seen": extracted.seen})

    def finish(self) -> Arrays:
        seen = self._sample.rows()["seen"]
        spreads = seen.std(axis=0, dtype=np.float64)
        arrays = {
            "sketch_centre": seen.mean(axis=0, dtype=np.float64).astype(np.float32),
            "sketch_factors": (1 / (spreads + max(_LEAST_SPREAD * spreads.mean(), 1e-6))).astype(np.float32),
        }
        return arrays | {"sketch_points": of_seen(arrays, seen)}


def of_seen(arrays: Arrays, seen: np.ndarray) -> np.ndarray:
    return of_directions((seen - arrays["sketch_centre"]) * arrays["sketch_factors"])


def of_directions(vectors: np.ndarray) -> np.ndarray:
    """Return rows of int8 with nearly the same angles. A wide vector's axes are added up with random signs."""
    width = vectors.shape[1]
    if width > _WIDEST:
        signed = vectors * _signs(width)
        vectors = signed[:, :_FOLDED]
        for start in range(_FOLDED, width, _FOLDED):
            vectors[:, : width - start] += signed[:, start : start + _FOLDED]
    largest = np.abs(vectors).max(axis=1, keepdims=True)
    return np.rint(vectors * (127 / np.maximum(largest, np.float32(1e-30)))).astype(np.int8)


@functools.cache
def _signs(width: int) -> np.ndarray:
    """Stored sketches depend on these, and NumPy keeps only this generator's numbers the same in all its releases."""
    return (2 * np.random.RandomState(0).randint(2, size=width) - 1).astype(np.float32)
