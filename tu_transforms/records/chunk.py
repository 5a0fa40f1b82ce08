"""Rows as they were read, before anything is known to be valid."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.errors import InputError
from tu_transforms.records import periods
from tu_transforms.records.limits import MAX_DEPTH
from tu_transforms.records.number_style import NumberStyle

Column: TypeAlias = pa.Array | np.ndarray | list[Any]
"""Typed values in Arrow or NumPy, or a list when the rows do not agree on a type."""

NO_POSITION = -1
ALONE = -1
_MAX_CELLS = 1 << 24
_BY_ROW = ("positions", "raw", "message_times", "default_ids", "lines", "served", "places", "ordinals")
_UNVIEWED = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_MAX_NESTED_CELLS = 1 << 22
_REPLACEMENT = "\ufffd"

_ABSENT = object()
"""Stands in a list for a row that lacks the field, which is not the same as a row in which it is null."""


class Fault(NamedTuple):
    """Why one record is invalid: a cause to count by, and a reason to read."""

    cause: Literal["malformed", "missing", "shape", "value", "time", "model"]
    reason: str


Faults = dict[int, Fault]
"""The faults of a chunk, by row."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one source. A row that could not be parsed keeps its place, and has a fault."""

    source: str
    columns: Mapping[str, Column]
    positions: np.ndarray
    faults: Faults = field(default_factory=dict)
    raw: Sequence[bytes] | None = None
    """Each row's original bytes, when it came as a line or a message."""
    message_times: np.ndarray | None = None
    records_before: int = 0
    """How many records the earlier sources hold. Only count windows need it."""
    has_schema: bool = False
    """Whether the source declares its columns, so that a missing one is not the fault of a row."""
    default_ids: pa.Array | None = None
    """What to call the rows that have no id, where the source knows better than their positions."""
    replayed: tuple[str, ...] | None = None
    """The columns that are enough to find a row again, if not all are needed."""
    number_style: NumberStyle | None = None
    lines: Sequence[int] | None = None
    """The line of its file on which each row begins, or 0 if it has none."""
    from_path: tuple[str, ...] = ()
    """The columns that come from the names of folders."""
    served: Column | None = None
    """The answer that a request log has beside each record: a value, a list, a dict by output, or None."""
    around: "Chunk | None" = None
    """For records from a log, the other fields of each one's line, with its request's time as its message's."""
    places: np.ndarray | None = None
    """Each record's place among those that share its position, or ALONE."""
    ordinals: np.ndarray | None = None
    """Each record's number in its source, where that is not its position."""
    is_unpacked: bool = False
    """Whether its rows are known to be records, and not requests."""

    def __len__(self) -> int:
        return len(self.positions)

    def find(self, name: str) -> Column | None:
        """Return the column of that name or dotted path or, failing that, the one nested field with that last name."""
        if name not in self._found:
            self._found[name] = self._find(name)
        return self._found[name]

    def _find(self, name: str) -> Column | None:
        column = self.at(name)
        if column is not None and not (isinstance(column, list) and any(value is None for value in column)):
            return column
        inner = _only_one(list(self.nested(name).values()))
        if column is None and inner is None and self.around is not None:
            return self.around.find(name)
        if column is None or not isinstance(inner, list):
            return inner if column is None else column
        return [found if value is None else value for value, found in zip(column, inner, strict=True)]

    def at(self, path: str) -> Column | None:
        """Return the column of that name, whatever its case and spacing, or the field at that dotted path."""
        own = self._at(path)
        shared = None if self.around is None else self.around.at(path)
        if own is None or shared is None:
            return shared if own is None else own
        return [other if value is None else value for value, other in zip(own, shared, strict=True)]

    def _at(self, path: str) -> Column | None:
        if path in self.columns:
            return self.columns[path]
        if len(matches := self._loose_names.get(loose(path), [])) == 1:
            return self.columns[matches[0]]
        parent, dot, child = path.rpartition(".")
        return _field(self._at(parent), child) if dot else None

    def is_typed(self, name: str) -> bool:
        """Say whether text in a column is known to be text, and not a number or a boolean that is written out."""
        return self.number_style is None and name not in self.from_path

    def require_single(self, name: str) -> None:
        """Raise InputError if the source has several columns of that name."""
        if self.at(name) is None and self.at(f"{name} (2)") is not None:
            raise InputError(f"{self.source} has the column {name!r} more than once. Give each column its own name.")

    def nested(self, name: str) -> dict[str, Column]:
        """Return the nested fields with that last name, by their paths."""
        return self._by_last_name.get(loose(name), {})

    def numbers(self, name: str) -> Column | None:
        """Return that column for use as numbers, whatever way the source has of writing them.

        A number that can be read in two ways raises InputError if the source `has_schema`, and is else no number.
        """
        column = self.find(name)
        if column is None or self.number_style is None:
            return column
        own_name = name if name in self.columns else next(iter(self._loose_names.get(loose(name)) or self.nested(name)))
        plain, unclear = self.number_style.plain(own_name, column)
        if unclear and self.has_schema:
            where = f"Line {self.lines[unclear[0]]} of {self.source}" if self.lines else self.source
            raise InputError(
                f"{where} has {cell(column, unclear[0])!r} in column {own_name!r}, and nothing shows whether that mark "
                "separates decimals or thousands. Save the file with commas between columns, decimal points and no "
                "thousands separators."
            )
        return plain

    def undecoded(self, name: str) -> Faults:
        """Return the faults of the rows in which that column had bytes that are no text. Readers make those U+FFFD."""
        if not self._replaced or (column := self.find(name)) is None:
            return {}
        fault = Fault("value", f"{name}: has bytes that its encoding lacks; check `encoding`")
        return {row: fault for row in self._replaced if _REPLACEMENT in str(cell(column, row))}

    def between(self, start: int, stop: int) -> "Chunk":
        return replace(
            self,
            columns={name: column[start:stop] for name, column in self.columns.items()},
            faults={row - start: fault for row, fault in self.faults.items() if start <= row < stop},
            around=None if self.around is None else self.around.between(start, stop),
            **{name: values[start:stop] for name in _BY_ROW if (values := getattr(self, name)) is not None},
        )

    def take(self, chosen: np.ndarray) -> "Chunk":
        """Return the rows that a mask chooses."""
        rows = np.flatnonzero(chosen)
        return self if len(rows) == len(self) else self.rows(rows)

    def rows(self, rows: np.ndarray) -> "Chunk":
        """Return the rows with those numbers."""
        return replace(
            self,
            columns={name: take(column, rows) for name, column in self.columns.items()},
            faults={place: self.faults[row] for place, row in enumerate(rows.tolist()) if row in self.faults},
            around=None if self.around is None else self.around.rows(rows),
            **{name: take(values, rows) for name in _BY_ROW if (values := getattr(self, name)) is not None},
        )

    def suffixes(self) -> list[str]:
        """Return what tells each record from the others of its request, after their id or their position."""
        return (
            [""] * len(self) if self.places is None else ["" if n == ALONE else f"/{n}" for n in self.places.tolist()]
        )

    @cached_property
    def _replaced(self) -> list[int]:
        """The rows in which a U+FFFD can only stand for bytes that are not UTF-8."""
        lines = self.raw or ()
        damaged = {
            raw
            for raw in (lines if self.places is None else set(lines))  # The records of a request share their line.
            if not raw.isascii() and _REPLACEMENT.encode() not in raw and _REPLACEMENT in raw.decode(errors="replace")
        }
        return [row for row, raw in enumerate(lines) if raw in damaged] if damaged else []

    @cached_property
    def _found(self) -> dict[str, Column | None]:
        return {}

    @cached_property
    def _by_last_name(self) -> dict[str, dict[str, Column]]:
        found: dict[str, dict[str, Column]] = {}
        for name, column in self.columns.items():
            for path, inner in (*([(name, column)] if "." in name else []), *_fields_of(name, column)):
                found.setdefault(loose(path.rpartition(".")[2]), {})[path] = inner
        return found

    @cached_property
    def _loose_names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(loose(name), []).append(name)
        return names


