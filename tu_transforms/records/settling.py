"""Looking at the first records of an input, so that a fault of the whole of it stops a run before it starts."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol

from tu_transforms.errors import InputError
from tu_transforms.records.batch import decode, texts
from tu_transforms.records.chunk import Chunk, Fault
from tu_transforms.records.layout import Layout
from tu_transforms.records.segment_check import SegmentCheck
from tu_transforms.records.slices import slices
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.unpacking import Unpacker

_CHUNKS = 8
_SEGMENT_PARTS = 100


class Readable(Protocol):
    """A part of a file, or records in memory."""

    @property
    def path(self) -> str: ...

    def chunks(self) -> Iterator[Chunk]: ...


def chunks_of(parts: Sequence[Readable], specs: Sequence[InputSpec], layout: Layout) -> Iterator[Chunk]:
    """Read parts in this process."""
    for part in parts:
        for chunk in Unpacker(specs, layout).all(part.chunks()):
            yield from slices(chunk, specs)


def settle_layout(parts: Sequence[Readable], specs: Sequence[InputSpec], layout: Layout, *, needs_time: bool) -> Layout:
    """Return the layout with the columns that the first valid record has, for all records to be read by.

    If no record of the first few chunks, nor of a few later files, has even the right form, the whole input is refused.
    """
    if layout.remembered:
        layout.check_names(specs, {})
    _check_segments(parts, specs, layout)
    faults: list[Fault] = []
    bad_values = 0
    for chunk in _some_chunks(parts, specs, layout):
        batch = decode(chunk, specs, layout, reads_time=needs_time, needs_time=needs_time)
        if len(batch.valid):
            if not layout.remembered:
                layout.check_names(specs, batch.binding)
            return dataclasses.replace(layout, remembered=batch.binding)
        faults += batch.faults.values()
        causes = ("value", "missing") if batch.binding else ("value",)  # With a binding, the columns are there.
        bad_values += sum(fault.cause in causes for fault in batch.faults.values())
    # Bad values throughout are for the `invalid` alarm to report, unless they are the user's own function's doing.
    if faults and (layout.conversion.preprocess or 2 * bad_values < len(faults)):
        usual = collections.Counter(faults).most_common(1)[0][0]
        raise InputError(f"None of the first {len(faults):,} records of {parts[0].path} is valid. {usual.reason}")
    return layout


def _check_segments(parts: Sequence[Readable], specs: Sequence[InputSpec], layout: Layout) -> None:
    check = SegmentCheck(layout.segment_column)
    chunks = (chunk for part in parts[:_SEGMENT_PARTS] for chunk in Unpacker(specs, layout).all(part.chunks()))
    while not check.is_done and (chunk := next(chunks, None)) is not None:
        check.add(texts(layout.view(chunk).find(layout.segment_column or ""), len(chunk)).to_pylist())
    if not check.is_done and len(parts) <= _SEGMENT_PARTS:
        check.finish()


def _some_chunks(parts: Sequence[Readable], specs: Sequence[InputSpec], layout: Layout) -> Iterator[Chunk]:
    yield from itertools.islice(chunks_of(parts, specs, layout), _CHUNKS)
    step = len(parts) // _CHUNKS + 1
    for part in parts[:0:-step]:
        yield from itertools.islice(chunks_of([part], specs, layout), 1)
