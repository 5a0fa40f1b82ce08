"""The cells that a column's values are counted in. They are learnt from training records."""

import collections
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

MAX_COLUMNS = 256
CELLS = 24
MISSING, UNSEEN = 0, 1
BELOW, INSIDE, ABOVE = range(2, 5), range(5, 21), range(21, 24)
"""Outside the training range, cells end at 2 and at 10 standard deviations from it."""

_QUANTILES = (0.002, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.998, 1)
_OUTER_EDGES = np.array([0, 2, 10])
_OUTER_VALUES = np.array([1, 5, 30])
_MAX_CATEGORIES = 1000
_FEW_CATEGORIES = 100
_NEVER_SEEN = "\N{REPLACEMENT CHARACTER}"
_DIGEST = "\0"  # A stored category that starts so is the hash of its text.
_LONGEST_NAME = 40
_LONGEST = 10**10 - 1
_NAMED_RECORDS, _NAMED_SHARE = 5, 0.02

_POINT_MASS = 0.002  # The share of records from which one value is a level.
_SELDOM = 2  # Where values are seen this seldom, others like them have not been seen yet.
_MOST_SELDOM = 0.05  # Of the codes of a column.

_RESIDUE_OF_ZERO = 1e-9
_RESIDUE_OF_WHOLE = 1e-4
_TWO_DECIMALS = 0.005
_FLOAT32_ERROR = 4e-7
_PART_OF_GAP = 0.2


