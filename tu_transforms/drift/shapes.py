"""The shape of each signal in a window, how far two shapes are apart, and what the move does to the predictions.

The signals are the watched columns, and then the model's own measures. A shape is one row of numbers for each.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tu_transforms.detectors.features import Arrays
from tu_transforms.drift import shape_loops
from tu_transforms.drift.cells import BELOW, CELLS, INSIDE, UNSEEN, Column
from tu_transforms.drift.shape_loops import COUNT, QUANTILES, RANKS, SHARES, STEPS, VOLUME, WIDTH

MEASURES = ("TU", "flags", "classes")
TU, FLAGS, CLASSES = range(-len(MEASURES), 0)

COLUMN_SUMS = ("cells", "cell_levels", "cell_squares")
REGRESSION_SPREADS = 3
"""A regression's harm is the mean move of its predictions, over so many of their standard deviations."""

_RANKS = (np.arange(RANKS) + 0.5) / RANKS
_LINEAR = 4  # Past so many standard deviations, levels grow with the logarithm.
_MOST_CHANCES = 3.5
_VALUES = slice(BELOW.start, CELLS)
_POINTS = (np.arange(128) + 0.5) / 128
_OFFSETS = np.arange(len(_POINTS)) * 0.618 % 1


def scale_of(column: Column) -> tuple[float, float]:
    """Return the centre and the standard deviation of an ordered column's training values."""
    assert column.edges and column.typical
    return column.typical[len(column.typical) // 2], (column.edges[-1] - column.edges[-2]) / 8


def to_levels(values: np.ndarray, scale: Any) -> np.ndarray:
    levels = np.asarray((np.asarray(values, np.float64) - scale[0]) / scale[1])
    is_far = ~(np.abs(levels) <= _LINEAR)
    if is_far.any():
        far = np.nan_to_num(levels[is_far])
        levels[is_far] = np.sign(far) * (_LINEAR + np.log1p(np.maximum(np.abs(far) - _LINEAR, 0)))
    return levels


def to_values(levels: np.ndarray, scale: Sequence[float]) -> np.ndarray:
    size = np.abs(levels)
    plain = np.minimum(size, _LINEAR) + np.expm1(np.maximum(size - _LINEAR, 0))
    return scale[0] + scale[1] * np.sign(levels) * plain


class Levels:
    """Turns the numbers of some columns, (columns, records), into the measure `levels`. Without an order they are 0."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._ordered = np.flatnonzero([column.is_ordered for column in columns])
        self._scales = (
            np.array([scale_of(column) for column in columns if column.is_ordered]).reshape(-1, 2).T[..., None]
        )

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        found = np.zeros(numbers.shape, np.int8)
        found[self._ordered] = np.rint(to_levels(numbers[self._ordered], self._scales) * STEPS).clip(-127, 127)
        return found


def typical_levels(columns: Sequence[Column], cells: np.ndarray) -> np.ndarray:
    """Return `levels` for records of which only the cells are known."""
    typical = np.zeros((len(columns), CELLS))
    for row, column in zip(typical, columns, strict=True):
        row[_VALUES] = column.typical or 0
    return Levels(columns)(typical)[np.arange(len(columns)), cells]


class Distances(NamedTuple):
    """How far each signal is from another shape, in standard deviations, and how far chance usually takes it.

    A signal that either side has no record of is infinitely far.
    """

    distance: np.ndarray
    chance: np.ndarray

    @property
    def noise(self) -> np.ndarray:
        """How far chance alone can take it."""
        return _MOST_CHANCES * self.chance

    @property
    def is_chance(self) -> np.ndarray:
        return self.distance <= self.noise

    @property
    def excess(self) -> np.ndarray:
        """What is left without the part that chance often adds; NaN if it is unknown."""
        return np.where(np.isfinite(self.distance), np.maximum(self.distance - 1.5 * self.chance, 0), np.nan)

    @property
    def in_chances(self) -> np.ndarray:
        return np.where(np.isfinite(self.distance), self.distance / self.chance, np.nan)


@dataclass(frozen=True)
class Signals:
    """The signals of one reference."""

    columns: tuple[Column, ...]
    swaps: np.ndarray | None
    """(columns, cells, cells): the share of predictions that differ between two cells, or NaN if it is unknown."""
    class_cells: np.ndarray
    """The cell of each class. The rarest share the last."""

    @classmethod
    def of(cls, columns: tuple[Column, ...], swaps: np.ndarray | None, records: Arrays, classes: int) -> "Signals":
        ranks = np.argsort(np.argsort(-np.bincount(records["predicted_class"], minlength=classes), kind="stable"))
        return cls(columns, swaps, np.minimum(ranks, CELLS - 1))

    def __len__(self) -> int:
        return len(self.columns) + len(MEASURES)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def among(self, names: Collection[str]) -> np.ndarray:
        """Say of each column whether it has one of those names."""
        return np.array([name in names for name in self.names], bool)

    @cached_property
    def is_ordered(self) -> np.ndarray:
        return np.array([*(column.is_ordered for column in self.columns), True, False, False])

    @cached_property
    def is_closed(self) -> np.ndarray:
        """Whether each signal takes only some known values."""
        return np.array([column.is_closed or column.is_text for column in self.columns] + [False] * len(MEASURES))

    @cached_property
    def is_ignored(self) -> np.ndarray:
        return np.array([column.is_ignored for column in self.columns] + [False] * len(MEASURES))

    @cached_property
    def are_traits(self) -> bool:
        """Whether the columns are all properties of texts or of images, of which one fault moves several."""
        return bool(self.columns) and all(column.trait for column in self.columns)

    @cached_property
    def _counted(self) -> np.ndarray:
        """How many of each signal's first cells are compared. The quantiles stand for the cells of ordered values."""
        return np.where(self.is_ordered, UNSEEN + 1, CELLS)

    def shape(self, sums: Arrays, count: float, flagged: float, windows: float = 1) -> np.ndarray:
        """Return the shape of a summary's sums. Those of the columns may cover more records than the `count`."""
        shape = np.zeros((len(self), WIDTH))
        if self.columns and np.isfinite(sums.get("cell_levels", np.nan)).all():
            shape_loops.fill_columns(*(np.ascontiguousarray(sums[name]) for name in COLUMN_SUMS), shape)
        if count:
            shape[TU:, COUNT] = count
            shape[TU, INSIDE.start] = 1
            shape[TU, QUANTILES] = special.ndtri(_ranks_in_bins(sums["tu_bins"]))
            shape[FLAGS, :2] = 1 - flagged / count, flagged / count
            shape[CLASSES, SHARES] = np.bincount(self.class_cells, sums["classes"], CELLS) / count
        shape[:, VOLUME] = shape[:, COUNT] / windows
        shape[~self.is_ordered, QUANTILES] = 0
        shape_loops.fill_spreads(shape, self._counted)
        return shape

    def distances(self, shape: np.ndarray, other: np.ndarray) -> Distances:
        """Return how far a shape is from another."""
        found = np.empty((2, len(shape)))
        shape_loops.fill_distances(shape, other, self._counted, found)
        return Distances(found[0], found[1])

    def nearest(self, shape: np.ndarray, others: np.ndarray) -> tuple[Distances, np.ndarray]:
        """Return each signal's distance from the nearest of some shapes, and that one's row."""
        found, rows = np.empty((2, len(shape))), np.empty_like(shape)
        shape_loops.fill_nearest(shape, others, self._counted, found, rows)
        return Distances(found[0], found[1]), rows

    def harm(self, index: int, before: np.ndarray, after: np.ndarray) -> float:
        """Return the share of predictions that a column's move from one row to another changes; NaN if unknown.

        Each quantile goes to the same quantile, which is the least that can explain the move.
        """
        if self.swaps is None or index >= len(self.columns) or np.isnan(self.swaps[index]).all():
            return np.nan
        swaps = np.nan_to_num(self.swaps[index])
        moves = after[SHARES] - before[SHARES]
        if self.is_ordered[index]:
            gaps = np.abs(moves[: BELOW.start]) @ swaps[: BELOW.start] @ np.maximum(before[SHARES], after[SHARES])
            present = min(before[_VALUES].sum(), after[_VALUES].sum())
            if not present:
                return float(min(gaps, 1))
            return float(gaps + present * swaps[self._cells(index, before), self._cells(index, after)].mean())
        gained = np.maximum(moves, 0)
        return float(np.maximum(-moves, 0) @ swaps @ gained / max(gained.sum(), 1e-12))

    def can_harm(self, index: int) -> float:
        """Return the most harm that any change of a column's values is known to do."""
        if self.swaps is None or index >= len(self.columns):
            return 0
        return float(np.nan_to_num(self.swaps[index, _VALUES, _VALUES]).max())

    def median(self, index: int, row: np.ndarray) -> float:
        return float(to_values(np.median(row[QUANTILES]), scale_of(self.columns[index])))

    def described(self) -> list[dict[str, Any]]:
        """Return what `translated` needs to know of the columns."""
        return [
            {
                "name": column.name,
                "scale": scale_of(column) if column.is_ordered else None,
                "values": [[cell, value] for cell, value in column.examples().items() if cell > UNSEEN],
            }
            for column in self.columns
        ]

    def translated(self, index: int, rows: np.ndarray, described: dict[str, Any]) -> np.ndarray | None:
        """Return the rows that another reference made of a column in this one's terms, if it reads the column alike."""
        column = self.columns[index]
        if (described["scale"] is not None) != column.is_ordered or not described["values"]:
            return None
        cells, values = zip(*described["values"], strict=True)
        if isinstance(values[0], str) != column.is_text:
            return None
        found = rows.copy()
        found[:, _VALUES] = 0
        for row, old in zip(found, rows, strict=True):
            if column.is_ordered:
                points = to_values(np.interp(_POINTS, _RANKS, old[QUANTILES]), described["scale"])
                places = np.searchsorted(column.edges or [], points) + BELOW.start
                row[SHARES] += np.bincount(places, minlength=CELLS) * old[_VALUES].sum() / len(points)
                row[QUANTILES] = to_levels(to_values(old[QUANTILES], described["scale"]), scale_of(column))
            else:
                known = np.array(values, object if column.is_text else np.float32)
                row[SHARES] += np.bincount(column.cells(known), old[list(cells)], CELLS)
        return found

    def _cells(self, index: int, row: np.ndarray) -> np.ndarray:
        """Return the cells of evenly spread records. Outside the training range, a level picks between two cells."""
        assert self.swaps is not None
        totals = np.cumsum(row[_VALUES])
        cells = np.searchsorted(totals, _POINTS * totals[-1]) + BELOW.start
        tried = np.flatnonzero(~np.isnan(np.diagonal(self.swaps[index])))
        tried = tried[tried >= BELOW.start]
        column = self.columns[index]
        typical = to_levels(np.array(column.typical)[tried - BELOW.start], scale_of(column))
        places = np.interp(np.interp(_POINTS, _RANKS, row[QUANTILES]), typical, np.arange(len(tried)))
        is_exact = (cells >= INSIDE.start) & (cells < INSIDE.stop) & np.isin(cells, tried)
        return np.where(is_exact, cells, tried[(places + _OFFSETS).astype(int)])


def _ranks_in_bins(counts: np.ndarray) -> np.ndarray:
    """Return where a window's quantiles lie among bins that each hold as many calibration records."""
    ends = np.append(0, np.cumsum(counts))
    return np.interp(_RANKS * ends[-1], ends, np.arange(len(ends)) / len(counts)).clip(0.01, 0.99)
