"""The sliced Wasserstein distance between planar diagrams, as an L1 distance between vectors of one size.

Along a direction, let F(t) count a diagram's points that project below t, less those whose image on the diagonal
does. The sorted L1 difference between two diagrams, each with the other's images added, is the integral of |F - F'|.
A vector holds the integral of F over each cell of a grid. Its distances are thus never too large, and fall short
only in cells where F - F' changes sign.
"""

from collections.abc import Sequence

import numpy as np

from tu_transforms.topology.jit import jit, step

DIRECTIONS = 50
CELLS = 128


def vectors(diagrams: Sequence[np.ndarray] | np.ndarray, reach: float, cells: int = CELLS) -> np.ndarray:
    """Return a vector for each diagram. The grid covers births up to `reach`, with an endless cell at either end."""
    angles = np.pi * (np.arange(DIRECTIONS) / DIRECTIONS - 0.5)
    cosines, sines = np.cos(angles), np.sin(angles)
    corners = reach * np.stack([np.zeros(DIRECTIONS), cosines, cosines + sines])
    widths = np.ptp(corners, axis=0) / cells
    axes = np.stack([cosines, sines, -corners.min(axis=0)], axis=1) / widths[:, None]
    found = np.zeros((len(diagrams), DIRECTIONS, cells + 3))
    for points, rows in zip(diagrams, found, strict=True):
        _integrate(np.ascontiguousarray(points, np.float32), axes, rows)
    found *= widths[:, None] / DIRECTIONS
    return found.reshape(len(diagrams), DIRECTIONS * (cells + 3))


def distances(found: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the distance from each row of `found` to each vector that is a column of `columns`."""
    out = np.zeros((len(found), columns.shape[1]))
    _add_gaps(np.ascontiguousarray(found), np.ascontiguousarray(columns, np.float32), out)
    return out


@jit
def _integrate(points: np.ndarray, axes: np.ndarray, rows: np.ndarray) -> None:
    """Fill a row for each direction: the cell below the grid, the grid, a spare cell, and the cell above."""
    for direction in range(len(axes)):
        row = rows[direction]
        along_birth, along_death, origin = axes[direction, 0], axes[direction, 1], axes[direction, 2]
        along_diagonal = (along_birth + along_death) / 2
        for point in range(len(points)):
            birth, death = np.float64(points[point, 0]), np.float64(points[point, 1])
            _add_step(row, origin + birth * along_birth + death * along_death, 1.0)
            _add_step(row, origin + (birth + death) * along_diagonal, -1.0)
        for cell in range(2, len(row) - 2):
            row[cell] += row[cell - 1]
        row[len(row) - 2] = 0


@step
def _add_step(row: np.ndarray, place: float, sign: float) -> None:
    """Record a step of F, as the differences that it makes between the integrals of neighbouring cells."""
    cells = len(row) - 3
    if place < 0:
        row[0] -= sign * place
        row[1] += sign
    elif place >= cells:
        row[cells + 2] -= sign * (place - cells)
    else:
        cell = int(place)
        late = sign * (place - cell)
        row[cell + 1] += sign - late
        row[cell + 2] += late


@jit
def _add_gaps(found: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for record in range(len(found)):
        totals = out[record]
        for cell in range(len(columns)):
            value, others = found[record, cell], columns[cell]
            for other in range(len(others)):
                totals[other] += abs(value - others[other])
