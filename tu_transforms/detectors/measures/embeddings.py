"""The measures of a record that is known by its embedding: a distance for its flag, and a vector for its window."""

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.detectors.measures.directions import Found, lengths

NOISE = 2e-5
"""How far rounding alone can move a distance."""

_AXES = 32
_FLOOR = 1e-3  # Under the root, which near zero would magnify rounding without bound.
_LEAST_VARIANCE = 1e-5  # Below this, an axis shows only the rounding of the stored directions.
_LEAST_SPREAD = 0.02  # Of the log of the length. Vectors that are normalised differ in it by rounding alone.
_MOST_SPREADS = 3
_SHORTEST = 1e-30


def fitted(points: np.ndarray, embeddings: np.ndarray) -> Arrays:
    """Return what `for_windows` needs, from the directions of some training records and their embeddings."""
    mean = points.mean(axis=0, dtype=np.float64)
    residuals = points - mean
    is_wide = len(residuals) < residuals.shape[1]
    squares, vectors = np.linalg.eigh(residuals @ residuals.T if is_wide else residuals.T @ residuals)
    variances, vectors = squares[::-1][:_AXES] / len(points), vectors[:, ::-1][:, :_AXES]
    variances = np.maximum(variances, _LEAST_VARIANCE)
    if is_wide:
        vectors = residuals.T @ vectors / np.sqrt(len(points) * variances)
    axes = vectors / np.sqrt(variances)
    radius = max(float(np.median(lengths(residuals @ axes))), 1.0)
    logs = _log_lengths(embeddings)
    usual = logs.clip(*np.quantile(logs, [0.05, 0.95]))
    return {
        "embedding_mean": mean.astype(np.float32),
        "embedding_axes": axes.astype(np.float32),
        "embedding_scales": np.array([radius, usual.mean(), max(usual.std(), _LEAST_SPREAD)]),
    }


def distances(found: Found) -> np.ndarray:
    """Return the mean distance from each direction to its nearest neighbours, which is between 0 and 2."""
    return np.sqrt(2 + _FLOOR - 2 * found.similarities.astype(np.float64)).mean(axis=1)


def for_windows(arrays: Arrays, found: Found, embeddings: np.ndarray) -> Arrays:
    """Return each record's `log_length`, and its `vector`: its direction on the main axes, whitened, and its length.

    Both parts are clipped, so that their mean is normal even in a small window, and one wild record cannot move it.
    """
    radius, middle, spread = arrays["embedding_scales"]
    white = (found.directions - arrays["embedding_mean"]) @ arrays["embedding_axes"]
    clipped = white * (radius / np.maximum(lengths(white), radius))[:, None]
    logs = _log_lengths(embeddings)
    length = np.clip((logs - middle) / spread, -_MOST_SPREADS, _MOST_SPREADS)
    return {"vector": np.column_stack([clipped, length]).astype(np.float32), "log_length": logs}


def _log_lengths(embeddings: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(lengths(embeddings), _SHORTEST))
