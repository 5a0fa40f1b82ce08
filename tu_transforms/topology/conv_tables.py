"""What is prepared once for a convolution: its geometry, and its kernel as the inputs and the outputs see it."""

from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    """One spatial axis. Tap k of output position p reads input position `p * stride + k * dilation - before`."""

    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    before: int


class ConvTables(NamedTuple):
    """A convolution's read-only tables. Vertices are numbered in row-major order, the inputs before the outputs.

    An input meets only the taps of its phase, which is its padded position modulo the strides. All inputs of one phase
    and channel share a list of kernel entries, heaviest first.
    """

    rows: Axis
    columns: Axis
    channels: int
    groups: int
    filters: np.ndarray  # (output channels, taps * channels of a group): the magnitudes that each output sees.
    starts: np.ndarray  # Where the list of each (row phase, column phase, channel) starts, and where the last ends.
    weights: np.ndarray  # Each entry's magnitude.
    targets: np.ndarray  # (entries, 3): how many rows up and columns left each entry's output lies, and its channel.


class ConvScratch(NamedTuple):
    """The working memory of one call. Edge weights are held as their bits, which order as the floats do."""

    a: np.ndarray  # Per input: its magnitude.
    cursor: np.ndarray  # Per input: how many entries of its list are known not to leave its component.
    bound: np.ndarray  # Per vertex: no edge from it that leaves its component is heavier.
    root: np.ndarray  # Per vertex: a union-find forest, flat between rounds.
    members: np.ndarray  # Per root: its number of vertices.
    best: np.ndarray  # Per root: the heaviest edge out so far in this round, or zero.
    partner: np.ndarray  # Per root: the root at that edge's other end.
    patch_a: np.ndarray  # Per input under a filter: its magnitude.
    patch_root: np.ndarray  # Per input under a filter: its root.
    patch_edge: np.ndarray  # Per input under a filter: its edge to the output being scanned.


def build_conv_tables(magnitudes: np.ndarray, rows: Axis, columns: Axis, groups: int) -> ConvTables:
    """Sort the magnitudes, of shape (kh, kw, channels of a group, output channels), leaving out the zeros."""
    depth, filters = magnitudes.shape[2:]
    channels = depth * groups
    tap_row, tap_column, member, output = entries = np.nonzero(magnitudes)
    weights = magnitudes[entries]
    up, row_phase = np.divmod(tap_row * rows.dilation, rows.stride)
    left, column_phase = np.divmod(tap_column * columns.dilation, columns.stride)
    channel = output // (filters // groups) * depth + member
    lists = (row_phase * columns.stride + column_phase) * channels + channel
    order = np.argsort((lists << 32) - weights.view(np.int32))
    return ConvTables(
        rows,
        columns,
        channels,
        groups,
        filters=magnitudes.reshape(-1, filters).T.copy(),
        starts=np.searchsorted(lists[order], np.arange(rows.stride * columns.stride * channels + 1)),
        weights=weights[order],
        targets=np.stack([part[order].astype(np.int32) for part in (up, left, output)], axis=1),
    )


def new_conv_scratch(tables: ConvTables) -> ConvScratch:
    """Allocate the working memory for one thread."""
    filters, patch = tables.filters.shape
    inputs = tables.rows.inputs * tables.columns.inputs * tables.channels
    vertices = inputs + tables.rows.outputs * tables.columns.outputs * filters
    return ConvScratch(
        a=np.empty(inputs, np.float32),
        cursor=np.empty(inputs, np.int32),
        bound=np.empty(vertices, np.int32),
        root=np.empty(vertices, np.int32),
        members=np.empty(vertices, np.int32),
        best=np.empty(vertices, np.int32),
        partner=np.empty(vertices, np.int32),
        patch_a=np.empty(patch, np.float32),
        patch_root=np.empty(patch, np.int32),
        patch_edge=np.empty(patch, np.int32),
    )
