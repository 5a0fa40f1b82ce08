"""Finish the tree by Borůvka's rounds on the whole graph, for the components that the heavy edges left apart.

The heaviest edge out of any component belongs to a maximum spanning tree. So one component may sit each round out,
and by choosing the largest, the *giant*, most of the kernel is never read. The other columns are the *stragglers*.
"""

import numpy as np
from numpy import uintp

from tu_transforms.topology.jit import step
from tu_transforms.topology.simd import (
    BLOCKS,
    INDEX,
    STRIP,
    bits,
    cheapest_blocks,
    count_bits,
    heaviest_product,
    lowest_bit,
    prefetch,
)
from tu_transforms.topology.tables import COSTS_PER_OCTAVE, MAX_COST, Scratch, Tables

# Two costs are each rounded down by less than 1, and a row's logarithm is off by less than 0.3 either way. So the
# heaviest edge costs less than 2.6 more than the cheapest, and being an integer, at most 2 more.
_SLACK = 2
_VOTERS = 16
_UNSCANNED = 0x7FFFFFFF << 32  # Above every key.


@step
def join_stragglers(tables: Tables, scratch: Scratch, largest: float, tree: np.ndarray, found: int) -> None:
    """Write the remaining weights to `tree`, from `found` on. `largest` is the record's largest magnitude."""
    _set_row_costs(tables, scratch, largest)
    for j in range(tables.n):
        scratch.scanned[j] = _UNSCANNED | j
    for i in range(tables.m):
        scratch.walked[i] = 0
    while found < tables.n - 1:
        giant = _guess_giant(scratch, tables.n)
        stragglers, components = _list_stragglers(scratch, tables.n, giant)
        _scan_columns(tables, scratch, components)
        _walk_rows(tables, scratch, stragglers)
        found = _merge(scratch, components, giant, tree, found)
        # The giant picked no edge, so it is still a root and its own columns still point at it.
        for k in range(stragglers):
            _find(scratch, scratch.stragglers[k])


# A float's bits are a logarithm, linear within each octave. A parabola brings the error below 0.008 octaves.
@step
def _set_row_costs(tables: Tables, scratch: Scratch, largest: float) -> None:
    for i in range(len(scratch.a)):
        scratch.outside[i] = scratch.a[i]
    for i in range(len(scratch.a)):
        ratio = bits(scratch.a[i] / largest)
        linear = np.float32(np.int32(0x3F800000 - ratio)) * np.float32(2.0**-23)
        fraction = np.float32(np.int32(ratio & 0x7FFFFF)) * np.float32(2.0**-23)
        octaves = linear - np.float32(0.3466) * fraction * (np.float32(1) - fraction)
        scratch.row_costs[i] = min(np.int32(octaves * np.float32(COSTS_PER_OCTAVE)), np.int32(MAX_COST))
    for place in range(tables.block):
        for block in range(BLOCKS):
            cost = scratch.row_costs[uintp(block * tables.block + place)]
            scratch.outside_costs[uintp(place * BLOCKS + block)] = cost


