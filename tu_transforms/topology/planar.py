"""Planar diagrams of a layer that is cut to some of its kernel entries, as in Goibert et al. (2022)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tu_transforms.errors import InputError
from tu_transforms.topology.checks import as_records
from tu_transforms.topology.jit import jit, step

_MAX_EDGES = 50_000_000
_LARGEST = float(np.finfo(np.float32).max)
_ABSENT = -1
_EDGE_BITS = 32


class PlanarGraph:
    """The graphs that the non-zero entries of a convolution's kernel induce. An edge weighs `|input * entry|`.

    The edges are listed once, so threads may share it. A dense layer is a 1 x 1 convolution of one pixel.

    Args:
        kernel: (kh, kw, input channels // groups, output channels), zero where an entry is cut.
        input_shape: (height, width, channels).
        strides, padding, dilations, groups: as for `ConvGraph`.

    >>> graph = PlanarGraph(np.reshape([1, 1, 0, 1], (1, 1, 2, 2)) * [1, 3], (1, 1, 2))
    >>> graph.diagrams(np.reshape([1, 2], (1, 1, 1, 2)))[0].tolist()
    [[6.0, 0.0]]
    """

    def __init__(self, kernel: np.ndarray, input_shape: Sequence[int], *, groups: int = 1, **sliding: Any) -> None:
        self.input_shape = tuple(input_shape)
        _, width, channels = input_shape
        rows, columns = (_seen(axis, input_shape[axis], kernel.shape[axis], **sliding) for axis in (0, 1))
        positions, outputs = rows.shape[1] * columns.shape[1], kernel.shape[3]
        tap_row, tap_column, source, target = np.nonzero(kernel)
        if len(source) * positions > _MAX_EDGES:
            raise InputError(f"A layer keeps over {_MAX_EDGES:,} edges. Lower `edge_share`.")
        entry, row, column = np.nonzero((rows[tap_row] >= 0)[:, :, None] & (columns[tap_column] >= 0)[:, None, :])
        pixel = rows[tap_row[entry], row] * width + columns[tap_column[entry], column]
        channel = source + target // (outputs // groups) * kernel.shape[2]
        inputs = math.prod(input_shape)
        self._sources = (pixel * channels + channel[entry]).astype(np.int32)
        self._targets = (inputs + (row * columns.shape[1] + column) * outputs + target[entry]).astype(np.int32)
        self._magnitudes = np.abs(kernel[tap_row, tap_column, source, target]).astype(np.float32)[entry]
        self._vertices = inputs + positions * outputs

    def diagrams(self, x: ArrayLike) -> list[np.ndarray]:
        """Return each record's diagram in dimension 0: float32 rows of (birth, death), with birth above death.

        Edges enter from the heaviest down, and a vertex with its heaviest edge. Edges of weight 0 never enter, so
        a death of 0 marks an infinite point: a component of the whole graph.
        """
        weights, keys = np.empty(len(self._sources), np.float32), np.empty(len(self._sources), np.int64)
        parents, births = np.empty(self._vertices, np.int32), np.empty(self._vertices, np.float32)
        points, found = np.empty((self._vertices // 2, 2), np.float32), []
        for record in as_records(x, self.input_shape):
            count = _weigh(record.reshape(-1), self._sources, self._magnitudes, weights, weights.view(np.int32), keys)
            keys[:count].sort()
            count = _pair(keys[:count], self._sources, self._targets, weights, parents, births, points)
            found.append(points[:count].copy())
        return found


def _seen(
    axis: int, inputs: int, taps: int, strides: Any = (1, 1), dilations: Any = (1, 1), padding: Any = None
) -> Any:
    """Return the input that each tap sees at each output along an axis, (taps, outputs), or a negative for padding."""
    stride, dilation, padding = strides[axis], dilations[axis], padding[axis] if padding else (0, 0)
    starts = np.arange(0, inputs + sum(padding) - (taps - 1) * dilation, stride) - padding[0]
    seen = starts + dilation * np.arange(taps)[:, None]
    return np.where(seen < inputs, seen, _ABSENT)


# Positive floats sort as their bits do, so one integer holds both an edge's rank and its number.
@jit
def _weigh(
    x: np.ndarray, sources: np.ndarray, magnitudes: np.ndarray, weights: np.ndarray, bits: np.ndarray, keys: np.ndarray
) -> int:
    for edge in range(len(sources)):
        weights[edge] = min(abs(x[sources[edge]]) * magnitudes[edge], _LARGEST)
    count = 0
    for edge in range(len(sources)):
        keys[count] = np.int64(bits[edge]) << _EDGE_BITS | edge
        count += bits[edge] > 0
    return count


# The elder rule. A component that dies as it is born leaves no point, so the order of equal edges does not matter.
@jit
def _pair(
    ascending: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    parents: np.ndarray,
    births: np.ndarray,
    points: np.ndarray,
) -> int:
    parents[:] = _ABSENT
    count = 0
    for rank in range(len(ascending) - 1, -1, -1):
        edge = ascending[rank] & (1 << _EDGE_BITS) - 1
        weight = weights[edge]
        elder, younger = _root(parents, births, sources[edge], weight), _root(parents, births, targets[edge], weight)
        if elder != younger:
            if births[elder] < births[younger]:
                elder, younger = younger, elder
            parents[younger] = elder
            if births[younger] > weight:
                points[count, 0], points[count, 1] = births[younger], weight
                count += 1
    for vertex in range(len(parents)):
        if parents[vertex] == vertex:
            points[count, 0], points[count, 1] = births[vertex], 0
            count += 1
    return count


@step
def _root(parents: np.ndarray, births: np.ndarray, vertex: int, weight: float) -> int:
    """Return the eldest vertex of a vertex's component. One that is still absent is born at `weight`."""
    if parents[vertex] == _ABSENT:
        parents[vertex], births[vertex] = vertex, weight
    while parents[vertex] != vertex:
        parents[vertex] = parents[parents[vertex]]
        vertex = parents[vertex]
    return vertex
