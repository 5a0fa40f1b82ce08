"""Looking at the input before a pipeline starts, so that a fault of the whole of it stops the run at once."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

import click

from tu_transforms.errors import InputError
from tu_transforms.io import inputs
from tu_transforms.io.inputs import Part
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Fault
from tu_transforms.records.layout import Layout, listing
from tu_transforms.records.spec import InputSpec

_CHUNKS = 8


def find_parts(patterns: Sequence[str], *, numbered: bool = False) -> list[Part]:
    """Return the parts of the input, and name the files that are left out."""
    paths, unknown = inputs.find_files(patterns)
    if unknown:
        click.echo(f"Left out, as their format is unknown: {listing(unknown, 3)}", err=True)
    return inputs.plan(paths, numbered=numbered)


def settle_layout(parts: Sequence[Part], specs: Sequence[InputSpec], layout: Layout, *, needs_time: bool) -> Layout:
    """Return the layout with the columns that the first valid record has, for all records to be read by.

    If no record of the first few chunks has even the right form, that is a fault of the whole input.
    """
    faults: list[Fault] = []
    for chunk in itertools.islice((chunk for part in parts for chunk in part.chunks()), _CHUNKS):
        batch = decode(chunk, specs, layout, reads_time=needs_time, needs_time=needs_time)
        if len(batch.valid):
            return dataclasses.replace(layout, remembered=batch.binding)
        faults += batch.faults.values()
    if faults and all(fault.cause != "value" for fault in faults):
        usual = collections.Counter(faults).most_common(1)[0][0]
        raise InputError(f"None of the first {len(faults):,} records of {parts[0].path} is valid. {usual.reason}")
    return layout