@step
def _guess_giant(scratch: Scratch, n: int) -> int:
    """The commonest component among a few columns. A wrong guess costs only time."""
    winner = 0
    for k in range(_VOTERS):
        candidate, votes = scratch.parent[uintp(k * n // _VOTERS)], 0
        for voter in range(_VOTERS):
            votes += scratch.parent[uintp(voter * n // _VOTERS)] == candidate
        winner = max(winner, votes << 32 | candidate)
        if 2 * votes >= _VOTERS:
            break
    return winner & INDEX


@step
def _list_stragglers(scratch: Scratch, n: int, giant: int) -> tuple[int, int]:
    """List the stragglers and their components, and link each component's columns into a ring."""
    stragglers = components = 0
    for j in range(n):
        scratch.stragglers[uintp(stragglers)] = j
        stragglers += scratch.parent[j] != giant
    for k in range(stragglers):
        j = scratch.stragglers[k]
        scratch.next_member[j] = j
        scratch.live[uintp(components)] = j
        components += scratch.parent[j] == j
    for k in range(stragglers):
        j = scratch.stragglers[k]
        root = scratch.parent[j]
        # Swapping successors splices two rings, and leaves the root's alone when j is the root.
        scratch.next_member[j], scratch.next_member[root] = scratch.next_member[root], scratch.next_member[j]
    return stragglers, components


@step
def _scan_columns(tables: Tables, scratch: Scratch, components: int) -> None:
    """Set each component's best edge to the heaviest between one of its columns and a row outside it."""
    lone = 0
    for k in range(components):
        root = scratch.live[k]
        scratch.hooked[uintp(lone)] = root
        lone += scratch.next_member[root] == root
    _scan_lone_columns(tables, scratch, lone)
    for k in range(components):
        root = scratch.live[k]
        if scratch.next_member[root] != root:
            scratch.best[root] = _scan_component(tables, scratch, root)


# A lone column has no edge to its own rows in the tables. Each pass takes one more block of the columns that have
# any left, so no branch depends on the data, and memory fetches a block long before its turn.
@step
def _scan_lone_columns(tables: Tables, scratch: Scratch, count: int) -> None:
    columns, waiting = scratch.hooked, 0
    for k in range(count):
        j = np.int64(columns[k])
        ahead = np.int64(columns[min(k + 2, count - 1)]) * tables.block
        for line in range(ahead, ahead + min(tables.block, 32)):
            prefetch(tables.costs, line * BLOCKS)
        blocks = _candidate_blocks(tables, scratch, j)
        if count_bits(blocks) > BLOCKS // 4:
            scratch.best[uintp(j)] = scratch.scanned[uintp(j)] = _scan_blocks(tables, scratch, j, blocks)
        else:
            scratch.scanned[uintp(j)] = 0
            waiting += _queue(tables, scratch, waiting, j, blocks)
    while waiting:
        count, waiting = waiting, 0
        for k in range(count):
            j, blocks = np.int64(columns[k]), np.int64(scratch.blocks[k])
            key = _scan_rows(tables, scratch, j, lowest_bit(blocks) * tables.block, tables.block)
            key = max(scratch.scanned[uintp(j)], key & ~INDEX | tables.home[uintp(key & INDEX)])
            scratch.best[uintp(j)] = scratch.scanned[uintp(j)] = key
            waiting += _queue(tables, scratch, waiting, j, blocks & blocks - 1)


@step
def _queue(tables: Tables, scratch: Scratch, place: int, j: int, blocks: int) -> bool:
    """Note a column's blocks at that place, start fetching the first, and say whether there is one."""
    scratch.hooked[uintp(place)], scratch.blocks[uintp(place)] = j, blocks
    at = (j * tables.m + lowest_bit(blocks) * tables.block) * (blocks != 0)
    prefetch(tables.columns, at)
    prefetch(tables.columns, at + STRIP - 1)
    prefetch(tables.columns, at + tables.block - 1)
    return blocks != 0


# Components only grow. So a column's last result still stands if it leads outside, and is an upper bound otherwise.
@step
def _scan_component(tables: Tables, scratch: Scratch, root: int) -> int:
    best, j = 0, root
    while True:
        key = scratch.scanned[j]
        best = max(best, key * (scratch.parent[uintp(key & INDEX)] != root))
        j = scratch.next_member[j]
        if j == root:
            break
    hidden = False
    while True:
        if scratch.scanned[j] >> 32 > best >> 32:
            if not hidden:
                hidden = True
                _show_rows(tables, scratch, root, np.bool_(False))
            column = np.int64(j)
            scratch.scanned[j] = _scan_blocks(tables, scratch, column, _candidate_blocks(tables, scratch, column))
            best = max(best, scratch.scanned[j])
        j = scratch.next_member[j]
        if j == root:
            break
    if hidden:
        _show_rows(tables, scratch, root, np.bool_(True))
    return best


@step
def _show_rows(tables: Tables, scratch: Scratch, root: int, shown: bool) -> None:
    """Hide the rows of a component from the column scans, or show them again."""
    j, size = root, np.uint32(tables.block)
    while True:
        for k in range(tables.first_resident[j], tables.first_resident[uintp(j + 1)]):
            i = tables.residents[k]
            scratch.outside[i] = scratch.a[i] if shown else np.float32(0)
            scratch.outside_costs[uintp(i % size * BLOCKS + i // size)] = scratch.row_costs[i] if shown else MAX_COST
        j = scratch.next_member[j]
        if j == root:
            break


# Costs only rule blocks out. If even the cheapest edge saturates its byte, every block stays a candidate.
@step
def _candidate_blocks(tables: Tables, scratch: Scratch, j: int) -> int:
    return cheapest_blocks(tables.costs, j * tables.block * BLOCKS, scratch.outside_costs, _SLACK)


@step
def _scan_blocks(tables: Tables, scratch: Scratch, j: int, blocks: int) -> int:
    """The key of column j's heaviest edge within the given blocks, pointing at its row's home."""
    size = tables.block
    if count_bits(blocks) > BLOCKS // 4:
        blocks, size = 1, tables.m
    best = 0
    while blocks:
        best = max(best, _scan_rows(tables, scratch, j, lowest_bit(blocks) * size, size))
        blocks &= blocks - 1
    return best & ~INDEX | tables.home[uintp(best & INDEX)]


@step
def _scan_rows(tables: Tables, scratch: Scratch, j: int, start: int, size: int) -> int:
    """The key of column j's heaviest edge to some rows and a few after them. Those past the last weigh nothing."""
    return heaviest_product(tables.columns, j * tables.m, scratch.outside, start, min(start + size, tables.m))


@step
def _walk_rows(tables: Tables, scratch: Scratch, stragglers: int) -> None:
    """Raise each component's best edge to the heaviest between one of its rows and a column outside it."""
    for k in range(_rows_to_walk(tables, scratch, stragglers)):
        i = scratch.rows[k]
        root = scratch.parent[tables.home[i]]
        to_beat = scratch.best[root] >> 32
        # The zero that ends a row beats nothing.
        start = np.int64(i) * tables.row_stride
        at = start + scratch.walked[i]
        while True:
            key = tables.row_keys[uintp(at)]
            weight = np.int64(bits(scratch.a[i] * np.int32(key >> 32).view(np.float32)))
            if weight <= to_beat:
                break
            if scratch.parent[uintp(key & INDEX)] != root:
                scratch.best[root] = weight << 32 | key & INDEX
                break
            at += 1
        scratch.walked[i] = at - start


@step
def _rows_to_walk(tables: Tables, scratch: Scratch, stragglers: int) -> int:
    """List the rows whose heaviest edge beats their component's best, and return their number."""
    rows = 0
    for k in range(stragglers):
        j = scratch.stragglers[k]
        to_beat = scratch.best[scratch.parent[j]] >> 32
        for resident in range(tables.first_resident[j], tables.first_resident[uintp(j + 1)]):
            i = tables.residents[resident]
            scratch.rows[uintp(rows)] = i
            rows += bits(scratch.a[i] * tables.ranked[0, i]) > to_beat
    return rows


# Picks can form a cycle only if all its weights are equal, so it does not matter which of them is left out. A component
# with no positive edge takes a zero edge to the giant: the graph is complete, so there is one.
@step
def _merge(scratch: Scratch, components: int, giant: int, tree: np.ndarray, found: int) -> int:
    for k in range(components):
        root = scratch.live[k]
        key = scratch.best[root]
        other = _find(scratch, np.uint32(key & INDEX if key >> 32 else giant))
        if other != root:
            scratch.parent[root] = other
            tree[uintp(found)] = key >> 32
            found += 1
    return found


@step
def _find(scratch: Scratch, j: int) -> int:
    """The root above column j, at which the whole path then points."""
    parent = scratch.parent
    root = parent[parent[j]]
    while parent[root] != root:
        root = parent[root]
    while parent[j] != root:
        parent[j], j = root, parent[j]
    return root
