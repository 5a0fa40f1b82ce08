"""What the spanning-tree kernel keeps in memory: tables made once per layer, and scratch space made once per thread."""

from typing import NamedTuple

import numpy as np

from tu_transforms.topology.simd import BLOCKS, LANES, aligned
from tu_transforms.topology.sorting import RUN

COSTS_PER_OCTAVE = 32
"""A *cost* is a logarithm in one byte: it grows by this much each time that a weight halves."""

MAX_COST = 255


class Tables(NamedTuple):
    """The magnitudes of a kernel, in the orders in which they are read.

    A row's *home* is the column of its heaviest edge. That edge is in `top`, and in none of the other tables.
    """

    m: int
    n: int
    top: np.ndarray
    home: np.ndarray
    residents: np.ndarray  # The rows, grouped by home.
    first_resident: np.ndarray  # Where each column's group starts.
    row_keys: np.ndarray  # Each row's keys, descending, then at least one zero.
    row_stride: int
    ranked: np.ndarray  # ranked[k, i] is the weight at place 2**k, counting from one, of row i's keys, or 0.
    columns: np.ndarray  # The transposed kernel, flat.
    costs: np.ndarray  # Of `columns`, relative to each column's largest, interleaved so that a lane sees one block.
    block: int  # Rows in a block.


class Scratch(NamedTuple):
    """The state of one record. A *component* is a set of columns that the tree has joined, named by one of them."""

    a: np.ndarray  # The magnitudes of the record.
    outside: np.ndarray  # `a`, with zeros for the rows of the component being scanned.
    row_costs: np.ndarray
    outside_costs: np.ndarray  # Of `outside`, interleaved like `Tables.costs`.
    rows: np.ndarray
    edges: tuple[np.ndarray, np.ndarray, np.ndarray]  # Weight bits and both ends.
    parent: np.ndarray  # A forest on the columns, with a tree for each component.
    best: np.ndarray  # The key of each component's heaviest edge so far.
    live: np.ndarray  # The components that take part in a round.
    hooked: np.ndarray  # The columns that have ceased to be roots, in order. Later, those that wait for a scan.
    hook_weights: np.ndarray
    stragglers: np.ndarray
    next_member: np.ndarray  # A ring through the columns of each component.
    blocks: np.ndarray
    scanned: np.ndarray  # The key that each column's last scan found.
    walked: np.ndarray  # How many of each row's keys are known to lie inside its component.
    sorted: np.ndarray


def build_tables(magnitudes: np.ndarray) -> Tables:
    """Lay out a finite, non-negative float32 kernel of shape (m, n)."""
    m, n = magnitudes.shape
    home = magnitudes.argmax(axis=1)
    top = magnitudes[np.arange(m), home]
    columns = aligned(m * n + BLOCKS, np.float32)
    transposed = columns[: m * n].reshape(n, m)
    transposed[:] = magnitudes.T
    transposed[home, np.arange(m)] = 0

    # A stride with a large power of two in it would put the heads of all rows into the same few cache sets.
    row_stride = n + LANES if n % (4 * LANES) == 0 else n
    row_keys = aligned(m * row_stride + LANES, np.int64)
    keys = row_keys[: m * row_stride].reshape(m, row_stride)[:, :n]
    keys[:] = transposed.T.view(np.int32)
    keys <<= 32
    keys |= np.arange(n)
    keys[:, ::-1].sort(axis=1)
    places = 2 ** np.arange(max(n - 1, 1).bit_length()) - 1

    block = -(-m // BLOCKS)
    ranked = aligned(len(places) * block * BLOCKS, np.float32).reshape(len(places), -1)
    ranked.view(np.int32)[:, :m] = keys[:, places].T >> 32
    residents = np.argsort(home, kind="stable")
    return Tables(
        m=m,
        n=n,
        top=top,
        home=home.astype(np.uint32),
        residents=residents.astype(np.uint32),
        first_resident=np.searchsorted(home[residents], np.arange(n + 1)).astype(np.uint32),
        row_keys=row_keys,
        row_stride=row_stride,
        ranked=ranked,
        columns=columns,
        costs=_column_costs(transposed, block),
        block=block,
    )


def magnitudes_of(tables: Tables) -> np.ndarray:
    """The kernel that `build_tables` was given."""
    magnitudes = tables.columns[:-BLOCKS].reshape(tables.n, tables.m).T.copy()
    magnitudes[np.arange(tables.m), tables.home] = tables.top
    return magnitudes


def new_scratch(tables: Tables, max_edges: int, size: int) -> Scratch:
    """Make room for one record at a time, with up to `max_edges` heavy edges and a diagram of that size."""
    rows, n = tables.block * BLOCKS, tables.n
    weights, sources, targets = np.empty((3, max_edges + LANES), np.uint32)
    parent, live, hooked, hook_weights, stragglers, next_member = np.empty((6, n + 1), np.uint32)
    return Scratch(
        a=aligned(rows, np.float32),
        outside=np.zeros(rows + BLOCKS, np.float32),
        row_costs=np.empty(rows, np.uint8),
        outside_costs=aligned(rows, np.uint8),
        rows=np.empty(rows + 1, np.uint32),
        edges=(weights, sources, targets),
        parent=parent,
        best=np.zeros(n, np.int64),
        live=live,
        hooked=hooked,
        hook_weights=hook_weights,
        stragglers=stragglers,
        next_member=next_member,
        blocks=np.empty(n, np.int64),
        scanned=np.empty(n, np.int64),
        walked=np.empty(rows, np.uint32),
        sorted=aligned(size + RUN, np.int32),
    )


def _column_costs(transposed: np.ndarray, block: int) -> np.ndarray:
    n, m = transposed.shape
    by_row = np.full((n, BLOCKS * block), MAX_COST, np.uint8)
    with np.errstate(all="ignore"):
        octaves = -np.log2(transposed / transposed.max(axis=1, keepdims=True))
        by_row[:, :m] = np.fmin(COSTS_PER_OCTAVE * octaves, MAX_COST)
    costs = aligned(by_row.size, np.uint8)
    costs.reshape(n, block, BLOCKS)[:] = by_row.reshape(n, BLOCKS, block).transpose(0, 2, 1)
    return costs
