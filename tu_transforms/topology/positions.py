"""Exact diagrams of a dense layer that is applied at many positions of a record, as in a transformer."""

import numpy as np
from numpy.typing import ArrayLike

from tu_transforms.topology.checks import as_integers, as_records
from tu_transforms.topology.dense import DenseGraph


class PositionsGraph:
    """The activation graphs of a dense layer unrolled over positions, whose matrix has one block for each.

    It never changes once built, so threads may share it.

    Args:
        weights: The layer's kernel, of shape (m, n).
        positions: How many vectors a record gives the layer, at least 1.

    Attributes:
        input_shape: (positions, m).
        size: The length of a diagram, positions * (m + n) - 1.

    >>> PositionsGraph([[1, -2]], 2).diagrams([[[1], [3]]]).tolist()
    [[6.0, 3.0, 2.0, 1.0, 0.0]]
    """

    def __init__(self, weights: ArrayLike, positions: int) -> None:
        positions = as_integers(positions, "positions", shape=(), least=1)
        self._block = DenseGraph(weights)
        m, n = self._block.shape
        self.input_shape = (positions, m)
        self.size = positions * (m + n) - 1

    def diagrams(self, x: ArrayLike) -> np.ndarray:
        """As `DenseGraph.diagrams`, for inputs of shape (records, positions, m)."""
        x = as_records(x, self.input_shape)
        positions, m = self.input_shape
        # Blocks share no vertex, so the tree is their trees and the positions - 1 zeros that join them.
        edges = positions * self._block.size
        forests = self._block.diagrams(x.reshape(-1, m)).reshape(len(x), edges)
        forests.view(np.int32).sort(axis=1)
        trees = np.zeros((len(x), self.size), np.float32)
        trees[:, :edges] = forests[:, ::-1]
        return trees
