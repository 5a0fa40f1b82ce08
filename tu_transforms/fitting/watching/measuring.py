"""Measuring records by the watched columns. The columns of numbers are measured together, as one matrix."""

from collections.abc import Sequence

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.drift import shapes
from tu_transforms.drift.cells import MISSING, UNSEEN, Column, as_code, as_longest, as_text
from tu_transforms.drift.summariser import UNSEEN as UNSEEN_VALUES
from tu_transforms.storage import files
from tu_transforms.topology.jit import jit

_LONGEST_QUOTE = 40
_MIXER = 1_000_003
_LARGEST = np.finfo(np.float32).max


class ColumnMeasures:
    """Gives the `cells` and `levels` of records, a `fingerprint` of each, and the unseen values that may be quoted."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._numbers = np.flatnonzero([not column.is_text for column in columns])
        self._others = [place for place, column in enumerate(columns) if column.is_text or column.is_cyclic]
        self._quoted = np.array([column.has_few_categories and not column.is_ignored for column in columns], bool)
        self._weights = np.array([pow(_MIXER, power, 2**64) for power in range(len(columns))][::-1], np.uint64)
        numbers = [column for column in columns if not column.is_text]
        self._keys = [column.key for column in numbers]
        self._levels = shapes.Levels(numbers)
        steps = [column.steps() for column in numbers]
        self._starts = np.cumsum([0, *map(len, steps)])
        self._ends = np.concatenate([np.zeros(0), *steps])
        cells = [column.cells(ends) for column, ends in zip(numbers, steps, strict=True)]
        self._cells = np.concatenate([np.zeros(0, np.uint8), *cells])

    def __call__(self, values: Arrays) -> Arrays:
        """Measure values that are given by key."""
        columns = self._columns
        if not columns:
            return {}
        count = len(values[columns[0].key])
        numbers = np.array([values[key] for key in self._keys], np.float32).reshape(-1, count)
        cells = np.empty((count, len(columns)), np.uint8)
        _fill_cells(numbers, self._starts, self._ends, self._cells, self._numbers, cells)
        for place in self._others:
            cells[:, place] = columns[place].cells(values[columns[place].key])
        levels = np.zeros(cells.shape, np.int8)
        levels[:, self._numbers] = self._levels(numbers).T
        measures = {"cells": cells, "levels": levels, "fingerprint": self._fingerprints(numbers, cells)}
        return measures | self._unseen(values, cells)

    def _fingerprints(self, numbers: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """A number counts by its bits, and a text by its cell."""
        bits = cells.T.astype(np.uint32)
        bits[self._numbers] = np.where(np.isnan(numbers), 0, numbers.clip(-_LARGEST, _LARGEST)).view(np.uint32)
        return self._weights @ bits

    def _unseen(self, values: Arrays, cells: np.ndarray) -> Arrays:
        found = {}
        is_unseen = cells == UNSEEN
        for place in np.flatnonzero(self._quoted & is_unseen.any(axis=0)).tolist():
            column = self._columns[place]
            found[UNSEEN_VALUES + column.key] = _quotes(column, values[column.key], is_unseen[:, place])
        for column in (self._columns[place] for place in self._others):
            if column.is_cyclic:
                found[UNSEEN_VALUES + column.key] = as_longest(values[column.key])
        return found


@jit
def _fill_cells(
    numbers: np.ndarray, starts: np.ndarray, ends: np.ndarray, cells: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """Look each number up among the steps of its column. The search has no branch that depends on the number."""
    for column in range(len(numbers)):
        for record in range(numbers.shape[1]):
            value = numbers[column, record]
            first, size = starts[column], starts[column + 1] - starts[column]
            while size > 1:
                half = size // 2
                first += half * (ends[np.uintp(first + half - 1)] < value)
                size -= half
            out[record, places[column]] = MISSING if np.isnan(value) else cells[first]


def _quotes(column: Column, values: np.ndarray, is_unseen: np.ndarray) -> np.ndarray:
    """Return the unseen values as short texts, and empty text for the others."""
    texts = values[is_unseen] if column.is_text else map(as_code, values[is_unseen])
    quotes = np.full(len(values), "", object)
    quotes[is_unseen] = [files.as_unicode(as_text(text[:_LONGEST_QUOTE])) for text in texts]
    return quotes
