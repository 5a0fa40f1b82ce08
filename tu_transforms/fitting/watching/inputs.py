"""The columns of a model's own inputs. A key is the input's number and a value's place in it, or a statistic."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.drift.cells import MAX_COLUMNS
from tu_transforms.records import image_properties, text_properties
from tu_transforms.records.image_properties import OF_PICTURES
from tu_transforms.records.layout import Binding
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.statistics import OF_IMAGES, OF_VECTORS, image_steps, statistics
from tu_transforms.records.text_properties import OF_TEXTS, SEEN_LENGTH

LENGTH = "length"


def names(specs: Sequence[InputSpec], binding: Binding) -> dict[str, str]:
    """Return the user's name for all that could be watched, by key. Single values come before those of lists."""
    found = [
        (f"{index}/{part}", name)
        for index, spec in enumerate(specs)
        for part, name in _parts(spec, binding[spec.name], len(specs) == 1)
    ]
    if all(map(_is_one_text, specs)):
        for index, spec in enumerate(specs):
            parts = text_properties.watched(spec.tokenizing)
            found += [(f"{index}/{part}", of_text(binding[spec.name][0], part)) for part in parts]
    return dict(sorted(found, key=lambda pair: pair[1].endswith("]")))


def of_text(name: str, part: str) -> str:
    """Return the name of a text's property."""
    return f"{name} {LENGTH if part == SEEN_LENGTH else part}"


def trait(specs: Sequence[InputSpec], key: str) -> str:
    """Return the property of a text or of an image that a key stands for, or empty text."""
    index, part, *_ = key.split("/")
    is_of_picture = part in (*OF_IMAGES, *OF_PICTURES) and image_properties.watched(specs[int(index)].shape)
    return part if is_of_picture or part in OF_TEXTS else ""


def _is_one_text(spec: InputSpec) -> bool:
    return spec.dtype == "string" and spec.shape in ((), (1,)) and not (spec.is_image_file or spec.features)


def _parts(spec: InputSpec, columns: Sequence[str], is_alone: bool) -> Iterator[tuple[object, str]]:
    size = math.prod(length or math.inf for length in spec.shape)
    name = columns[0] if len(columns) == 1 else spec.name
    if spec.dtype != "string" and image_steps(spec.shape):
        parts = (*OF_IMAGES, *image_properties.watched(spec.shape))
        yield from ((part, part if is_alone else f"{name} {part}") for part in parts)
    elif len(columns) > 1 or size == 1:
        yield from enumerate(columns)
    elif size <= MAX_COLUMNS:
        yield from ((place, f"{name}[{place}]") for place in range(int(size)))
    elif spec.dtype != "string":
        yield from ((part, f"{name} {part}") for part in OF_VECTORS)
    if (spec.dtype == "string" and size == 1) or (size == math.inf and not image_steps(spec.shape)):
        yield LENGTH, f"{name} {LENGTH}"


def values(specs: Sequence[InputSpec], inputs: Mapping[str, np.ndarray], keys: Sequence[str]) -> Arrays:
    """Return the values of those keys: float32, or objects for text."""
    found = {}
    measured = dict[str, Arrays]()
    for key in keys:
        index, part = key.split("/")
        spec = specs[int(index)]
        array = inputs[spec.name]
        if part.isdigit():
            column = array.reshape(len(array), -1)[:, int(part)]
            found[key] = column if spec.dtype == "string" else column.astype(np.float32)
        elif part == LENGTH:
            found[key] = lengths(array if None in spec.shape else array.ravel())
        else:
            if part not in measured.setdefault(index, {}):
                measured[index] |= _measured_with(part, spec, array)
            found[key] = measured[index][part]
    return found


def _measured_with(part: str, spec: InputSpec, array: np.ndarray) -> Arrays:
    """Return a property of each record, and the others that come of the same work."""
    if part in OF_TEXTS:
        return text_properties.properties(array.ravel(), spec.tokenizing)
    parts = next(parts for parts in (OF_PICTURES, OF_IMAGES, OF_VECTORS) if part in parts)
    measure = image_properties.properties if part in OF_PICTURES else statistics
    table = np.vstack([measure(x[None]) for x in array]) if array.dtype == object else measure(array)
    return dict(zip(parts, table.T, strict=False))


def lengths(items: np.ndarray) -> np.ndarray:
    """Return the length of each list, or of each text in bytes. An empty one is missing."""
    sizes = (len(item.encode() if isinstance(item, str) else () if item is None else item) for item in items)
    return np.array([size or np.nan for size in sizes], np.float32)


def with_value(specs: Sequence[InputSpec], inputs: Arrays, key: str, value: Any) -> Arrays | None:
    """Return the inputs with one value the same in all records, or None if it cannot be set to that."""
    index, part = key.split("/")
    spec = specs[int(index)]
    array = inputs[spec.name].copy()
    if not part.isdigit() or (value is None and array.dtype.kind not in "fO"):
        return None
    if array.dtype == object:
        value = (value or "").encode(errors="surrogateescape")
    elif array.dtype.kind == "f":
        value = np.nan if value is None else np.clip(value, np.finfo(array.dtype).min, np.finfo(array.dtype).max)
    else:
        low, high = (0, 1) if array.dtype == bool else (np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
        value = min(max(round(value), low), high)
    array.reshape(len(array), -1)[:, int(part)] = value
    return inputs | {spec.name: array}
