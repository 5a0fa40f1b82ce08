"""How the model's predictions change when one column of some calibration records is put in each of its cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays, groups, take
from tu_transforms.drift.columns.cells import CELLS, Column
from tu_transforms.errors import InputError
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch
from tu_transforms.records.layout import Layout
from tu_transforms.reference.extraction import by_shape, select
from tu_transforms.reference.watching import columns as watching
from tu_transforms.reference.watching import fields, inputs

_POOL_RECORDS, _POOL_VALUES = 10_000, 4_000_000
_MOST_RECORDS, _FEWEST_RECORDS = 400, 30
_PRODUCTS = 1e11
_CALLS = 40_000  # Of the user's own function.
_INPUT = "/"
_INVALID = -1


def pool_size(model: Model) -> int:
    """Return how many calibration records of each class to keep, for `changes` to choose from."""
    size = sum(int(np.prod([length or 1 for length in spec.shape])) for spec in model.inputs)
    return max(min(_POOL_RECORDS, _POOL_VALUES // size) // model.classes, 1)


def pool(columns: Sequence[Column], batch: Batch, rows: np.ndarray, model: Model, layout: Layout) -> Arrays:
    """Return what `changes` needs of some rows; nothing if no column can be set by itself."""
    if watching.are_own(columns):
        return watching.own_records(batch, rows, model.inputs, layout)
    if any(column.key.rpartition("/")[2].isdigit() for column in columns):
        is_fixed = all(None not in spec.shape for spec in model.inputs)
        return {_INPUT + name: array[rows] for name, array in batch.inputs.items() if is_fixed}
    return {}


def changes(columns: Sequence[Column], pooled: Arrays, shares: np.ndarray, model: Model, layout: Layout) -> np.ndarray:
    """Return (columns, cells, 2, classes), as `findings.influence` takes it. What cannot be tried is NaN."""
    found = np.full((len(columns), CELLS, 2, model.classes), np.nan, np.float32)
    if not pooled:
        return found
    trials = sum(len(column.examples()) for column in columns)
    affordable = _PRODUCTS / sum(layer.edges for layer in model.available_layers)
    affordable = min(affordable, _CALLS) if watching.RECORD in pooled else affordable
    rows, weights = _chosen(pooled, shares, int(np.clip(affordable / trials, _FEWEST_RECORDS, _MOST_RECORDS)))
    records, before = take(pooled, rows), pooled["predicted_class"][rows]
    for index, column in enumerate(columns):
        for cell, after in _predictions(column, records, model, layout).items():
            moved = after != before
            lost = np.bincount(before[moved], weights[moved], model.classes)
            gained = np.bincount(after[moved & (after >= 0)], weights[moved & (after >= 0)], model.classes)
            found[index, cell] = np.array([lost, gained]) / np.where(shares > 0, shares, 1)
    return found


def _chosen(pooled: Arrays, shares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows, and the share of all records that each stands for.

    They lie densest where the model is least sure. Those records change first, and a few of a common class can
    outnumber all of a rare one.
    """
    rows, weights, classes = [], [], groups(pooled["predicted_class"])
    for label, members in classes:
        members = members[np.argsort(-pooled["doubt"][members], kind="stable")]
        borders = np.unique(np.ceil(len(members) * np.linspace(0, 1, max(count // len(classes), 1) + 1) ** 2))
        rows.append(members[((borders[:-1] + borders[1:]) // 2).astype(int)])
        weights.append(shares[label] * np.diff(borders) / len(members))
    return np.concatenate(rows), np.concatenate(weights)


def _predictions(column: Column, records: Arrays, model: Model, layout: Layout) -> dict[int, np.ndarray]:
    """Return the records' predicted classes for each cell that the column can be put in."""
    found = {}
    for cell, value in column.examples().items():
        if (changed := _changed(column, value, records, model, layout)) is not None:
            arrays, valid = changed
            found[cell] = np.full(len(records["key"]), _INVALID)
            try:
                for rows in by_shape(arrays, valid):
                    found[cell][rows] = model.forward(select(arrays, rows)).predicted_class
            except InputError:  # Live records with such a value are rejected, and so are never in that cell.
                del found[cell]
    return found


def _changed(
    column: Column, value: Any, records: Arrays, model: Model, layout: Layout
) -> tuple[Arrays, np.ndarray] | None:
    """Return the model's inputs with the column set to a value, and the rows that are still valid."""
    if watching.RECORD in records:
        changed = fields.with_value(list(records[watching.RECORD]), column.key, value)
        return None if changed is None else fields.converted(changed, model.inputs, layout)
    arrays = {name.removeprefix(_INPUT): array for name, array in records.items() if name.startswith(_INPUT)}
    found = inputs.with_value(model.inputs, arrays, column.key, value)
    return None if found is None else (found, np.arange(len(records["key"])))
