"""The user's own columns, where `preprocess` or a tf.Example stands between them and the model's inputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays, groups
from tu_transforms.drift.cells import Column
from tu_transforms.fitting.watching.inputs import LENGTH, lengths
from tu_transforms.records.batch import content_hashes, model_inputs, texts
from tu_transforms.records.cell_text import is_gap
from tu_transforms.records.chunk import Chunk, row_columns
from tu_transforms.records.layout import Layout, View
from tu_transforms.records.limits import MAX_DEPTH
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.statistics import image_steps
from tu_transforms.records.tensors import to_tensor
from tu_transforms.records.text_properties import properties

PREFIX = "field/"
"""A key is this, `value`, `length` or a property of text, and the field's dotted path."""
_NUMBER = InputSpec("", "float32", ())
_TRIED_RECORDS = 20
_ABSENT = object()

Record = dict[str, Any]


def are_hidden(specs: Sequence[InputSpec], layout: Layout) -> bool:
    """Say whether the model's inputs are made from columns that it never sees itself."""
    is_made = bool(layout.conversion.preprocess) or any(spec.features for spec in specs)
    return is_made and not any(image_steps(spec.shape) for spec in specs)


def used(records: Sequence[Record], specs: Sequence[InputSpec], layout: Layout) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the path and the values of each single-valued field that the model's inputs depend on."""
    flat = [dict(_leaves("", record)) for record in records]
    paths = list(dict.fromkeys(path for fields in flat for path in fields))
    for path in paths:
        if not _is_used(records[:_TRIED_RECORDS], path, [fields.get(path, _ABSENT) for fields in flat], specs, layout):
            continue
        given = [fields.get(path) for fields in flat]
        found = [None if is_gap(value) else value for value in given]
        is_text = 2 * sum(isinstance(value, str | bytes) for value in found) > sum(value is not None for value in found)
        yield path, _words(given) if is_text else _numbers(found)


def values(view: View, columns: Sequence[Column], rows: np.ndarray) -> Arrays:
    """Return the values of fields in some rows of a chunk, by key."""
    found = {}
    measured = dict[str, Arrays]()
    for column in columns:
        _, part, path = column.key.split("/", 2)
        if column.trait:
            if path not in measured:
                given = view.find(path)
                measured[path] = properties(_words([None] * len(view.chunk) if given is None else given)[rows], None)
            found[column.key] = measured[path][part]
            continue
        is_number = not column.is_text and part != LENGTH
        read = view.numbers(path) if is_number else view.find(path)
        array = (_numbers if is_number else _words)([None] * len(view.chunk) if read is None else read)[rows]
        found[column.key] = lengths(array) if part == LENGTH else array
    return found


def examples(records: Sequence[Record], column: Column) -> dict[int, Any]:
    """Return a value of the records' own for each cell that they reach. The user's function gets no invented one."""
    _, part, path = column.key.split("/", 2)
    found = [] if part != "value" else [dict(_leaves("", record)).get(path, _ABSENT) for record in records]
    if not (found := [value for value in found if value is not _ABSENT]):
        return {}
    read = (_words if column.is_text else _numbers)(found)
    order = np.arange(len(read)) if column.is_text else read.argsort()
    return {cell: found[order[rows[len(rows) // 2]]] for cell, rows in groups(column.cells(read[order]))}


def with_value(records: Sequence[Record], key: str, value: Any) -> list[Record]:
    """Return the records with one field the same in all."""
    return [_replaced(record, key.split("/", 2)[2], value) for record in records]


def converted(records: Sequence[Record], specs: Sequence[InputSpec], layout: Layout) -> tuple[Arrays, np.ndarray]:
    """Return the model's inputs for records, and the rows that are valid."""
    chunk = Chunk("", row_columns(records), np.arange(len(records)))
    _, inputs, faults = model_inputs(layout.view(chunk), specs, layout)
    return inputs, np.delete(chunk.positions, list(faults))


def _is_used(
    records: Sequence[Record], path: str, found: list[Any], specs: Sequence[InputSpec], layout: Layout
) -> bool:
    def result(changed: Sequence[Record]) -> list[int]:
        return content_hashes(*converted(changed, specs, layout)).tolist()

    others = [_replaced(record, path, value) for record, value in zip(records, reversed(found), strict=False)]
    return not result(records) == result(others) == result([_replaced(record, path, _ABSENT) for record in records])


def _leaves(path: str, record: Mapping[str, Any], depth: int = 0) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, Mapping) and depth < MAX_DEPTH:
            yield from _leaves(f"{path}{name}.", value, depth + 1)
        elif isinstance(value, str | bytes | int | float | np.number | np.bool_ | None):
            yield f"{path}{name}", value


def _replaced(record: Record, path: str, value: Any) -> Record:
    parents = (name for name in record if path.startswith(f"{name}.") and isinstance(record[name], dict))
    if path not in record and (parent := next(parents, None)) is not None:
        return record | {parent: _replaced(record[parent], path[len(parent) + 1 :], value)}
    return {name: item for name, item in (record | {path: value}).items() if item is not _ABSENT}


def _numbers(column: Any) -> np.ndarray:
    numbers, faults = to_tensor(column, _NUMBER, "", allow_missing=True)
    return np.where(np.isin(np.arange(len(numbers)), list(faults)), np.float32(math.nan), numbers)


def _words(column: Any) -> np.ndarray:
    return np.asarray(texts(column, len(column)).to_numpy(zero_copy_only=False))
