"""Join columns by the edges above a threshold, which the presorted rows yield at a cost of only their number.

Kruskal's algorithm would take these edges before all others, so their maximum spanning forest is part of a maximum
spanning tree. The threshold changes the speed and never the result.
"""

import numpy as np
from numpy import uintp

from tu_transforms.topology.jit import step
from tu_transforms.topology.simd import BLOCKS, INDEX, LANES, bits, copy_heavy, lowest_bit, prefetch, products_above
from tu_transforms.topology.tables import Scratch, Tables

_OCTAVE = 1 << 23  # Doubling a float32 adds this to its bits.


@step
def heaviest_edge(tables: Tables, scratch: Scratch) -> int:
    """The bits of the largest weight, home edges aside."""
    heaviest = np.int32(0)
    for i in range(len(scratch.a)):
        heaviest = max(heaviest, bits(scratch.a[i] * tables.ranked[0, i]))
    return int(heaviest)


@step
def choose_threshold(tables: Tables, scratch: Scratch, heaviest: int, guess: int) -> int:
    """Find weight bits above which the edges are enough to join most columns, and certain to fit in the scratch."""
    room = len(scratch.edges[0]) - LANES
    too_low, fits = -1, heaviest
    stride = _OCTAVE // 8
    threshold = min(max(guess, 0), heaviest - 1)
    while True:
        count = _bound_edges_above(tables, scratch, threshold, room)
        if count > room:
            too_low = threshold
        elif count >= 2 * tables.n:
            return threshold
        else:
            fits = threshold
        if fits == 0 or (too_low >= 0 and fits - too_low <= _OCTAVE // 16384):
            return fits
        # Stride away from the guess until the answer is bracketed, then bisect.
        threshold = max(fits - stride, 0) if too_low < 0 else min(too_low + stride, (too_low + fits) // 2)
        stride = min(2 * stride, 256 * _OCTAVE)


# A row whose edge at place 2**k is not above the threshold has at most 2**k - 1 edges that are.
@step
def _bound_edges_above(tables: Tables, scratch: Scratch, threshold: int, enough: int) -> int:
    bound = 0
    for k in range(len(tables.ranked)):
        rows = np.int32(0)
        for i in range(len(scratch.a)):
            rows = np.int32(rows + (bits(scratch.a[i] * tables.ranked[k, i]) > np.int32(threshold)))
        bound += int(rows) * min(1 << k, tables.n - (1 << k))
        if rows == 0 or bound > enough:
            break
    return bound


# Rounding is monotone, so scaling leaves a row sorted: the first edge that is too light ends it.
@step
def collect_edges(tables: Tables, scratch: Scratch, threshold: int) -> int:
    """List the edges above the threshold, each from its row's home to its column, and return their number."""
    rows = 0
    for first in range(0, tables.m, BLOCKS):
        heavy = products_above(scratch.a, tables.ranked, first, threshold)
        while heavy:
            row = first + lowest_bit(heavy)
            prefetch(tables.row_keys, row * tables.row_stride)
            scratch.rows[uintp(rows)] = row
            rows, heavy = rows + 1, heavy & heavy - 1
    count = 0
    for k in range(rows):
        i = scratch.rows[k]
        at = np.int64(i) * tables.row_stride
        while True:
            taken = copy_heavy(tables.row_keys, at, scratch.a[i], tables.home[i], threshold, scratch.edges, count)
            count += taken
            if taken < LANES:
                break
            at += LANES
    return count


@step
def span_edges(scratch: Scratch, n: int, count: int, tree: np.ndarray) -> int:
    """Run Borůvka's rounds on the listed edges, write the forest's weights to `tree`, and return their number."""
    for j in range(n):
        scratch.parent[j] = j
        scratch.live[j] = j
        scratch.best[j] = 0
    live, found = n, 0
    while count:
        _pick_edges(scratch, count)
        first = found
        live, found = _hook(scratch, live, found)
        _point_at_roots(scratch, first, found)
        count = _drop_inner_edges(scratch, count)
    # Columns hooked in later rounds point at their final roots first.
    for k in range(found):
        j = scratch.hooked[uintp(found - 1 - k)]
        scratch.parent[j] = scratch.parent[scratch.parent[j]]
    for k in range(found):
        tree[k] = scratch.hook_weights[k]
    return found


@step
def _pick_edges(scratch: Scratch, count: int) -> None:
    weights, sources, targets = scratch.edges
    for e in range(count):
        weight, u, v = np.int64(weights[e]) << 32, sources[e], targets[e]
        scratch.best[u] = max(scratch.best[u], weight | v)
        scratch.best[v] = max(scratch.best[v], weight | u)


# Among equal weights each component picks the highest neighbour, so the only cycles are pairs that pick each other.
# The higher of such a pair stays a root. The loop is free of branches because none of them could be predicted.
@step
def _hook(scratch: Scratch, live: int, found: int) -> tuple[int, int]:
    roots = 0
    for k in range(live):
        u = scratch.live[k]
        key = scratch.best[u]
        v = key & INDEX
        stays = (scratch.best[uintp(v)] & INDEX == u) & (u > v)
        hooks = (key != 0) & ~stays
        scratch.parent[u] = u + (v - u) * hooks
        scratch.hook_weights[uintp(found)] = key >> 32
        scratch.hooked[uintp(found)] = u
        found += hooks
        scratch.live[uintp(roots)] = u
        roots += (key != 0) & stays
    for k in range(roots):
        scratch.best[scratch.live[k]] = 0
    return roots, found


@step
def _point_at_roots(scratch: Scratch, start: int, stop: int) -> None:
    parent = scratch.parent
    moved = True
    while moved:
        moved = False
        for k in range(start, stop):
            j = scratch.hooked[uintp(k)]
            above = parent[parent[parent[j]]]
            parent[j] = parent[above]
            moved |= parent[j] != above


@step
def _drop_inner_edges(scratch: Scratch, count: int) -> int:
    weights, sources, targets = scratch.edges
    kept = 0
    for e in range(count):
        weight, u, v = weights[e], scratch.parent[sources[e]], scratch.parent[targets[e]]
        weights[uintp(kept)], sources[uintp(kept)], targets[uintp(kept)] = weight, u, v
        kept += u != v
    return kept
