"""Comparing two shares. The loops are compiled, since a window has many small comparisons."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tu_transforms.topology.jit import jit, step

_RARE = 0.1
_SURGE = 3
_REMNANT = 0.1
_ENOUGH = (100, 100, 100, 10)
"""One hour of one segment knows little about a rare class that is suddenly common. With fewer records of the
window's classes than this, a gross move of each finding is held against those of all hours and segments."""
_GROSS_EFFECTS = (0.5, 0.5, 0.5, 1.0)
_RISES_ONLY = (False, True, True, False)


def cohens_h(share: ArrayLike, usual: ArrayLike) -> np.ndarray:
    """Return the difference of two shares on the scale where one record's standard deviation is 1 throughout."""
    return angles(share) - angles(usual)


def angles(shares: ArrayLike) -> np.ndarray:
    return 2 * np.arcsin(np.sqrt(np.minimum(shares, 1)))


def are_manifold(shares: Any, usual: Any) -> Any:
    """Say whether each share is a rare one that has grown several times, or has all but disappeared."""
    has_surged = (shares >= _SURGE * usual) & (shares > 0)
    return (usual <= _RARE) & (has_surged | (shares < _REMNANT * usual))


_is_manifold = step(are_manifold)


def signed_roots(shares: ArrayLike, count: Any, usual: ArrayLike, size: Any) -> np.ndarray:
    """Return the likelihood-ratio test of two shares as a normal score, after a correction for continuity."""
    table = np.empty((5, *np.broadcast(shares, count, usual, size).shape))
    table[0], table[1], table[2], table[3] = shares, count, usual, size
    _fill_signed_roots(table.reshape(5, -1))
    return table[4]


@jit
def _fill_signed_roots(table: np.ndarray) -> None:
    for place in range(table.shape[1]):
        table[4, place] = _signed_root(table[0, place], table[1, place], table[2, place], table[3, place])


@step
def _signed_root(share: float, count: float, usual: float, size: float) -> float:
    pooled = (share * count + usual * size) / (count + size)
    excess = (share - pooled) * count
    if abs(excess) <= 0.5:
        return 0.0
    excess -= math.copysign(0.5, excess)
    deviance = count * _divergence(pooled + excess / count, pooled) + size * _divergence(pooled - excess / size, pooled)
    return math.copysign(math.sqrt(max(2 * deviance, 0)), excess)


@step
def _divergence(share: float, usual: float) -> float:
    share = min(max(share, 0.0), 1.0)
    of_events = share * math.log(share / usual) if share > 0 else 0.0
    return of_events + ((1 - share) * math.log((1 - share) / (1 - usual)) if share < 1 else 0.0)


@jit
def fill_findings(
    shares: np.ndarray, angle: np.ndarray, sizes: np.ndarray, borders: np.ndarray, is_kind: np.ndarray, out: np.ndarray
) -> None:
    """Find the set of cells that has moved most in each finding of each column and row, and that of the rare kinds.

    `shares` and their `angle` are (4, rows, columns, sets), and `sizes` has the numbers of records (4, rows). The four
    are the window, all calibration records, those in its mix of classes, and the same of all hours and segments.
    `borders` part the sets by finding, and `is_kind` is (columns, sets). `out` is (3, rows, columns, findings): the
    effect, its normal score, and the score of the rare kind.
    """
    for row in range(shares.shape[1]):
        for column in range(shares.shape[2]):
            own, turned, records = shares[:, row, column], angle[:, row, column], sizes[:, row]
            for finding in range(len(borders) - 1):
                largest = rarest = (0.0, 0, 0)
                for place in range(borders[finding], borders[finding + 1]):
                    effect, like = _move(turned[:, place], records[2], finding)
                    if effect > largest[0]:
                        largest = effect, place, like
                    is_rare = _is_manifold(own[0, place], own[1, place]) & _is_manifold(own[0, place], own[like, place])
                    if is_rare and is_kind[column, place] and effect > rarest[0]:
                        rarest = effect, place, like
                out[0, row, column, finding] = largest[0]
                for kind, (effect, place, like) in enumerate((largest, rarest)):
                    out[1 + kind, row, column, finding] = _least_score(own[:, place], records, like) if effect else 0


@step
def _move(angle: np.ndarray, size: float, finding: int) -> tuple[float, int]:
    """Return the lesser effect against two expectations, if they agree, and which one stands for the classes."""
    like = 3 if size < _ENOUGH[finding] and abs(angle[0] - angle[3]) >= _GROSS_EFFECTS[finding] else 2
    one, other = angle[0] - angle[1], angle[0] - angle[like]
    counts = one * other > 0 and (one > 0 or not _RISES_ONLY[finding])
    return min(abs(one), abs(other)) if counts else 0.0, like


@step
def _least_score(shares: np.ndarray, sizes: np.ndarray, like: int) -> float:
    overall = _signed_root(shares[0], sizes[0], shares[1], sizes[1])
    return min(abs(overall), abs(_signed_root(shares[0], sizes[0], shares[like], sizes[like])))
