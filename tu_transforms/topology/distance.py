"""Distances between diagrams, and their coarse profiles."""

import numpy as np

from tu_transforms.topology.jit import jit


def distances(diagrams: np.ndarray, means: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the paper's distance, `sqrt(mean((a - b)**2))`, from each diagram to the mean that `index` names."""
    squares = np.empty(len(diagrams))
    _squares(np.ascontiguousarray(diagrams), np.ascontiguousarray(means), index.astype(int), squares)
    return np.sqrt(squares / diagrams.shape[1])


@jit
def _squares(diagrams: np.ndarray, means: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for record in range(len(diagrams)):
        diagram, mean = diagrams[record], means[index[record]]
        total = 0.0
        for rank in range(len(diagram)):
            gap = np.float64(diagram[rank]) - mean[rank]
            total += gap * gap
        out[record] = total


def profiles(diagrams: np.ndarray, bins: int) -> np.ndarray:
    """Return the mean weight in each of `bins` runs of consecutive ranks. A short diagram is its own profile."""
    size = diagrams.shape[1]
    edges = np.linspace(0, size, min(bins, size) + 1).astype(int)
    return np.add.reduceat(diagrams, edges[:-1], axis=1) / np.diff(edges)
