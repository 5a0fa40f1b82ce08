"""Finding a nested field by its last name, as `amount` finds `payload.txn.amount`."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tu_transforms.records.limits import MAX_DEPTH

_MOST_CELLS = 1 << 22

ABSENT = object()
"""Stands in a list for a row that lacks the field, which is not the same as a row in which it is null."""


def fields_of(path: str, column: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the path and the column of every field within a column, at any depth."""
    children: dict[str, Any] = {}
    if isinstance(column, pa.StructArray):
        children = dict(zip((child.name for child in column.type), column.flatten(), strict=True))
    elif isinstance(column, list) and depth < MAX_DEPTH:
        names = collections.Counter(name for value in column if isinstance(value, dict) for name in value)
        for name, _ in names.most_common(_MOST_CELLS // max(len(column), 1)):
            children[str(name)] = [value.get(name, ABSENT) if isinstance(value, dict) else ABSENT for value in column]
    for name, child in children.items():
        yield f"{path}.{name}", child
        yield from fields_of(f"{path}.{name}", child, depth + 1)


def only_one(columns: Sequence[Any]) -> Any:
    """Return the one column among the candidates, or None if there is a choice.

    Rows that differ in their fields are decided one by one, so that an odd record does not cost its neighbours.
    """
    if not all(isinstance(column, list) for column in columns):
        return columns[0] if len(columns) == 1 else None
    present = [[value for value in row if value is not ABSENT] for row in zip(*columns, strict=True)]
    if not any(len(values) == 1 for values in present):
        return None
    return [values[0] if len(values) == 1 else None for values in present]