@functools.lru_cache(4096)
def loose(name: str) -> str:
    """Return a column name without what differs between two people's spelling of it."""
    return "_".join(name.casefold().split())


def distinct(names: Sequence[str]) -> list[str]:
    """Number the names that occur more than once, so that they matter only if they are used."""
    counts = collections.Counter(names)
    numbers = collections.defaultdict[str, Iterator[int]](lambda: itertools.count(1))
    return [name if counts[name] == 1 else f"{name} ({next(numbers[name])})" for name in names]


def cell(column: Column, row: int) -> Any:
    """Return one value of a column as a Python or NumPy object."""
    if not isinstance(column, pa.Array):
        return column[row]
    if isinstance(column, pa.ExtensionArray) and not isinstance(column, pa.UuidArray):
        column = column.storage
    try:
        return column[row].as_py()
    except (OverflowError, ValueError, KeyError):  # A time or zone that Python lacks, or text that is not UTF-8.
        return repr(bytes(column.slice(row, 1).buffers()[-1] or b"")[:64])


def arrow_columns(table: pa.Table | pa.RecordBatch) -> dict[str, Column]:
    """Return the columns of a table as plain, contiguous arrays."""
    columns = {}
    for name, column, described in zip(distinct(table.column_names), table.columns, table.schema, strict=True):
        array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if pa.types.is_run_end_encoded(array.type):
            array = pc.run_end_decode(array)
        array = periods.as_times(array, described)
        columns[name] = array.cast(_UNVIEWED[array.type.id]) if array.type.id in _UNVIEWED else array
    return columns


