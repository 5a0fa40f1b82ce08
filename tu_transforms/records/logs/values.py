"""The values that requests and answers are made of: JSON within text, and tensors."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tu_transforms.records.formats.json_text import check_limits
from tu_transforms.records.limits import MAX_DEPTH, check_values

_LENGTH = re.compile(r"(-1|\d{1,18})(\.0)?")  # Protobuf's JSON writes a whole number as text, or as a float.


def from_json(text: str | bytes) -> Any:
    """Return the value that some JSON spells, or raise ValueError. It has the limits of a line."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    check_values(data)
    try:
        value = json.loads(data.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise ValueError(f"nested deeper than {MAX_DEPTH} levels") from None
    check_limits({"": value}, data)
    return value


def opened(value: Any) -> Any:
    """Return the value that a text spells in JSON. Any other text or value stays as it is."""
    if not isinstance(value, str | bytes):
        return value
    try:
        return from_json(value)
    except ValueError:
        return value


def at(value: Any, path: str) -> Any:
    """Return the field at a dotted path, or None."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def is_object(value: Any) -> bool:
    """Say whether a value has named fields. TensorFlow Serving's way of writing bytes has none."""
    return isinstance(value, dict) and value.keys() != {"b64"}


def _squeezed(value: Any) -> Any:
    """Return the only value of a tensor that has just one, and any other as it is."""
    inner = value
    while isinstance(inner, list) and len(inner) == 1:
        inner = inner[0]
    return value if isinstance(inner, list) else inner


def transposed(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Return the rows of some named tensors, or raise ValueError."""
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        raise ValueError(f"its tensors differ in their numbers of rows, from {min(lengths)} to {max(lengths)}")
    return [dict(zip(columns, map(_squeezed, row), strict=True)) for row in zip(*columns.values(), strict=True)]


def are_tensors(value: Any) -> bool:
    """Say whether a value is the `inputs` or `outputs` of the Open Inference Protocol."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "name" in first and len(first.keys() & {"shape", "datatype", "data"}) > 1


def tensor_rows(tensors: list[Any]) -> dict[str, list[Any]]:
    """Return the rows of each tensor of the Open Inference Protocol by its name, or raise ValueError."""
    if not all(isinstance(tensor, dict) and isinstance(tensor.get("name"), str) for tensor in tensors):
        raise ValueError("a tensor has no name")
    if len({tensor["name"] for tensor in tensors}) < len(tensors):
        raise ValueError("two tensors have the same name")
    return {tensor["name"]: _rows_of(tensor) for tensor in tensors}


def _rows_of(tensor: dict[str, Any]) -> list[Any]:
    """The declared shape is only ever compared with the data, so it cannot claim memory."""
    name, data = f"the tensor {tensor['name'][:40]!r}", tensor.get("data")
    if data is None:
        raise ValueError(f"{name} has no `data`; tensors that were sent in binary are not read")
    data = data if isinstance(data, list) else [data]
    shape = tensor.get("shape") or [len(data)]
    if not isinstance(shape, list) or len(shape) > MAX_DEPTH or not all(_LENGTH.fullmatch(str(n)) for n in shape):
        raise ValueError(f"the shape of {name} is not a list of up to {MAX_DEPTH} whole numbers")
    shape = [int(float(length)) for length in shape]
    if shape[0] in (-1, len(data)) and any(isinstance(item, list) for item in data):
        return data
    flat = _flattened(data)
    try:
        if math.prod(shape) == 0:
            raise ValueError
        return list(np.fromiter(flat, object, len(flat)).reshape(shape).tolist())
    except (ValueError, OverflowError):
        raise ValueError(f"{name} has {len(flat):,} values, which do not fill its shape {str(shape)[:60]}") from None


def _flattened(items: list[Any]) -> list[Any]:
    while list in set(map(type, items)):
        items = [inner for item in items for inner in (item if isinstance(item, list) else [item])]
    return items
