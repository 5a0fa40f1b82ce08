"""Looking at the input before a pipeline starts, so that a fault of the whole of it stops the run at once."""

import collections
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence

import click

from tu_transforms.connectors import addresses
from tu_transforms.connectors.files.finding import find_files
from tu_transforms.connectors.files.parts import Part, plan
from tu_transforms.errors import InputError
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk, Fault
from tu_transforms.records.layout import Layout, listing
from tu_transforms.records.slices import slices
from tu_transforms.records.spec import InputSpec
from tu_transforms.storage import files

_CHUNKS = 8


def find_parts(patterns: Sequence[str], encoding: str | None, *, numbered: bool = False, before: int = 0) -> list[Part]:
    """Return the parts of the input, and name the files that are left out."""
    for pattern in patterns:
        if not isinstance(addresses.parse(pattern), str):
            raise InputError(
                f"{addresses.parse(pattern)} is not a file. `tu monitor --follow` reads Kafka and Pub/Sub."
            )
    paths, unknown = find_files(patterns)
    if unknown:
        click.echo(f"Left out, as their format is unknown: {listing(unknown, 3)}", err=True)
    return plan(paths, numbered=numbered, before=before, encoding=encoding)


def chunks_of(parts: Sequence[Part], specs: Sequence[InputSpec]) -> Iterator[Chunk]:
    """Read parts in this process."""
    return (piece for part in parts for chunk in part.chunks() for piece in slices(chunk, specs))


def settle_layout(parts: Sequence[Part], specs: Sequence[InputSpec], layout: Layout, *, needs_time: bool) -> Layout:
    """Return the layout with the columns that the first valid record has, for all records to be read by.

    If no record of the first few chunks has even the right form, that is a fault of the whole input.
    """
    if layout.remembered:
        layout.check_names(specs, {})
    faults: list[Fault] = []
    for chunk in itertools.islice(chunks_of(parts, specs), _CHUNKS):
        batch = decode(chunk, specs, layout, reads_time=needs_time, needs_time=needs_time)
        if len(batch.valid):
            layout.check_names(specs, batch.binding if not layout.remembered else {})
            return dataclasses.replace(layout, remembered=batch.binding)
        faults += batch.faults.values()
    # Bad values throughout are for the `invalid` alarm to report, unless they are the user's own function's doing.
    if faults and (layout.conversion.preprocess or 2 * sum(fault.cause == "value" for fault in faults) < len(faults)):
        usual = collections.Counter(faults).most_common(1)[0][0]
        raise InputError(f"None of the first {len(faults):,} records of {parts[0].path} is valid. {usual.reason}")
    return layout


def fingerprint(parts: Sequence[Part]) -> str:
    """Return a hash of the input's paths and sizes, by which a retry knows that it has the same work."""
    entries = [
        (entry.path, entry.size)
        for path in sorted({path for part in parts for path in part.images or [part.path]})
        for entry in files.match(path)
    ]
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:16]