def row_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Column]:
    """Turn rows into columns. A row that lacks a field has None there.

    Rows that each bring fields of their own would fill memory with None, so past a limit the rarest are left out.
    """
    names = collections.Counter(name for row in rows for name in row)
    if len(names) * len(rows) > max(_MAX_CELLS, 4 * names.total()):
        names = collections.Counter(dict(names.most_common(max(_MAX_CELLS, names.total()) // len(rows))))
    return {str(name): [row.get(name) for row in rows] for name in names}


def take(values: Any, rows: np.ndarray) -> Any:
    """Return some rows of a column."""
    if isinstance(values, np.ndarray):
        return values[rows]
    return values.take(rows) if isinstance(values, pa.Array) else [values[row] for row in rows.tolist()]


def _field(column: Column | None, name: str) -> Column | None:
    if isinstance(column, pa.StructArray) and column.type.get_field_index(name) >= 0:
        return pc.struct_field(column, [name])
    if isinstance(column, list) and any(isinstance(value, Mapping) and name in value for value in column):
        return [value.get(name) if isinstance(value, Mapping) else None for value in column]
    return None


def _fields_of(path: str, column: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the path and the column of every field within a column, at any depth."""
    children: dict[str, Any] = {}
    if isinstance(column, pa.StructArray):
        children = dict(zip((child.name for child in column.type), column.flatten(), strict=True))
    elif isinstance(column, list) and depth < MAX_DEPTH:
        names = collections.Counter(name for value in column if isinstance(value, dict) for name in value)
        for name, _ in names.most_common(_MAX_NESTED_CELLS // max(len(column), 1)):
            children[str(name)] = [value.get(name, _ABSENT) if isinstance(value, dict) else _ABSENT for value in column]
    for name, child in children.items():
        yield f"{path}.{name}", child
        yield from _fields_of(f"{path}.{name}", child, depth + 1)


def _only_one(columns: Sequence[Any]) -> Any:
    """Return the one column among the candidates, or None if there is a choice.

    Rows that differ in their fields are decided one by one, so that an odd record does not cost its neighbours.
    """
    if not all(isinstance(column, list) for column in columns):
        return columns[0] if len(columns) == 1 else None
    present = [[value for value in row if value is not _ABSENT] for row in zip(*columns, strict=True)]
    if not any(len(values) == 1 for values in present):
        return None
    return [values[0] if len(values) == 1 else None for values in present]
