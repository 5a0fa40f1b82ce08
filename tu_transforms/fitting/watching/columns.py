"""Choosing the columns of a reference, and measuring a batch by them."""

from collections.abc import Sequence

import numpy as np

from tu_transforms.detectors.features import Arrays, take
from tu_transforms.drift.cells import MAX_COLUMNS, UNSEEN, Column, as_text, cells_of
from tu_transforms.drift.shapes import levels_of
from tu_transforms.drift.summariser import UNSEEN as UNSEEN_VALUES
from tu_transforms.fitting.watching import fields, inputs
from tu_transforms.records.batch import Batch
from tu_transforms.records.layout import Binding, Layout
from tu_transforms.records.spec import InputSpec
from tu_transforms.storage import files

SAMPLE = 10_000
RECORD = "record"
_LONGEST_CATEGORY = 200
_LONGEST_QUOTE = 40


def sample(batch: Batch, rows: np.ndarray, specs: Sequence[InputSpec], layout: Layout) -> Arrays:
    """Return what `learn` needs of some training records."""
    found = inputs.values(specs, take(batch.inputs, rows), list(inputs.names(specs, batch.binding)))
    for key in (key for key, values in found.items() if values.dtype == object):
        found[key] = np.array([text[:_LONGEST_CATEGORY] for text in found[key]], object)
    return found | own_records(batch, rows, specs, layout)


def own_records(batch: Batch, rows: np.ndarray, specs: Sequence[InputSpec], layout: Layout) -> Arrays:
    """Return the records as the user's function gets them, if their columns are hidden from the model."""
    if not fields.are_hidden(specs, layout):
        return {}
    record_at = layout.records(batch.chunk)
    return {RECORD: np.fromiter(map(record_at, rows.tolist()), object, len(rows))}


def learn(sampled: Arrays, specs: Sequence[InputSpec], binding: Binding, layout: Layout) -> tuple[Column, ...]:
    """Return the columns to watch: the user's own if any can be found, and else those of the model's inputs."""
    if RECORD in sampled and (own := fields.learn(list(sampled[RECORD]), specs, layout)):
        return tuple(own[:MAX_COLUMNS])
    columns: dict[str, Column] = {}
    for key, name in inputs.names(specs, binding).items():
        values = sampled[key]
        if values.dtype != object:
            if not (key.endswith(inputs.LENGTH) and key.replace(inputs.LENGTH, "0") in columns):
                columns[key] = Column.of_numbers(name, key, values)
        elif max(map(len, values)) < _LONGEST_CATEGORY and (column := Column.of_texts(name, key, values)):
            columns[key] = column
    return tuple(columns.values())[:MAX_COLUMNS]


def texts_among(columns: Sequence[Column]) -> dict[str, bool]:
    """Say of each of the user's own columns whether it holds text."""
    own = [column for column in columns if column.key.startswith(fields.PREFIX)]
    return {one.key.split("/", 2)[2]: one.edges is None or one.key.split("/")[1] == inputs.LENGTH for one in own}


def are_own(columns: Sequence[Column]) -> bool:
    return any(column.key.startswith(fields.PREFIX) for column in columns)


def read(
    columns: Sequence[Column], batch: Batch, rows: np.ndarray, specs: Sequence[InputSpec], layout: Layout
) -> Arrays:
    """Return the columns' values in some rows, by key."""
    if are_own(columns):
        return fields.values(layout.view(batch.chunk), columns, rows)
    chosen = batch.inputs if len(rows) == len(batch.chunk) else take(batch.inputs, rows)
    return inputs.values(specs, chosen, [column.key for column in columns])


def measure(columns: Sequence[Column], values: Arrays) -> Arrays:
    """Return the `cells` of the records' values, a `fingerprint` of each, and the unseen values that may be quoted."""
    if not columns:
        return {}
    cells = cells_of(columns, values)
    fingerprint = np.zeros(len(cells), np.uint64)
    measures = {"cells": cells, "levels": levels_of(columns, values)}
    for column, found in zip(columns, cells.T, strict=True):
        fingerprint *= np.uint64(1_000_003)
        fingerprint += found if column.edges is None else np.nan_to_num(values[column.key]).view(np.uint32)
        if column.has_few_categories and (unseen := found == UNSEEN).any():
            quotes = measures[UNSEEN_VALUES + column.key] = np.full(len(cells), "", object)
            quotes[unseen] = [files.as_unicode(as_text(text[:_LONGEST_QUOTE])) for text in values[column.key][unseen]]
    return measures | {"fingerprint": fingerprint}
