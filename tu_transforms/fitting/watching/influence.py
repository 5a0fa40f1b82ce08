"""How the model's predictions change when one column of some calibration records is put in each of its cells."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays, groups, take
from tu_transforms.drift.cells import CELLS, UNSEEN, Column
from tu_transforms.drift.shapes import REGRESSION_SPREADS
from tu_transforms.errors import InputError
from tu_transforms.fitting.extraction import by_shape, select
from tu_transforms.fitting.watching import columns as watching
from tu_transforms.fitting.watching import fields, inputs
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch
from tu_transforms.records.layout import Layout
from tu_transforms.settings import CLASSIFICATION, MULTILABEL, REGRESSION

_POOL_RECORDS, _POOL_VALUES = 10_000, 4_000_000
_MOST_RECORDS, _FEWEST_RECORDS = 400, 30
_PRODUCTS = 1e11
_CALLS = 40_000  # Of the user's own function.
_EXAMPLES = 2000
_INPUT = "/"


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


def changes(columns: Sequence[Column], pooled: Arrays, shares: np.ndarray, model: Model, layout: Layout) -> Arrays:
    """Return `changes` as `findings.influence` takes them, and the `swaps` of `Signals`. The untried is NaN."""
    found = np.full((len(columns), CELLS, 2, model.classes), np.nan, np.float32)
    swaps = np.full((len(columns), CELLS, CELLS), np.nan, np.float32)
    if not pooled:
        return {"changes": found, "swaps": swaps}
    trials = sum(len(column.examples()) for column in columns)
    affordable = _PRODUCTS / sum(layer.edges for layer in model.available_layers)
    affordable = min(affordable, _CALLS) if watching.RECORD in pooled else affordable
    rows, weights = _chosen(pooled, shares, int(np.clip(affordable / trials, _FEWEST_RECORDS, _MOST_RECORDS)))
    records, before = take(pooled, rows), pooled["predicted_class"][rows]
    usual = _answers(model, *_arrays(records, model, layout), len(rows))
    own = list(pooled.get(watching.RECORD, ()))[:: -(-len(pooled["key"]) // _EXAMPLES)]
    for index, column in enumerate(columns):
        examples = fields.examples(own, column) if own else column.examples()
        answers = _trials(column, examples, records, model, layout)
        if answers:
            cells = list(answers)
            swaps[index][np.ix_(cells, cells)] = _swaps(list(answers.values()), usual, weights, shares, model.task)
        for cell, after in answers.items():
            if model.task != CLASSIFICATION:
                # A value counts as changed from half a standard deviation on, and labels if any of them is.
                limit = usual.std(axis=0) / 2 if model.task == REGRESSION else 0
                found[index, cell] = weights @ ~(np.abs(after - usual) <= limit).all(axis=1)
                continue
            moved = after[:, 0] != before
            kept = moved & ~np.isnan(after[:, 0])
            lost = np.bincount(before[moved], weights[moved], model.classes)
            gained = np.bincount(after[kept, 0].astype(int), weights[kept], model.classes)
            found[index, cell] = np.array([lost, gained]) / np.where(shares > 0, shares, 1)
        if own or column.is_closed:
            counts = np.bincount(pooled["cells"][:, index], minlength=CELLS)
            for by_cell in (found[index], swaps[index], swaps[index].T):
                _complete(by_cell, counts)
    return {"changes": found, "swaps": swaps}


def _swaps(answers: list[np.ndarray], usual: np.ndarray, weights: np.ndarray, shares: np.ndarray, task: str) -> Any:
    """Return how much each two sets of answers differ. Each class counts alike, and values by how far they move."""
    width = max(found.shape[1] for found in answers)
    stacked = np.stack([np.broadcast_to(found, (len(weights), width)) for found in answers])
    if task == REGRESSION:
        moves = np.abs(stacked[:, None] - stacked) / (REGRESSION_SPREADS * usual.std(axis=0) + 1e-12)
        return np.nan_to_num(moves).mean(axis=3) @ weights
    differs = (stacked[:, None] != stacked).any(axis=3)
    if task == CLASSIFICATION:
        costs = np.where(shares > 0, 1 / np.maximum(shares, 1e-9), 1) / (2 * np.count_nonzero(shares))
        own = costs[np.nan_to_num(stacked[..., 0]).astype(int)]
        differs = differs * (own[:, None] + own)
    return np.minimum(differs @ weights, 1)


def _complete(by_cell: np.ndarray, counts: np.ndarray) -> None:
    """Fill in the cells that no record reaches. A number takes the nearest cell's, and any other a random record's."""
    tried = np.flatnonzero(~np.isnan(by_cell.reshape(CELLS, -1)).all(axis=1))
    inside = tried[tried > UNSEEN]
    if len(inside) < 2:
        return
    average = np.average(by_cell[inside], axis=0, weights=counts[inside] + 1e-6)
    for cell in set(range(CELLS)) - set(tried):
        by_cell[cell] = by_cell[inside[np.abs(inside - cell).argmin()]] if cell > UNSEEN else average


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


def _trials(
    column: Column, examples: dict[int, Any], records: Arrays, model: Model, layout: Layout
) -> dict[int, np.ndarray]:
    """Return the model's answers for each cell that the column can be put in."""
    found = {}
    for cell, value in examples.items():
        trial: tuple[Arrays, np.ndarray] | None
        if watching.RECORD in records:
            changed = fields.with_value(list(records[watching.RECORD]), column.key, value)
            trial = fields.converted(changed, model.inputs, layout)
        else:
            arrays, valid = _arrays(records, model, layout)
            set_arrays = inputs.with_value(model.inputs, arrays, column.key, value)
            trial = (set_arrays, valid) if set_arrays else None
        with contextlib.suppress(InputError):  # Live records with such a value are rejected, and never in that cell.
            if trial:
                found[cell] = _answers(model, trial[0], trial[1], len(records["key"]))
    return found


def _arrays(records: Arrays, model: Model, layout: Layout) -> tuple[Arrays, np.ndarray]:
    """Return the model's inputs, and the rows that are valid."""
    if watching.RECORD in records:
        return fields.converted(list(records[watching.RECORD]), model.inputs, layout)
    arrays = {name.removeprefix(_INPUT): array for name, array in records.items() if name.startswith(_INPUT)}
    return arrays, np.arange(len(records["key"]))


def _answers(model: Model, arrays: Arrays, valid: np.ndarray, count: int) -> np.ndarray:
    """Return each record's class, values or labels as a row, which is NaN if the record is not valid."""
    answers = np.full((count, 1), np.nan)
    for rows in by_shape(arrays, valid):
        forward = model.forward(select(arrays, rows))
        found = forward.predicted_class[:, None] if forward.prediction is None else forward.prediction
        answers = answers if answers.shape[1] == found.shape[1] else answers.repeat(found.shape[1], axis=1)
        answers[rows] = found >= 0.5 if model.task == MULTILABEL else found
    return answers
