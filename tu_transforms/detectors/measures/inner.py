"""How far the pooled inner layers of a deep network lie from their class's mean, by Mahalanobis's distance."""

import numpy as np

from tu_transforms.detectors.features import Arrays, Features, group_means
from tu_transforms.detectors.sample import Sample, Sampling

_RECORDS = 5000
_DIRECTIONS = 512
"""The directions of most variance are kept. All the others share one variance."""
_WINDOW_DIRECTIONS = 15
_LEAST_SPREAD = 0.01  # Of the mean one. A channel that never fired in training must not weigh without bound.
_LEAST_VARIANCE = 1e-4


class InnerFitting(Sampling):
    """Samples the training records' pooled vectors."""

    def __init__(self, first: Features) -> None:
        self._classes, self._sample = first.logits.shape[1], Sample(_RECORDS)

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        assert extracted.inner is not None
        self._sample.add({"key": keys, "predicted_class": extracted.classes, "inner": extracted.inner})

    def finish(self) -> Arrays:
        """Fit one covariance for all classes, with the shrinkage of Ledoit and Wolf."""
        from sklearn.covariance import ledoit_wolf_shrinkage

        rows = self._sample.rows()
        x, classes = rows["inner"].astype(np.float64), rows["predicted_class"]
        sums = np.zeros((self._classes, x.shape[1]))
        np.add.at(sums, classes, x)
        means = group_means(sums, np.bincount(classes, minlength=self._classes))[0]
        spreads = x.std(axis=0) + max(_LEAST_SPREAD * x.std(axis=0).mean(), _LEAST_VARIANCE)
        residuals = (x - means[classes]) / spreads
        variances, directions = _principal(residuals)
        shrinkage = ledoit_wolf_shrinkage(residuals, assume_centered=True) if len(x) > 1 else 1
        usual = variances.sum() / x.shape[1]
        rest = variances[_DIRECTIONS:].sum() / max(x.shape[1] - directions.shape[1], 1)
        kept = np.append(variances[: directions.shape[1]], rest)
        distinct, places = np.unique(means, axis=0, return_inverse=True)
        arrays = {
            "inner_means": distinct.astype(np.float32),
            "inner_places": places.ravel(),
            "inner_spreads": spreads.astype(np.float32),
            "inner_directions": directions.astype(np.float32),
            "inner_variances": np.maximum((1 - shrinkage) * kept + shrinkage * usual, _LEAST_VARIANCE),
        }
        white, distances = _whitened(arrays, rows["inner"], classes)
        radius, logs = np.median(np.linalg.norm(white[:, :_WINDOW_DIRECTIONS], axis=1)), np.log1p(distances)
        return arrays | {"inner_scales": np.array([max(radius, 1), logs.mean(), max(logs.std(), _LEAST_SPREAD)])}


def measure(arrays: Arrays, extracted: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return each record's distance, and what it adds to the `vector` of the window tests.

    That is its first whitened directions, clipped to their usual length, and the distance, which shows the others.
    """
    assert extracted.inner is not None
    white, distances = _whitened(arrays, extracted.inner, extracted.classes)
    first, (radius, middle, spread) = white[:, :_WINDOW_DIRECTIONS], arrays["inner_scales"]
    clipped = first * (radius / np.maximum(np.linalg.norm(first, axis=1, keepdims=True), radius))
    return distances, np.column_stack([clipped, (np.log1p(distances) - middle) / spread]).astype(np.float32)


def _whitened(arrays: Arrays, x: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    residuals = (x - arrays["inner_means"][arrays["inner_places"][classes]]) / arrays["inner_spreads"]
    along, variances = (residuals @ arrays["inner_directions"]).astype(np.float64), arrays["inner_variances"]
    white, rest = along / np.sqrt(variances[:-1]), 0.0
    if along.shape[1] < x.shape[1]:
        rest = np.maximum(np.square(residuals, dtype=np.float64).sum(axis=1) - np.vecdot(along, along), 0)
    return white, np.sqrt(np.vecdot(white, white) + rest / variances[-1])


def _principal(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all the variances, descending, and the directions that are kept. It works on the shorter side."""
    count, width = residuals.shape
    variances, vectors = np.linalg.eigh((residuals @ residuals.T if count < width else residuals.T @ residuals) / count)
    variances, vectors = np.maximum(variances[::-1], 0), vectors[:, ::-1][:, :_DIRECTIONS]
    if count >= width:
        return variances, vectors
    used = variances[: vectors.shape[1]] > 1e-9
    return variances, residuals.T @ vectors[:, used] / np.sqrt(count * variances[: vectors.shape[1]][used])
