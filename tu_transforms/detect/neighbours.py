"""The distance to a near training record at the last layer's input, over a bounded sample of the predicted class."""

import numpy as np

from tu_transforms.detect.observed import Arrays, Observed, groups
from tu_transforms.detect.sample import Sample

_PER_CLASS = 500
_IN_ALL = 20_000
_WIDTH = 256
_RANK = 5
_FLOOR = 1e-3  # Under the root, which near zero would magnify rounding without bound.


class NeighbourFitting:
    """Samples the directions of the training records' embeddings."""

    def __init__(self, first: Observed) -> None:
        self._projection = _projection(first.embedding[0].size)
        self._sample = Sample(max(1, min(_PER_CLASS, _IN_ALL // first.logits.shape[1])), per_class=True)

    def add(self, observed: Observed, keys: np.ndarray) -> None:
        """Offer a batch to the sample."""
        points = _directions(observed.embedding, self._projection)
        self._sample.add({"key": keys, "predicted_class": observed.classes, "points": points})

    def merge(self, other: "NeighbourFitting") -> None:
        """Take in another part of the training records."""
        self._sample.merge(other._sample)

    def finish(self) -> Arrays:
        """Return the arrays that `Neighbours` needs."""
        rows = self._sample.rows()
        arrays = {"neighbour_points": rows["points"], "neighbour_classes": rows["predicted_class"]}
        return arrays if self._projection is None else arrays | {"neighbour_projection": self._projection}


class Neighbours:
    """Gives the mean distance from a unit embedding to its five nearest neighbours.

    A smaller sample gives fewer neighbours, so that they stand for about the same share of their class.
    A class that was never predicted is searched in a sample of all classes.
    """

    def __init__(self, arrays: Arrays) -> None:
        points = arrays["neighbour_points"]
        self._projection = arrays.get("neighbour_projection")
        self._points = {label: points[rows] for label, rows in groups(arrays["neighbour_classes"])}
        self._any_class = points[:: -(-len(points) // _PER_CLASS)].copy()
        self._largest = max(map(len, self._points.values()))

    def __call__(self, observed: Observed) -> np.ndarray:
        queries = _directions(observed.embedding, self._projection)
        found = np.empty(len(queries))
        for label, rows in groups(observed.classes):
            points = self._points.get(label, self._any_class)
            rank = max(1, min(round(_RANK * len(points) / self._largest), _RANK, len(points) // 10))
            cosines = np.partition(queries[rows] @ points.T, -rank, axis=1)[:, -rank:]
            found[rows] = np.sqrt(2 + _FLOOR - 2 * cosines).mean(axis=1)
        return found


def _projection(width: int) -> np.ndarray | None:
    """Return a fixed matrix of random signs for a wide embedding. It roughly preserves angles."""
    if width <= _WIDTH:
        return None
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (width, _WIDTH))


def _directions(embedding: np.ndarray, projection: np.ndarray | None) -> np.ndarray:
    """Return unit vectors. An extra axis gives an embedding of all zeros a direction of its own."""
    flat = embedding.reshape(len(embedding), -1).astype(np.float32, copy=False)
    flat = flat if projection is None else flat @ projection
    lengths = np.sqrt(np.einsum("ij,ij->i", flat, flat, dtype=np.float64))[:, None]
    return np.concatenate([flat / np.maximum(lengths, 1e-300), lengths == 0], axis=1, dtype=np.float32)
