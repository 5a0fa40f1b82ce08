"""Borůvka's rounds on a convolution's activation graph, whose edges are computed when needed and never stored."""

import numpy as np

from tu_transforms.topology.conv_tables import ConvScratch, ConvTables
from tu_transforms.topology.jit import jit, step
from tu_transforms.topology.simd import bits

_UNBOUNDED = 0x7FFFFFFF
_NONE = -1


# The heaviest edge out of a component is in a maximum spanning tree, so a round may leave out any component. The first
# leaves out the outputs, which are dear to scan, and the others leave out the largest. Edges of weight zero are never
# taken: the zeros that the tree starts with stand for them.
@jit
def span_convolution(tables: ConvTables, scratch: ConvScratch, x: np.ndarray, tree: np.ndarray) -> None:
    """Write the negated bits of a maximum spanning tree's weights, unsorted, for one flat and finite record."""
    _start(scratch, x, tree)
    found, largest = 0, _NONE
    while True:
        _offer_from_inputs(tables, scratch, largest)
        if largest != _NONE:
            _offer_from_outputs(tables, scratch, largest)
        joined = _join(scratch, tree[found:])
        if joined == 0:
            return
        found += joined
        largest = _flatten(scratch)


@step
def _start(scratch: ConvScratch, x: np.ndarray, tree: np.ndarray) -> None:
    for vertex in range(len(scratch.root)):
        scratch.root[vertex] = vertex
        scratch.members[vertex] = 1
        scratch.best[vertex] = 0
        scratch.bound[vertex] = _UNBOUNDED
    for i in range(len(x)):
        scratch.a[i] = abs(x[i])
        scratch.cursor[i] = 0
    for i in range(len(tree)):
        tree[i] = 0


@step
def _offer_from_inputs(tables: ConvTables, scratch: ConvScratch, largest: int) -> None:
    """Let each input that could beat its component's best edge try to."""
    rows, columns = tables.rows, tables.columns
    for y in range(rows.inputs):
        row, row_phase = divmod(y + rows.before, rows.stride)
        for x in range(columns.inputs):
            column, column_phase = divmod(x + columns.before, columns.stride)
            first_list = (row_phase * columns.stride + column_phase) * tables.channels
            first_vertex = (y * columns.inputs + x) * tables.channels
            for channel in range(tables.channels):
                vertex = first_vertex + channel
                root = scratch.root[vertex]
                if root != largest and scratch.bound[vertex] > scratch.best[root]:
                    _walk(tables, scratch, vertex, first_list + channel, row, column)


# Scaling a sorted list keeps it sorted, so its first edge out is the heaviest. Components only grow, so an edge that
# the cursor has passed never leads out again, and all rounds together pass each edge at most once.
@step
def _walk(tables: ConvTables, scratch: ConvScratch, vertex: int, own_list: int, row: int, column: int) -> None:
    """Move an input's cursor to its first edge out, or to the first that is too light to matter in this round."""
    root, a = scratch.root[vertex], scratch.a[vertex]
    height, width = tables.rows.outputs, tables.columns.outputs
    start, end = tables.starts[own_list], tables.starts[own_list + 1]
    entry = start + scratch.cursor[vertex]
    weight = 0
    while entry < end:
        weight = bits(a * tables.weights[entry])
        if weight <= scratch.best[root]:
            break
        y, x = row - tables.targets[entry, 0], column - tables.targets[entry, 1]
        if 0 <= y < height and 0 <= x < width:
            other = scratch.root[len(scratch.a) + (y * width + x) * len(tables.filters) + tables.targets[entry, 2]]
            if other != root:
                scratch.best[root], scratch.partner[root] = weight, other
                break
        entry += 1
    scratch.cursor[vertex] = entry - start
    scratch.bound[vertex] = weight if entry < end else 0


