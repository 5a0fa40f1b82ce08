"""Looking at the input before a pipeline starts, so that a fault of the whole of it stops the run at once."""

import collections
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from tu_transforms.connectors import addresses
from tu_transforms.errors import InputError
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk, Fault
from tu_transforms.records.finding import find_files
from tu_transforms.records.layout import Layout, listing
from tu_transforms.records.parts import Part, plan
from tu_transforms.records.slices import slices
from tu_transforms.records.spec import InputSpec
from tu_transforms.settings import Stated
from tu_transforms.storage import files

_CHUNKS = 8


def find_parts(
    patterns: Sequence[str], stated: Stated, is_own: Callable[[str], bool] = lambda path: False, **counting: Any
) -> list[Part]:
    """Return the parts of the input, and name the files that are left out. `counting` is for `plan`."""
    for pattern in patterns:
        if not isinstance(addresses.parse(pattern), str):
            raise InputError(
                f"{addresses.parse(pattern)} is not a file. `tu monitor --follow` reads Kafka and Pub/Sub."
            )
    paths, unknown = find_files(patterns, stated.format, is_own)
    if unknown:
        click.echo(
            f"Left out, as their format is unknown: {listing(unknown, 3)}. --format says what files are.", err=True
        )
    return plan(paths, stated=stated, **counting)


def chunks_of(parts: Sequence[Part], specs: Sequence[InputSpec]) -> Iterator[Chunk]:
    """Read parts in this process."""
    return (piece for part in parts for chunk in part.chunks() for piece in slices(chunk, specs))


def settle_layout(parts: Sequence[Part], specs: Sequence[InputSpec], layout: Layout, *, needs_time: bool) -> Layout:
    """Return the layout with the columns that the first valid record has, for all records to be read by.

    If no record of the first few chunks, nor of a few later files, has even the right form, the whole input is refused.
    """
    if layout.remembered:
        layout.check_names(specs, {})
    faults: list[Fault] = []
    later = (itertools.islice(chunks_of([part], specs), 1) for part in parts[: 0 : -(len(parts) // _CHUNKS + 1)])
    bad_values = 0
    for chunk in itertools.chain(
        itertools.islice(chunks_of(parts, specs), _CHUNKS), itertools.chain.from_iterable(later)
    ):
        batch = decode(chunk, specs, layout, reads_time=needs_time, needs_time=needs_time)
        if len(batch.valid):
            layout.check_names(specs, batch.binding if not layout.remembered else {})
            return dataclasses.replace(layout, remembered=batch.binding)
        faults += batch.faults.values()
        causes = ("value", "missing") if batch.binding else ("value",)  # With a binding, the columns are there.
        bad_values += sum(fault.cause in causes for fault in batch.faults.values())
    # Bad values throughout are for the `invalid` alarm to report, unless they are the user's own function's doing.
    if faults and (layout.conversion.preprocess or 2 * bad_values < len(faults)):
        usual = collections.Counter(faults).most_common(1)[0][0]
        raise InputError(f"None of the first {len(faults):,} records of {parts[0].path} is valid. {usual.reason}")
    return layout


def fingerprint(parts: Sequence[Part]) -> str:
    """Return a hash of the input's paths and sizes, and one of its content, by which a retry knows the same work.

    On a bucket, a file's time stands for its content.
    """
    entries, content = sorted(entry for part in parts for entry in part.listed), hashlib.sha256()
    for entry in entries:
        content.update(str(files.checksum(entry.path) if files.is_local(entry.path) else entry.modified).encode())
    sizes = hashlib.sha256(json.dumps([(entry.path, entry.size) for entry in entries]).encode())
    return f"{sizes.hexdigest()[:16]}-{content.hexdigest()[:16]}"
