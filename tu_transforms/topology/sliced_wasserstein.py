"""The sliced Wasserstein distance from planar diagrams to a fixed set of others, without a sort for each pair.

Along a direction, a point and its image on the diagonal bound an interval. Let a(t) count a diagram's intervals
that cover t. The sorted L1 difference between two diagrams, each with the other's images added, is the integral of
|a - b|, which is that of a + b - 2 min(a, b). The graph of `a` is cut into *bars* of height 1, and the integral of
the minimum is then the overlap of bars at the same height. One bar meets those of all the others in one vector loop.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy import uintp

from tu_transforms.topology.jit import jit
from tu_transforms.topology.simd import PANEL, add_overlaps, aligned

DIRECTIONS = 50

_ANGLES = np.pi * (np.arange(DIRECTIONS) / DIRECTIONS - 0.5)
_ROUNDING = 2e-6  # Of float32 overlaps, as a share of both areas.

Diagrams = Sequence[np.ndarray] | np.ndarray


class _Bars(NamedTuple):
    """The bars of several diagrams along one direction, diagram after diagram. Each has one for each point."""

    bounds: np.ndarray  # Where each diagram's begin.
    heights: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


class _Shelves(NamedTuple):
    """The bars of up to `PANEL` diagrams, by height. A row holds a start for each diagram, then an end for each."""

    first: np.ndarray  # The first row of each height.
    rows: np.ndarray  # A place without a bar holds zeros, and so overlaps nothing.


class SlicedWasserstein:
    """Gives distances to some diagrams, each an array of (birth, death) rows with birth above death.

    It takes about 2 kB for each of their points, and threads may share it.

    >>> SlicedWasserstein([np.array([[3, 1]])])([np.array([[3, 1]]), np.empty((0, 2))]).round(2).tolist()
    [[0.0], [0.9]]
    """

    def __init__(self, diagrams: Diagrams) -> None:
        self._areas = _areas(diagrams)
        self._panels = [_shelves(diagrams[first : first + PANEL]) for first in range(0, len(diagrams), PANEL)]

    def __call__(self, diagrams: Diagrams) -> np.ndarray:
        """Return a row of distances for each diagram."""
        overlaps = np.zeros((len(self._panels), len(diagrams), PANEL))
        for direction, bars in enumerate(_bars(diagrams)):
            for shelves, out in zip(self._panels, overlaps, strict=True):
                out += _overlaps(bars, shelves[direction])
        areas = _areas(diagrams)[:, None] + self._areas
        found = areas - 2 * np.hstack(list(overlaps))[:, : len(self._areas)] / DIRECTIONS
        return np.where(found > _ROUNDING * areas, found, 0)


def _areas(diagrams: Diagrams) -> np.ndarray:
    """Return the integral of each diagram's count, averaged over the directions."""
    width = np.abs(np.cos(_ANGLES) - np.sin(_ANGLES)).mean() / 2
    return width * np.array([(points[:, 0].astype(np.float64) - points[:, 1]).sum() for points in diagrams])


def _bars(diagrams: Diagrams) -> Iterator[_Bars]:
    """Yield the bars along each direction."""
    bounds = np.cumsum([0, *map(len, diagrams)])
    points = np.concatenate(list(diagrams), dtype=np.float64)
    longest = int(np.diff(bounds).max())
    middles = np.concatenate([np.sort(own.sum(axis=1)) / 2 for own in np.split(points, bounds[1:-1])])
    for cosine, sine in zip(np.cos(_ANGLES), np.sin(_ANGLES), strict=True):
        own, images = np.empty((2, len(diagrams), longest + 1), np.float32)
        _project(points, middles, bounds, cosine, sine, own, images)
        own.sort(axis=1)
        bars = _Bars(bounds, np.empty(len(points), np.uint32), *np.empty((2, len(points)), np.float32))
        starts, ends = (images, own) if cosine > sine else (own, images)
        _sweep(starts, ends, np.empty(longest + 2, np.float32), bars)
        yield bars


def _overlaps(bars: _Bars, shelves: _Shelves) -> np.ndarray:
    sums = np.zeros((len(bars.bounds) - 1, PANEL), np.float32)
    latest, links = np.full(len(shelves.first), -1, np.int32), np.empty((len(bars.heights), 2), np.int32)
    _add_overlaps(bars, shelves, latest, links, sums)
    return sums


def _shelves(diagrams: Diagrams) -> list[_Shelves]:
    return [_shelve(bars) for bars in _bars(diagrams)]


def _shelve(bars: _Bars) -> _Shelves:
    owners = np.repeat(np.arange(len(bars.bounds) - 1), np.diff(bars.bounds))
    groups = bars.heights.astype(np.int64) * PANEL + owners
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    depths = np.zeros(bars.heights.max(initial=0) + 1, np.int64)
    np.maximum.at(depths, bars.heights, ranks + 1)
    first = np.cumsum([0, *depths])
    rows = aligned(first[-1] * 2 * PANEL, np.float32).reshape(-1, 2, PANEL)
    rows[first[bars.heights] + ranks, :, owners] = np.stack([bars.starts, bars.ends], axis=1)
    return _Shelves(first, rows)


@jit
def _project(
    points: np.ndarray,
    middles: np.ndarray,
    bounds: np.ndarray,
    cosine: float,
    sine: float,
    own: np.ndarray,
    images: np.ndarray,
) -> None:
    """Write a row for each diagram, padded with infinities. The images come out ascending, as `middles` does."""
    for diagram in range(len(own)):
        first, size = bounds[diagram], bounds[diagram + 1] - bounds[diagram]
        for k in range(size):
            own[diagram, k] = points[uintp(first + k), 0] * cosine + points[uintp(first + k), 1] * sine
        for k in range(size):
            images[diagram, k] = middles[uintp(first + (k if cosine + sine > 0 else size - 1 - k))] * (cosine + sine)
        for k in range(size, own.shape[1]):
            own[diagram, uintp(k)] = images[diagram, uintp(k)] = np.inf


# A bar is written at every step, and kept only if the step was an end. No branch here could be predicted.
@jit
def _sweep(starts: np.ndarray, ends: np.ndarray, opened: np.ndarray, bars: _Bars) -> None:
    for diagram in range(len(starts)):
        first, begun, ended = bars.bounds[diagram], 0, 0
        for _ in range(2 * (bars.bounds[diagram + 1] - first)):
            start, end, height = starts[diagram, uintp(begun)], ends[diagram, uintp(ended)], begun - ended
            bar = uintp(first + ended)
            bars.heights[bar], bars.starts[bar], bars.ends[bar] = height - 1, opened[uintp(height)], end
            opened[uintp(height + 1)] = start
            begins = (start <= end) | (height == 0)
            begun, ended = begun + begins, ended + 1 - begins


# The bars of all diagrams are linked by height first, so that a height's rows are fetched from memory once.
@jit
def _add_overlaps(bars: _Bars, shelves: _Shelves, latest: np.ndarray, links: np.ndarray, sums: np.ndarray) -> None:
    for diagram in range(len(sums)):
        for bar in range(bars.bounds[diagram], bars.bounds[diagram + 1]):
            height = min(bars.heights[uintp(bar)], np.uint32(len(latest) - 1))
            links[uintp(bar), 0], links[uintp(bar), 1], latest[height] = latest[height], diagram, bar
    for height in range(len(latest) - 1):
        first, last, bar = shelves.first[height], shelves.first[height + 1], latest[height]
        while bar >= 0:
            at = uintp(bar)
            add_overlaps(shelves.rows, first, last, bars.starts[at], bars.ends[at], sums[uintp(links[at, 1])])
            bar = links[at, 0]
