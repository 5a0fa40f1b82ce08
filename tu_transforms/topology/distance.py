"""Distances between diagrams, and their coarse profiles."""

import functools
from collections.abc import Collection

import numpy as np

from tu_transforms.topology.jit import summing_jit


def distances(diagrams: np.ndarray, means: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the paper's distance, `sqrt(mean((a - b)**2))`, from each diagram to the mean that `index` names."""
    found = np.empty(len(diagrams))
    _distances(np.ascontiguousarray(diagrams), np.ascontiguousarray(means), np.asarray(index, np.int32), found)
    return found


@summing_jit
def _distances(diagrams: np.ndarray, means: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for record in range(len(diagrams)):
        diagram, mean = diagrams[record], means[index[record]]
        total = 0.0
        for rank in range(len(diagram)):
            gap = np.float64(diagram[rank]) - mean[rank]
            total += gap * gap
        out[record] = np.sqrt(total / len(diagram))


def root_profiles(layers: Collection[np.ndarray], bins: int) -> np.ndarray:
    """Return the profiles of each layer's diagrams side by side, as square roots.

    A profile is the mean weight in each of `bins` runs of consecutive ranks, and a short diagram is its own. The root
    evens out the variation of heavy and light ranks.
    """
    widths = [min(bins, diagrams.shape[1]) for diagrams in layers]
    found, first = np.empty((len(next(iter(layers))), sum(widths))), 0
    for diagrams, width in zip(layers, widths, strict=True):
        _root_means(np.ascontiguousarray(diagrams), _bin_edges(diagrams.shape[1], width), found, first)
        first += width
    return found


@functools.cache
def _bin_edges(size: int, bins: int) -> np.ndarray:
    return np.linspace(0, size, bins + 1).astype(int)


@summing_jit
def _root_means(diagrams: np.ndarray, edges: np.ndarray, out: np.ndarray, first: int) -> None:
    for record in range(len(diagrams)):
        for place in range(len(edges) - 1):
            run, total = diagrams[record, edges[place] : edges[place + 1]], 0.0
            for rank in range(len(run)):
                total += run[rank]
            out[record, first + place] = np.sqrt(total / len(run))
