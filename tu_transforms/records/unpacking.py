"""Telling a log of requests from ordinary records, and taking it apart. Only the model can tell some of them."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tu_transforms.errors import InputError
from tu_transforms.records.batch import model_inputs
from tu_transforms.records.chunk import Chunk, Column
from tu_transforms.records.layout import Layout
from tu_transforms.records.logs import answers, forms, lines, spreading
from tu_transforms.records.logs.wanted import Wanted
from tu_transforms.records.memory import as_chunk
from tu_transforms.records.spec import InputSpec

_TRIED = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Unpacker:
    """Gives the records in a chunk, as a model with those inputs reads them. Ordinary records stay as they are."""

    specs: Sequence[InputSpec]
    layout: Layout

    def __call__(self, chunk: Chunk) -> Chunk:
        if chunk.is_unpacked or not lines.may_be_log(chunk):
            return chunk
        rows = _Rows(chunk, self.specs, self.layout)
        if rows.are_ordinary():
            return dataclasses.replace(chunk, is_unpacked=True)
        return spreading.spread(chunk, rows.request_at, rows.wanted)

    def __reduce__(self) -> Any:
        """Each part of an input may carry one, and so leaves the model's tokenizer behind."""
        return Unpacker, ([dataclasses.replace(spec, tokenizing=None) for spec in self.specs], self.layout)

    def all(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Yield the records of some chunks, without the chunks that hold none."""
        return filter(len, map(self, chunks))


class _Reading(NamedTuple):
    columns: list[str]
    is_valid: np.ndarray


class _Rows:
    """The rows of a chunk that has the columns of a log."""

    def __init__(self, chunk: Chunk, specs: Sequence[InputSpec], layout: Layout) -> None:
        self._chunk = chunk
        self._specs = specs
        self._layout = layout
        self.wanted = Wanted.of(specs, layout)

    def are_ordinary(self) -> bool:
        """Look at the first row, and at those that are no valid records, so that ordinary ones stay quick."""
        chunk = self._chunk
        rows = [row for row in np.flatnonzero(~self._has_own_columns).tolist() if row not in chunk.faults]
        if rows and self._needs_unpacking(rows[0]):
            return False
        if all(lines.is_tombstone(chunk, row) for row in range(len(chunk))):  # Nothing shows what they follow.
            return False
        return not any(self._needs_unpacking(row) for row in rows[1:] if not self._as_records.is_valid[row])

    def request_at(self, row: int) -> forms.Request | None:
        """Return the request in a row, or None if the row is a record."""
        if self._has_own_columns[row]:
            return None
        request = forms.request_in(lines.line_at(self._chunk, row), self.wanted)
        # Either reading of a request with one record gives that record, and only this one gives its answer.
        if request is None or request.is_certain or (len(request.records) == 1 and not self.wanted.is_preprocessed):
            return request
        return None if self._as_records.is_valid[row] else request

    def _needs_unpacking(self, row: int) -> bool:
        request = self.request_at(row)
        if request is None or request.is_certain or request.is_batch or request.answer is not None:
            return request is not None
        return not self._as_records.is_valid[row] and not self._as_records.columns

    @cached_property
    def _has_own_columns(self) -> np.ndarray:
        """Whether each row has most of the model's columns outside of what may be a request."""
        texts = {*self.wanted.columns} & {*forms.WRAPPERS} if self.wanted.has_text else set()  # A text may quote JSON.
        rest = self._without({*lines.NAMES, "before", "after", "source", "schema"} - texts)
        found = [_is_filled(column) for name in self.wanted.columns if (column := rest.find(name)) is not None]
        return 2 * sum(found, np.zeros(len(rest), int)) > len(self.wanted.columns)

    @cached_property
    def _as_records(self) -> _Reading:
        """What the model makes of the rows as they stand."""
        found = self._reading(self._without(()))
        known = {*self.wanted.columns, *lines.NAMES, *(spec.name for spec in self._specs)}
        if known.issuperset(found.columns) or not found.is_valid.any():
            return found
        # The columns are a guess, such as a latency and a status. The records of a request are a better one.
        request = forms.request_in(lines.line_at(self._chunk, int(found.is_valid.argmax())), self.wanted)
        records = [self.wanted.named(record) for record in (request.records[:_TRIED] if request else ())]
        records = [record for record in records if isinstance(record, dict)]
        if request and request.is_batch and records and self._reading(as_chunk(records, "")).is_valid.any():
            return _Reading([], np.zeros(len(self._chunk), bool))
        return found

    def _reading(self, chunk: Chunk) -> _Reading:
        is_valid = np.zeros(len(chunk), bool)
        try:
            binding, _, faults = model_inputs(self._layout.view(chunk), self._specs, self._layout)
        except InputError:
            return _Reading([], is_valid)
        is_valid[np.delete(np.arange(len(chunk)), list(faults))] = True
        return _Reading([name for names in binding.values() for name in names], is_valid)

    def _without(self, names: Iterable[str]) -> Chunk:
        """Return the chunk without some columns, and without the answers."""
        left_out = {*names, *answers.ANSWERS, *answers.RESPONSES}
        kept = {name: column for name, column in self._chunk.columns.items() if lines.spelt(name) not in left_out}
        return dataclasses.replace(self._chunk, columns=kept)


def _is_filled(column: Column) -> np.ndarray:
    if isinstance(column, pa.Array):
        return np.asarray(column.is_valid())
    return np.array([value is not None for value in column], bool)
