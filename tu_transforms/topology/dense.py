"""Exact diagrams of a dense layer's activation graphs. docs/architecture.md explains the method."""

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tu_transforms.topology.checks import as_magnitudes, not_finite, with_shape
from tu_transforms.topology.dense_boruvka import join_stragglers
from tu_transforms.topology.heavy_edges import choose_threshold, collect_edges, heaviest_edge, span_edges
from tu_transforms.topology.jit import jit, step
from tu_transforms.topology.simd import bits
from tu_transforms.topology.sorting import sort_descending
from tu_transforms.topology.tables import Scratch, Tables, build_tables, magnitudes_of, new_scratch

_INFINITY = 0x7F800000  # The bits of a NaN are larger still.


class DenseGraph:
    """The activation graphs of one dense layer, in which edge (i, j) weighs `|x[i] * weights[i, j]|` in float32.

    Its tables never change once built, so threads may share it.

    Args:
        weights: The layer's kernel, of shape (m, n).

    Attributes:
        shape: (m, n).
        size: The length of a diagram, m + n - 1.

    >>> DenseGraph([[1, -2], [3, 4]]).diagrams([[1, 1], [0, 2]]).tolist()
    [[4.0, 3.0, 2.0], [8.0, 6.0, 0.0]]
    """

    def __init__(self, weights: ArrayLike) -> None:
        magnitudes = as_magnitudes(weights, ("inputs", "outputs"))
        m, n = magnitudes.shape
        self.shape = (m, n)
        self.size = m + n - 1
        # A column of zeros adds a zero to every diagram, so the search can do without it.
        alive = magnitudes.max(axis=0) > 0
        alive[alive.argmax()] = True
        self._tables = build_tables(magnitudes if alive.all() else magnitudes[:, alive])
        self._max_edges = 7 * self._tables.n // 2 + m // 16
        self._threads = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the kernel alone, which is a third of the size of its tables."""
        return type(self), (np.pad(magnitudes_of(self._tables), [(0, 0), (0, self.shape[1] - self._tables.n)]),)

    def diagrams(self, x: ArrayLike) -> np.ndarray:
        """Return the weights of each record's maximum spanning tree, descending, zeros included.

        Args:
            x: The layer's inputs, of shape (records, m).

        Returns:
            A float32 array of shape (records, m + n - 1). A product too large for float32 appears as infinity.

        Raises:
            InputError: If `x` has another shape, or a value that is not a finite float32.
        """
        x = with_shape(x, self.shape[:1])
        trees = np.empty((len(x), self.size), np.int32)
        if (scratch := getattr(self._threads, "scratch", None)) is None:
            scratch = self._threads.scratch = new_scratch(self._tables, self._max_edges, self.size)
        if (done := _span_records(self._tables, scratch, x, trees)) < len(x):
            raise not_finite(done)
        return trees.view(np.float32)


@jit
def _span_records(tables: Tables, scratch: Scratch, x: np.ndarray, trees: np.ndarray) -> int:
    """Write the bits of each record's diagram, and return the number of records before the first that is not finite."""
    drop = 0  # From the heaviest edge to the threshold. The last record's is a good guess for the next.
    for record in range(len(x)):
        largest = _take_home_edges(tables, scratch, x[record], trees[record])
        if largest >= _INFINITY:
            return record
        heaviest = heaviest_edge(tables, scratch)
        if heaviest > 0:
            threshold = choose_threshold(tables, scratch, heaviest, heaviest - drop)
            drop = heaviest - threshold
            tree = trees[record, tables.m :]
            found = span_edges(scratch, tables.n, collect_edges(tables, scratch, threshold), tree)
            if threshold > 0 and found < tables.n - 1:
                join_stragglers(tables, scratch, np.int32(largest).view(np.float32), tree, found)
        sort_descending(trees[record], scratch.sorted)
    return len(x)


# A vertex's heaviest edge is in a maximum spanning tree, and scaling a row does not change which edge that is. Each row
# thereby merges into its home column, and what remains is a tree on the columns.
@step
def _take_home_edges(tables: Tables, scratch: Scratch, x: np.ndarray, tree: np.ndarray) -> int:
    """Start a tree with the home edges and zeros, and return the bits of the record's largest magnitude."""
    largest = np.int32(0)
    for i in range(tables.m):
        scratch.a[i] = abs(x[i])
        largest = max(largest, bits(abs(x[i])))
    for i in range(tables.m):
        tree[i] = bits(scratch.a[i] * tables.top[i])
    rest = tree[tables.m :]
    for j in range(len(rest)):
        rest[j] = 0
    return int(largest)