@dataclass(frozen=True)
class Column:
    """A watched column. `name` is the user's, and `key` says where its values are found."""

    name: str
    key: str
    edges: list[float] | None = None
    """For ordered numbers: the upper edges of the cells from BELOW on. A cell holds its upper edge."""
    typical: list[float] | None = None
    """For ordered numbers: one value in each of those cells."""
    is_discrete: bool = False
    """Whether each cell INSIDE holds one number."""
    categories: list[str] | None = None
    """For text: the known values, the commonest first. Each has a cell INSIDE, but the last holds all the others."""
    private: list[int] = dataclasses.field(default_factory=list)
    """The ranks of the categories that may belong to a person or a record. Only their hashes are stored."""
    levels: list[float] = dataclasses.field(default_factory=list)
    """Numbers that many records share. A value that is one but for rounding counts as it.

    Those of a categorical column have their cells as `categories` do.
    """
    is_closed: bool = False
    """Whether the levels are all the numbers that it takes, so that any other in its range is unseen."""
    is_ignored: bool = False
    """Whether the user wants it measured, but never held against a window."""
    trait: str = ""
    """The property of a text or of an image that it stands for, if any."""
    is_cyclic: bool = False
    """Whether a number counts by its remainder, which has a cell INSIDE. A value that many share then stands out."""

    @classmethod
    def of_numbers(cls, name: str, key: str, values: np.ndarray, distinct_rows: Any = slice(None)) -> Self:
        """Learn cells in order of value. `distinct_rows` leaves out the records that are copies of another."""
        found = np.sort(_cleaned(values))
        if not len(found):
            found = np.zeros(1)
        levels, counts = np.unique(found, return_counts=True)
        is_discrete = len(levels) <= min(len(INSIDE), len(found) // 10) and not _has_long_tail(levels, counts)
        is_closed = is_discrete or _are_all_codes(_cleaned(values[distinct_rows]))
        if is_discrete:
            inner = typical = np.pad(levels, (0, len(INSIDE) - len(levels)), "edge")
        else:
            inner = np.quantile(found, _QUANTILES, method="lower")
            ends = np.searchsorted(found, inner, side="right")
            typical = found[(np.append(0, ends[:-1]) + ends - 1) // 2]
        if not is_closed:
            is_point_mass = counts > max(_POINT_MASS * len(found), 1)
            levels = levels[is_point_mass & np.isin(levels, inner)]
        low, high = found[0], found[-1]
        spread = float(found.std()) or 1.0
        edges = [np.nextafter(low - spread * _OUTER_EDGES[::-1], -np.inf), inner, high + spread * _OUTER_EDGES[1:]]
        typical = np.concatenate([low - spread * _OUTER_VALUES[::-1], typical, high + spread * _OUTER_VALUES])
        return cls(
            name,
            key,
            edges=np.concatenate(edges).tolist(),
            typical=typical.tolist(),
            is_discrete=is_discrete,
            levels=levels.tolist(),
            is_closed=is_closed,
        )

    @classmethod
    def of_codes(cls, name: str, key: str, values: np.ndarray) -> Self:
        """Learn numbers that are names of categories, and have no order."""
        levels, counts = np.unique(_cleaned(values), return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
        return cls(name, key, levels=levels[commonest].tolist(), is_closed=True)

    @classmethod
    def of_remainders(cls, name: str, key: str) -> Self:
        return cls(name, key, levels=list(map(float, range(len(INSIDE)))), is_cyclic=True)

    @classmethod
    def of_texts(cls, name: str, key: str, values: np.ndarray, distinct_rows: Any = slice(None)) -> Self | None:
        """Return None for free text and ids, in which most values are new."""
        counts = collections.Counter(as_text(value) for value in values if value)
        if 2 * len(counts) > max(counts.total(), 2 * len(INSIDE)):
            return None
        categories = sorted(counts, key=lambda text: (-counts[text], text))[:_MAX_CATEGORIES]
        owners = collections.Counter(as_text(value) for value in values[distinct_rows] if value)
        fewest = max(_NAMED_RECORDS, _NAMED_SHARE * counts.total() * (len(counts) > _FEW_CATEGORIES))
        if len(counts) <= len(INSIDE):  # So few values are kinds, and an alert has to name a rare one that surges.
            fewest = 0
        are_names = [counts[text] >= fewest and owners[text] > 1 and len(text) <= _LONGEST_NAME for text in categories]
        return cls(name, key, categories=categories, private=np.flatnonzero(np.logical_not(are_names)).tolist())

    @property
    def names(self) -> dict[int, str]:
        """The categories that are names of kinds, by rank."""
        private = set(self.private)
        return {rank: text for rank, text in enumerate(self.categories or ()) if rank not in private}

    def concealed(self) -> Self:
        """Return the column as a reference stores it."""
        names = self.names
        texts = [names.get(rank) or _digest(text) for rank, text in enumerate(self.categories or ())]
        return dataclasses.replace(self, categories=texts) if texts else self

    @property
    def is_text(self) -> bool:
        return self.categories is not None

    @property
    def is_ordered(self) -> bool:
        """Whether the cells from BELOW to ABOVE are in order of value."""
        return self.edges is not None

    @property
    def has_few_categories(self) -> bool:
        """Whether its values are names of kinds rather than of people or things, so that an alert may quote one."""
        return (self.is_text or self.is_closed) and len(self.categories or self.levels) <= _FEW_CATEGORIES

    @cached_property
    def category_cells(self) -> np.ndarray:
        """Whether each cell stands for a kind of value, rather than for a stretch of a quantity."""
        found = np.full(CELLS, self.is_closed or self.is_text)
        found[INSIDE] = self.is_discrete or not (self.is_ordered or self.is_cyclic)
        found[[MISSING, UNSEEN]] = True
        return found

    def cells(self, values: np.ndarray) -> np.ndarray:
        """Return the cell of each value. A missing one is NaN, None or empty text."""
        if self.is_cyclic:
            return np.nan_to_num(values % len(INSIDE) + INSIDE.start, nan=MISSING).astype(np.uint8)
        if self.is_text:
            cells = np.fromiter(map(self._cell_of.get, values, itertools.repeat(UNSEEN)), np.uint8, len(values))
            if self.private:
                rows = np.flatnonzero(cells == UNSEEN)
                hashed = {value: self._cell_of.get(_digest(value), UNSEEN) for value in set(values[rows])}
                cells[rows] = [hashed[value] for value in values[rows]]
            return cells
        if self.is_ordered:
            cells = (self._edges.searchsorted(values) + BELOW.start).astype(np.uint8)
            if self.is_closed:
                cells[(cells >= INSIDE.start) & (cells < INSIDE.stop)] = UNSEEN
        else:
            cells = np.full(len(values), UNSEEN, np.uint8)
        if self.levels:
            lows, highs, level_cells = self._reaches
            nearest = highs[:-1].searchsorted(values)
            is_level = (lows[nearest] <= values) & (values <= highs[nearest])
            cells = np.where(is_level, level_cells[nearest], cells)
        cells[np.isnan(values)] = MISSING
        return cells

    def steps(self) -> np.ndarray:
        """Return ascending numbers, such that all those above one and up to the next have that next one's cell."""
        ends = [np.array([*(self.edges or ()), np.finfo(float).max])]
        if self.levels:
            lows, highs, _ = self._reaches
            ends += [np.nextafter(lows, -np.inf), highs]
        return np.unique(np.concatenate(ends))

    def examples(self) -> dict[int, Any]:
        """Return a value for each cell that can hold one. That of MISSING is None. No code is invented."""
        values: np.ndarray
        if self.categories is not None:
            values = np.array([*self.categories[: len(INSIDE)], _NEVER_SEEN], object)
        else:
            values = np.array(self.typical or self.levels[: len(INSIDE)], float)
        return {MISSING: None} | dict(zip(self.cells(values).tolist(), values.tolist(), strict=True))

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.array(self.edges)

    @cached_property
    def _reaches(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each level, ascending: the lowest and the highest value that count as it, and its cell."""
        ranks = np.argsort(self.levels)
        levels = np.array(self.levels)[ranks]
        if self.edges and self.typical:
            inside = slice(len(BELOW), len(BELOW) + len(INSIDE))
            tolerances = _tolerances(levels, self.edges[inside] + self.typical[inside])
            cells = self._edges.searchsorted(levels) + BELOW.start
        else:
            tolerances = _tolerances(levels, [])
            cells = np.minimum(INSIDE.start + ranks, INSIDE[-1])
        return levels - tolerances, levels + tolerances, cells.astype(np.uint8)

    @cached_property
    def _cell_of(self) -> dict[Any, int]:
        cells = dict[Any, int]()
        for rank, text in enumerate(self.categories or ()):
            cells[text] = cells[text.encode(errors="surrogateescape")] = min(INSIDE.start + rank, INSIDE[-1])
        return cells | dict.fromkeys((None, "", b""), MISSING)


def _cleaned(values: np.ndarray) -> np.ndarray:
    """Return the finite values, with zero for what arithmetic has left of a zero."""
    found = values[np.isfinite(values)].astype(np.float64)
    # Residues have both signs. A column of one sign may be a quantity in a very large unit.
    has_both_signs = found.min(initial=0) < 0 < found.max(initial=0)
    scale = 1 if has_both_signs else min(np.abs(found).max(initial=0), 1)
    return np.where(np.abs(found) <= _RESIDUE_OF_ZERO * scale, 0.0, found)


def _has_long_tail(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Say whether few levels are counts that thin out, so that the holes among the highest are there by chance."""
    steps = np.diff(levels)
    if len(levels) < 4 or (levels % 1).any():
        return False
    return bool((steps[:2] == 1).all() and steps.max() > 1 and counts[-2:].sum() <= 4 * _SELDOM)


def _are_all_codes(values: np.ndarray) -> bool:
    """Say whether values are whole numbers of a limited set, which they have exhausted. A quantity has thin ends."""
    levels, counts = np.unique(values, return_counts=True)
    if not 0 < len(levels) <= _MAX_CATEGORIES or (levels % 1).any():
        return False
    is_seldom = counts <= _SELDOM
    return bool(is_seldom.mean() <= _MOST_SELDOM and not is_seldom[[0, -1]].any())


def _tolerances(levels: np.ndarray, neighbours: list[float]) -> np.ndarray:
    """Return how far rounding or arithmetic may move each level: never far towards another, or one of `neighbours`."""
    points = np.union1d(levels, neighbours)
    if len(points) == 1:
        gaps = np.abs(levels) / 4 + (levels == 0)  # A constant has only its own size to go by.
    else:
        steps = np.diff(points, prepend=-np.inf, append=np.inf)
        gaps = np.minimum(steps[:-1], steps[1:])[points.searchsorted(levels)]
    rounding = np.where(levels % 1 == 0, _RESIDUE_OF_WHOLE, _TWO_DECIMALS)
    return np.minimum(rounding + _FLOAT32_ERROR * np.abs(levels), _PART_OF_GAP * gaps)


def _digest(text: str | bytes) -> str:
    return _DIGEST + hashlib.sha256(as_text(text).encode(errors="surrogatepass")).hexdigest()[:12]


def as_text(value: str | bytes) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def as_code(value: float) -> str:
    """Return a number with as few digits as tell it from any other."""
    return np.format_float_positional(np.float32(value), trim="-")


def as_longest(lengths: np.ndarray) -> np.ndarray:
    """Return texts of which the first in alphabetical order, which a summary keeps, is that of the greatest length."""
    return np.array([f"{_LONGEST - int(length):010}" for length in np.nan_to_num(lengths)], object)


def longest(kept: str) -> int:
    """Undo `as_longest`."""
    return _LONGEST - int(kept)


def stored(columns: Sequence[Column]) -> np.ndarray:
    """Return one JSON text a column. That of a table's column has no field that only traits need."""
    texts = []
    for column in columns:
        fields = dataclasses.asdict(column.concealed())
        if not column.trait:
            del fields["trait"], fields["is_cyclic"]
        texts.append(json.dumps(fields))
    return np.array(texts, object)


def restored(texts: np.ndarray) -> tuple[Column, ...]:
    columns = []
    for fields in map(json.loads, texts):
        if fields["is_discrete"] and "levels" not in fields:  # Format 2 has the levels only as edges.
            fields["levels"] = sorted(set(fields["edges"][len(BELOW) : len(BELOW) + len(INSIDE)]))
            fields["is_closed"] = True
        columns.append(Column(**fields))
    return tuple(columns)
