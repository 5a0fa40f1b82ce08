"""Looking at the input before a pipeline starts, so that a fault of the whole of it stops the run at once."""

import collections
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence

import click

from tu_pipelines.monitor_flags import MonitorFlags
from tu_transforms.errors import InputError, SettingsError
from tu_transforms.io import addresses, files, inputs
from tu_transforms.io.inputs import Part
from tu_transforms.io.sinks.open import open_sink
from tu_transforms.live.closer import Closer
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk, Fault
from tu_transforms.records.layout import Layout, listing
from tu_transforms.records.slices import slices
from tu_transforms.records.spec import InputSpec
from tu_transforms.scoring.job import JudgingJob

_CHUNKS = 8


def find_parts(patterns: Sequence[str], *, numbered: bool = False, before: int = 0) -> list[Part]:
    """Return the parts of the input, and name the files that are left out."""
    for pattern in patterns:
        if not isinstance(addresses.parse(pattern), str):
            raise InputError(
                f"{addresses.parse(pattern)} is not a file. `tu monitor --follow` reads Kafka and Pub/Sub."
            )
    paths, unknown = inputs.find_files(patterns)
    if unknown:
        click.echo(f"Left out, as their format is unknown: {listing(unknown, 3)}", err=True)
    return inputs.plan(paths, numbered=numbered, before=before)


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


def monitor_input(flags: MonitorFlags, job: JudgingJob) -> tuple[JudgingJob, list[Part]]:
    """Check a bounded run's settings, model and input. Return the job with its columns settled, and the parts."""
    if flags.metrics_port:
        raise SettingsError("--metrics-port needs --follow: a bounded run is over before it is scraped.")
    if flags.id_attribute or flags.time_attribute or (flags.start, flags.idle_timeout) != ("earliest", "5s"):
        raise SettingsError("--start, --idle-timeout, --id-attribute and --time-attribute need --follow. Drop them.")
    for route in flags.routes():
        open_sink(route.address).close()
    judge = job.judge()
    patterns, windowing, scorer = flags.inputs, job.settings.windowing, job.scoring.scorer()
    if flags.state_in and all(isinstance(path, str) and not files.match(path) for path in flags.sources()):
        click.echo(f"No file matches {', '.join(patterns)}, so this run counts as an empty one.", err=True)
        patterns = ()
    before = Closer(judge, job.start).next_ordinal if windowing.by_count else 0
    parts = find_parts(patterns, numbered=windowing.by_count, before=before)
    layout = settle_layout(
        parts, scorer.model.inputs, scorer.completed(job.scoring.layout), needs_time=job.scoring.needs_time
    )
    return dataclasses.replace(job, scoring=dataclasses.replace(job.scoring, layout=layout)), parts


def fingerprint(parts: Sequence[Part]) -> str:
    """Return a hash of the input's paths and sizes, by which a retry knows that it has the same work."""
    entries = [
        (entry.path, entry.size)
        for path in sorted({path for part in parts for path in part.images or [part.path]})
        for entry in files.match(path)
    ]
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:16]
