"""The cells that a column's values are counted in. They are learnt from training records."""

import collections
import dataclasses
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tu_transforms.detectors.features import Arrays

MAX_COLUMNS = 256
CELLS = 24
MISSING, UNSEEN = 0, 1
BELOW, INSIDE, ABOVE = range(2, 5), range(5, 21), range(21, 24)
"""Outside the training range, cells end at 2 and at 10 standard deviations from it."""

_LEVELS = (0.002, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.998)
_OUTER_EDGES, _OUTER_VALUES = np.array([0, 2, 10]), np.array([1, 5, 30])
_MAX_CATEGORIES = 1000
_FEW_CATEGORIES = 100
_NEVER_SEEN = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class Column:
    """A watched column. `name` is the user's, and `key` says where its values are found."""

    name: str
    key: str
    edges: list[float] | None = None
    """For numbers: the upper edges of the cells from BELOW on. A cell holds its upper edge."""
    typical: list[float] | None = None
    """For numbers: one value in each of those cells."""
    is_discrete: bool = False
    """Whether each cell INSIDE holds one number, so that any other in the range is unseen."""
    categories: list[str] | None = None
    """For text: the known values, the commonest first. Each has a cell INSIDE, but the last holds all the others."""

    @classmethod
    def of_numbers(cls, name: str, key: str, values: np.ndarray) -> Self:
        found = np.sort(values[np.isfinite(values)].astype(np.float64)) if np.isfinite(values).any() else np.zeros(1)
        low, high, spread = found[0], found[-1], float(found.std()) or 1.0
        distinct = np.unique(found)
        if is_discrete := len(distinct) <= min(len(INSIDE), len(found) // 10):
            inner = typical = np.pad(distinct, (0, len(INSIDE) - len(distinct)), "edge")
        else:
            inner = np.quantile(found, [*_LEVELS, 1], method="lower")
            ends = np.searchsorted(found, inner, side="right")
            typical = found[(np.append(0, ends[:-1]) + ends - 1) // 2]
        edges = [np.nextafter(low - spread * _OUTER_EDGES[::-1], -np.inf), inner, high + spread * _OUTER_EDGES[1:]]
        typical = np.concatenate([low - spread * _OUTER_VALUES[::-1], typical, high + spread * _OUTER_VALUES])
        return cls(name, key, np.concatenate(edges).tolist(), typical.tolist(), bool(is_discrete))

    @classmethod
    def of_texts(cls, name: str, key: str, values: np.ndarray) -> Self | None:
        """Return None for free text and ids, in which most values are new."""
        counts = collections.Counter(as_text(value) for value in values if value)
        if 2 * len(counts) > max(counts.total(), 2 * len(INSIDE)):
            return None
        return cls(name, key, categories=sorted(counts, key=lambda text: (-counts[text], text))[:_MAX_CATEGORIES])

    def cells(self, values: np.ndarray) -> np.ndarray:
        """Return the cell of each value. A missing one is NaN, None or empty text."""
        if self.categories is not None:
            return np.fromiter(map(self._cell_of.get, values, itertools.repeat(UNSEEN)), np.uint8, len(values))
        edges, typical = self._arrays
        places = edges.searchsorted(values)
        cells = (places + BELOW.start).astype(np.uint8)
        if self.is_discrete:
            cells[(cells >= INSIDE.start) & (cells < INSIDE.stop) & (values != typical[places])] = UNSEEN
        cells[np.isnan(values)] = MISSING
        return cells

    def examples(self) -> dict[int, Any]:
        """Return a value for each cell that can hold one. That of MISSING is None."""
        values = [*(self.typical or (self.categories or [])[: len(INSIDE)]), *[_NEVER_SEEN] * (self.edges is None)]
        cells = self.cells(np.array(values, float if self.edges else object))
        return {MISSING: None} | dict(zip(cells.tolist(), values, strict=True))

    is_ignored = False

    @property
    def is_ordered(self) -> bool:
        return self.edges is not None

    @property
    def has_few_categories(self) -> bool:
        """Whether its values are names of kinds rather than of people or things, so that an alert may quote one."""
        return self.categories is not None and len(self.categories) <= _FEW_CATEGORIES

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.edges), np.array(self.typical)

    @cached_property
    def _cell_of(self) -> dict[Any, int]:
        cells = {text: min(INSIDE.start + rank, INSIDE[-1]) for rank, text in enumerate(self.categories or ())}
        encoded = [(text.encode(errors="surrogateescape"), cell) for text, cell in cells.items()]
        return dict[Any, int]([*cells.items(), *encoded, *((gap, MISSING) for gap in (None, "", b""))])


def as_text(value: str | bytes) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def cells_of(columns: Sequence[Column], values: Arrays) -> np.ndarray:
    """Return the cells (records, columns) of values that are given by key."""
    return np.stack([column.cells(values[column.key]) for column in columns], axis=1)


def stored(columns: Sequence[Column]) -> np.ndarray:
    """Return one JSON text a column."""
    return np.array([json.dumps(dataclasses.asdict(column)) for column in columns], object)


def restored(texts: np.ndarray) -> tuple[Column, ...]:
    return tuple(Column(**json.loads(text)) for text in texts)
