"""The layout of a shape, and the loops over it. They are too short to be worth a call of NumPy each."""

import math

import numpy as np

from tu_transforms.drift.cells import BELOW, CELLS
from tu_transforms.topology.jit import jit, step

RANKS = 16
SHARES = slice(0, CELLS)
QUANTILES = slice(CELLS, CELLS + RANKS)
COUNT, VOLUME, SPREAD, LUMP, WIDTH = range(QUANTILES.stop, QUANTILES.stop + 5)
"""A shape's records, those of one window, how much one record varies, and the share of its commonest level."""

STEPS = 8
"""A level is a value in eighths of a standard deviation, which is too coarse to give a record away."""

_FIRST_VALUE = BELOW.start
_SHARE_WEIGHT = 3  # To move every record to another category counts as so many standard deviations.
_PARTIAL, _MOST_WINDOWS = 0.8, 50
_TINY = 1e-12


@jit
def fill_columns(counts: np.ndarray, totals: np.ndarray, squares: np.ndarray, shape: np.ndarray) -> None:
    """Fill the columns' rows from the flat sums of their cells, in each of which levels lie evenly around their mean.

    Each quantile is the mean of its sixteenth of the records, so that a rare value moves it by degrees.
    """
    for column in range(len(counts) // CELLS):
        row, first = shape[column], column * CELLS
        for cell in range(CELLS):
            row[COUNT] += counts[first + cell]
        for cell in range(CELLS):
            row[cell] = counts[first + cell] / max(row[COUNT], _TINY)
        present, start = max(_present(row), _TINY), 0.0
        for cell in range(CELLS):
            count = max(counts[first + cell], _TINY)
            mean = totals[first + cell] / count
            variance = max(squares[first + cell] / count - mean**2, 0)
            if variance < 0.01:
                row[LUMP] = max(row[LUMP], row[cell])
            if cell >= _FIRST_VALUE and row[cell]:
                _add_to_quantiles(row, start, row[cell] / present, mean, math.sqrt(12 * variance))
                start += row[cell] / present


@step
def _add_to_quantiles(row: np.ndarray, start: float, share: float, mean: float, width: float) -> None:
    earlier = 0.0
    for rank in range(RANKS):
        below = min(max(((rank + 1) / RANKS - start) / max(share, _TINY), 0), 1)
        running = share * below * (mean + width * (below - 1) / 2)
        row[CELLS + rank] += (running - earlier) * RANKS / STEPS
        earlier = running


@jit
def fill_spreads(shape: np.ndarray, counted: np.ndarray) -> None:
    """`counted` says how many of each signal's first cells are compared by their shares."""
    for signal in range(len(shape)):
        row, mean, variance, by_shares = shape[signal], 0.0, 0.0, 0.0
        for rank in range(CELLS, CELLS + RANKS):
            mean += row[rank] / RANKS
        for rank in range(CELLS, CELLS + RANKS):
            variance += (row[rank] - mean) ** 2 / RANKS
        for cell in range(counted[signal]):
            by_shares += math.sqrt(max(row[cell] * (1 - row[cell]), 0))
        row[SPREAD] = math.sqrt(variance) + _SHARE_WEIGHT / 3 * by_shares


@jit
def fill_distances(shape: np.ndarray, other: np.ndarray, counted: np.ndarray, out: np.ndarray) -> None:
    """Write each signal's distance in the first row of `out`, and the part that chance has in the second."""
    for signal in range(len(shape)):
        out[0, signal] = _distance(shape[signal], other[signal], counted[signal])
        out[1, signal] = _chance(shape[signal], other[signal])


@jit
def fill_nearest(shape: np.ndarray, others: np.ndarray, counted: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
    """The same for the nearest of some shapes, whose row goes to `rows`."""
    for signal in range(len(shape)):
        row, nearest, least = shape[signal], 0, math.inf
        for place in range(len(others)):
            distance = _distance(row, others[place, signal], counted[signal])
            if distance < least:
                nearest, least = place, distance
        other = others[nearest, signal]
        for place in range(WIDTH):
            rows[signal, place] = other[place]
        out[0, signal] = least * _unexplained(row, other, _usual_volume(others, signal))
        out[1, signal] = _chance(row, other)


@step
def _present(row: np.ndarray) -> float:
    total = 0.0
    for cell in range(_FIRST_VALUE, CELLS):
        total += row[cell]
    return total


@step
def _distance(row: np.ndarray, other: np.ndarray, counted: int) -> float:
    if not (row[COUNT] > 0 and other[COUNT] > 0):
        return math.inf
    by_values = moved = balance = 0.0
    for rank in range(CELLS, CELLS + RANKS):
        by_values += abs(row[rank] - other[rank]) / RANKS
    for cell in range(counted):
        moved += abs(row[cell] - other[cell])
        balance += row[cell] - other[cell]
    return by_values * min(_present(row), _present(other)) + _SHARE_WEIGHT * (moved + abs(balance)) / 2


@step
def _chance(row: np.ndarray, other: np.ndarray) -> float:
    variance = 1 / max(row[COUNT], 1) + 1 / max(other[COUNT], 1)
    return float(other[SPREAD] * math.sqrt(variance) + variance)


@step
def _usual_volume(others: np.ndarray, signal: int) -> float:
    """Return the largest volume that at most a third of the others lie below."""
    usual = 0.0
    for place in range(len(others)):
        volume, below = others[place, signal, VOLUME], 0
        for rival in range(len(others)):
            below += others[rival, signal, VOLUME] < volume
        if below <= len(others) // 3:
            usual = max(usual, volume)
    return usual


@step
def _unexplained(row: np.ndarray, other: np.ndarray, usual_volume: float) -> float:
    """A window with few records may be a part of a usual one. Return the share of its move that no part can hold."""
    part = min(max(row[VOLUME] / max(usual_volume, _TINY), 1e-3), 1)
    moved = unexplained = 0.0
    for cell in range(CELLS):
        moved += max(row[cell] - other[cell], 0)
        unexplained += max(row[cell] - other[cell] / part, 0)
    if part < _PARTIAL and moved > 0 and other[COUNT] < _MOST_WINDOWS * other[VOLUME]:
        return max(unexplained / max(moved, _TINY), 1e-3)
    return 1.0