@step
def _offer_from_outputs(tables: ConvTables, scratch: ConvScratch, largest: int) -> None:
    """Let each output that could beat its component's best edge try to. Those of a position and group share a patch."""
    per_group = len(tables.filters) // tables.groups
    vertex = len(scratch.a)
    for row in range(tables.rows.outputs):
        for column in range(tables.columns.outputs):
            for group in range(tables.groups):
                gathered = False
                for channel in range(group * per_group, (group + 1) * per_group):
                    root = scratch.root[vertex]
                    if root != largest and scratch.bound[vertex] > scratch.best[root]:
                        if not gathered:
                            _gather_patch(tables, scratch, row, column, group)
                            gathered = True
                        _scan(scratch, vertex, tables.filters[channel])
                    vertex += 1


@step
def _gather_patch(tables: ConvTables, scratch: ConvScratch, row: int, column: int, group: int) -> None:
    """Copy the inputs under a filter into one run. Padding gets magnitude zero, and so has no edge to offer."""
    rows, columns = tables.rows, tables.columns
    depth = tables.channels // tables.groups
    for tap_row in range(rows.taps):
        y = row * rows.stride + tap_row * rows.dilation - rows.before
        for tap_column in range(columns.taps):
            x = column * columns.stride + tap_column * columns.dilation - columns.before
            slot = (tap_row * columns.taps + tap_column) * depth
            if 0 <= y < rows.inputs and 0 <= x < columns.inputs:
                first = (y * columns.inputs + x) * tables.channels + group * depth
                for i in range(depth):  # Unsigned indices spare the test for a negative one.
                    source, target = np.uint64(first + i), np.uint64(slot + i)
                    scratch.patch_a[target] = scratch.a[source]
                    scratch.patch_root[target] = scratch.root[source]
            else:
                for i in range(depth):
                    scratch.patch_a[np.uint64(slot + i)] = 0


# A vertex's edges out only become fewer, so the heaviest of one round bounds those of all later rounds.
@step
def _scan(scratch: ConvScratch, vertex: int, weights: np.ndarray) -> None:
    """Find an output's heaviest edge out, in loops without branches that the compiler vectorises."""
    root = scratch.root[vertex]
    a, roots, edges = scratch.patch_a, scratch.patch_root, scratch.patch_edge
    heaviest = np.int32(0)
    for i in range(len(weights)):
        edge = np.int32(bits(a[i] * weights[i]) * (roots[i] != root))
        edges[i] = edge
        heaviest = max(heaviest, edge)
    scratch.bound[vertex] = heaviest
    if heaviest > scratch.best[root]:
        where = np.int32(0)
        for i in range(len(weights)):
            where = max(where, np.int32(i * (edges[i] == heaviest)))
        scratch.best[root], scratch.partner[root] = heaviest, roots[where]


# Along a chain of offers the weights never fall, so offers that form a cycle are all equal and any one may be dropped.
@step
def _join(scratch: ConvScratch, tree: np.ndarray) -> int:
    """Take each component's best edge unless it closes a cycle, and return how many were taken."""
    joined = 0
    for vertex in range(len(scratch.root)):
        weight = scratch.best[vertex]
        if weight == 0:
            continue
        scratch.best[vertex] = 0
        small, large = _find(scratch.root, vertex), _find(scratch.root, scratch.partner[vertex])
        if small != large:
            if scratch.members[small] > scratch.members[large]:
                small, large = large, small
            scratch.root[small] = large
            scratch.members[large] += scratch.members[small]
            tree[joined] = -weight
            joined += 1
    return joined


@step
def _flatten(scratch: ConvScratch) -> int:
    """Point every vertex at its root, and return the root of the largest component."""
    largest, most = 0, 0
    for vertex in range(len(scratch.root)):
        root = _find(scratch.root, scratch.root[vertex])
        scratch.root[vertex] = root
        if scratch.members[root] > most:
            largest, most = root, scratch.members[root]
    return largest


@step
def _find(parents: np.ndarray, vertex: int) -> int:
    while parents[vertex] != vertex:
        vertex = parents[vertex]
    return vertex
