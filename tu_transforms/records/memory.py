"""Records that a program holds in memory, as chunks."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.errors import InputError
from tu_transforms.records.chunk import Chunk, Column, Fault, arrow_columns, distinct, row_columns
from tu_transforms.records.limits import CHUNK_ROWS

_SOURCE = "input"


def as_chunk(x: Any, name: str) -> Chunk:
    """Return what `Scorer.score` takes as a chunk. A bare array or list of values becomes the column `name`."""
    if isinstance(x, Mapping):
        if x and all(map(_is_column, x.values())):
            return _table({str(key): _column(values) for key, values in x.items()})
        return of_rows([x])
    if isinstance(x, list | tuple):
        if any(isinstance(row, Mapping) for row in x):
            return of_rows(x)
        return Chunk(_SOURCE, {name: list(x)}, np.arange(len(x)))
    if hasattr(x, "iloc"):
        return _table(_frame_columns(x.to_frame(name) if x.ndim == 1 else x))
    if hasattr(x, "schema") and hasattr(x, "__arrow_c_stream__"):
        return _table(arrow_columns(pa.table(x)))
    return _table({name: _column(x)})


@dataclass(frozen=True)
class MemoryPart:
    """Records in memory that are read as a part of a file is, so that only a chunk of them is converted at a time."""

    records: Any
    name: str
    path: str = _SOURCE

    def chunks(self) -> Iterator[Chunk]:
        if isinstance(self.records, Mapping) or not isinstance(self.records, Sized):
            whole = as_chunk(self.records, self.name)
            for start in range(0, len(whole), CHUNK_ROWS):
                yield whole.between(start, start + CHUNK_ROWS)
            return
        rows: Any = getattr(self.records, "iloc", self.records)
        for start in range(0, len(self.records), CHUNK_ROWS):
            chunk = as_chunk(rows[start : start + CHUNK_ROWS], self.name)
            yield replace(chunk, positions=chunk.positions + start)


def of_rows(rows: Sequence[Any]) -> Chunk:
    """Return dicts as a chunk. Anything else among them keeps its place, and has a fault."""
    faults = {
        index: Fault("malformed", f"a {type(row).__name__} is not a dict")
        for index, row in enumerate(rows)
        if not isinstance(row, Mapping)
    }
    dicts = [{"element": row} if index in faults else row for index, row in enumerate(rows)]
    return Chunk(_SOURCE, row_columns(dicts), np.arange(len(rows)), faults)


def _table(columns: Mapping[str, Column]) -> Chunk:
    if not all(map(_is_column, columns.values())) or len(set(map(len, columns.values()))) > 1:
        raise InputError("Give arrays of one length, with one record a row. A single record is x[None].")
    count = max(map(len, columns.values()), default=0)
    return Chunk(_SOURCE, columns, np.arange(count), has_schema=count > 0)


def _is_column(values: Any) -> bool:
    if isinstance(values, str | bytes | Mapping):
        return False
    return isinstance(values, Sized) and getattr(values, "ndim", 1) > 0


def _frame_columns(frame: Any) -> dict[str, Column]:
    """Convert each column by itself, so that one that Arrow cannot hold matters only if it is used."""
    levels = [level for level in frame.index.names if level not in (None, *frame)]
    named = [(level, frame.index.get_level_values(level)) for level in levels]
    named += frame.items()
    names = distinct([str(name) for name, _ in named])
    return {name: _column(values) for name, (_, values) in zip(names, named, strict=True)}


def _column(values: Any) -> Column:
    if isinstance(values, list):
        return values
    if not hasattr(values, "isna"):
        return np.asarray(values)
    try:
        return arrow_columns(pa.table({"": pa.array(values)}))[""]
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return [None if is_missing else value for value, is_missing in zip(values, values.isna(), strict=True)]
