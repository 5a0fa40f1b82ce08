"""From a column to the array that a model input takes. A value is never wrapped or rounded to fit."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.records import images
from tu_transforms.records.cell_text import GAPS, LETTERS, is_gap, may_be_list, numbers, quoted_list
from tu_transforms.records.chunk import Column, Fault, Faults, cell, take
from tu_transforms.records.spec import InputSpec

_NUMBERS = pa.IntegerArray, pa.FloatingPointArray
_ROW_BY_ROW = 8  # A stretch of rows that do not agree is halved until it is this short.


def to_tensor(column: Column, spec: InputSpec, name: str, *, allow_missing: bool = False) -> tuple[np.ndarray, Faults]:
    """Return one array row per row of the column, and the faults of the rows whose content is meaningless.

    When the model leaves an axis open and the rows differ in it, the result is an object array of arrays. A missing
    value that is allowed becomes NaN, or empty text.
    """
    gaps = allow_missing and ("float" in spec.dtype or spec.dtype == "string")
    if isinstance(column, list):
        column = _typed(column)
    if gaps and "float" in spec.dtype:
        column = _gaps_as_nan(column)
    elif gaps and isinstance(column, pa.StringArray | pa.LargeStringArray) and column.null_count and takes(spec, 1):
        column = column.fill_null("")
    if isinstance(column, pa.StringArray) and spec.dtype != "string":
        column = _booleans_as_digits(column)
    block = _block(column, text=spec.dtype == "string")
    if block is not None and (shape := _fit_shape(block.shape[1:], spec.shape)) is not None:
        return _cast(block.reshape(len(block), *shape), spec.dtype, name, gaps)
    pieces = _pieces(column)
    if not pieces:
        return _row_by_row(column, spec, name, gaps)
    tensors = []
    faults: Faults = {}
    for rows in pieces:
        tensor, found = to_tensor(take(column, rows), spec, name, allow_missing=gaps)
        tensors.append(tensor)
        faults |= {int(rows[place]): fault for place, fault in found.items()}
    head, tail = tensors
    is_rectangle = head.shape[1:] == tail.shape[1:] and head.dtype == tail.dtype != object
    joined = np.concatenate(tensors) if is_rectangle else _stack([*head, *tail], spec)
    return joined[np.argsort(np.concatenate(pieces))], faults


def _pieces(column: Column) -> list[np.ndarray]:
    """Split the rows of a column that is not one block, so that a few odd ones do not slow the others down."""
    if len(column) <= _ROW_BY_ROW or isinstance(column, np.ndarray):
        return []
    rows = np.arange(len(column))
    if isinstance(column, list):
        kinds = list(map(type, column))
        is_odd = np.array([kind is not kinds[0] for kind in kinds])
        return [rows[~is_odd], rows[is_odd]] if is_odd.any() else []
    if 0 < column.null_count < len(column):
        is_null = np.asarray(column.is_null())
        return [rows[~is_null], rows[is_null]]
    return np.array_split(rows, 2)


def to_matrix(
    columns: Sequence[Column], names: Sequence[str], spec: InputSpec, optional: Sequence[bool]
) -> tuple[np.ndarray, Faults]:
    """Join scalar columns, in order, into one input. The `optional` ones may have gaps."""
    scalar = InputSpec(spec.name, spec.dtype, ())
    decoded = [
        to_tensor(column, scalar, name, allow_missing=gaps)
        for column, name, gaps in zip(columns, names, optional, strict=True)
    ]
    faults = {row: fault for _, found in reversed(decoded) for row, fault in found.items()}
    matrix = np.stack([values for values, _ in decoded], axis=1)
    return matrix.reshape(len(matrix), *(_fit_shape((len(columns),), spec.shape) or ())), faults


def with_text_lists(column: Column, spec: InputSpec, name: str) -> tuple[Column, Faults]:
    """Read the lists of texts in a column without types, and fault the cells that may be a list or a single text."""
    if not isinstance(column, pa.StringArray):
        return column, {}
    is_open = None in spec.shape
    if not pc.match_substring_regex(column, r"^[\[{(]|^$" if is_open else r"^[\[(]").true_count:
        return column, {}
    cells: list[Any] = column.to_pylist()
    faults = {}
    for row, text in enumerate(cells):
        items = quoted_list(text)
        if is_open and text in ("", "[]", "{}"):
            cells[row] = None
        elif items and takes(spec, len(items)):
            cells[row] = items
        elif is_open and may_be_list(text):
            problem = """may be a list or one text; write a list as ["a", "b"], or save the file as Parquet"""
            faults[row] = Fault("value", f"{name}: {text[:40]!r} {problem}")
    return (column if all(isinstance(one, str) for one in cells) else cells), faults


def _typed(column: list[Any]) -> Column:
    """Keep a list of scalars of one type, or of like arrays, from going row by row."""
    kinds = set(map(type, column)) - {type(None)}
    if len(column) > _ROW_BY_ROW and len(kinds) == 1 and kinds <= {int, float}:
        with contextlib.suppress(OverflowError, pa.ArrowException):
            return pa.array(column, from_pandas=True)
    if all(type(value) is np.ndarray and value.dtype.kind in "biuf" for value in column):
        forms = {(value.shape, value.dtype) for value in column}
        if len(forms) == 1:
            return np.stack(column)
    return column


def _gaps_as_nan(column: Column) -> Column:
    """Keep a scalar column with gaps from going row by row."""
    if isinstance(column, pa.StringArray):
        return pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(GAPS)), "nan", column).fill_null("nan")
    if isinstance(column, _NUMBERS) and column.null_count:
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return column


def _booleans_as_digits(column: pa.Array) -> pa.Array:
    """Keep a column of booleans as text from going row by row."""
    if not len(column) or (column[0].as_py() or "").lower() not in ("true", "false", *LETTERS):
        return column
    place = pc.index_in(column, pa.array(["false", "False", "FALSE", "f", "true", "True", "TRUE", "t"]))
    return pc.coalesce(pa.array(["0"] * 4 + ["1"] * 4).take(place), column)


def takes(spec: InputSpec, count: int) -> bool:
    """Say whether a flat row of `count` values fits an input."""
    return _fit_shape((count,), spec.shape) is not None


def _block(column: Column, *, text: bool) -> np.ndarray | None:
    """Return the column as one rectangular array without gaps, if it is one."""
    if isinstance(column, list) or len(column) == 0:
        return None
    if isinstance(column, np.ndarray):
        return column if column.dtype.kind in ("SU" if text else "biuf") else None
    if isinstance(column, _NUMBERS) and not text:
        return None if column.null_count else np.asarray(column.to_numpy())
    if isinstance(column, pa.FixedShapeTensorArray) and not column.null_count and not text:
        return None if column.storage.flatten().null_count else column.to_numpy_ndarray()
    shape = [len(column)]
    while not column.null_count and isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        lengths = pc.min_max(pc.list_value_length(column)).as_py()
        if lengths["min"] != lengths["max"] or not lengths["min"]:
            return None
        shape.append(lengths["min"])
        column = column.flatten()
    leaves = None if column.null_count else _leaves(column, text=text)
    return None if leaves is None else leaves.to_numpy(zero_copy_only=False).reshape(shape)


def _leaves(column: pa.Array, *, text: bool) -> pa.Array | None:
    is_text = isinstance(column, pa.StringArray | pa.LargeStringArray)
    if text:
        return column if is_text or isinstance(column, pa.BinaryArray | pa.LargeBinaryArray) else None
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
        return column
    if not is_text and not pa.types.is_decimal(column.type):
        return None
    try:
        floats = (pc.utf8_trim_whitespace(column) if is_text else column).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    # Past 2**53 a float would round an integer, so those rows go the slow, exact way.
    return None if pc.any(pc.greater_equal(pc.abs(floats), 2.0**53)).as_py() else floats


@functools.lru_cache(1024)
def _fit_shape(found: tuple[int, ...], wanted: tuple[int | None, ...]) -> tuple[int, ...] | None:
    """Return the shape to give a row: it may be flat, or differ in axes of length 1, but never be transposed."""
    if len(found) == len(wanted) and all(want in (None, have) for have, want in zip(found, wanted, strict=True)):
        return found if all(found) else None
    long_found = [length for length in found if length != 1]
    long_wanted = [length for length in wanted if length != 1]
    if len(long_found) == len(long_wanted) and all(
        want in (None, have) and have for have, want in zip(long_found, long_wanted, strict=True)
    ):
        lengths = iter(long_found)
        return tuple(1 if length == 1 else next(lengths) for length in wanted)
    size, known = math.prod(found), math.prod(length or 1 for length in wanted)
    if len(long_found) <= 1 and size and (size == known or (wanted.count(None) == 1 and size % known == 0)):
        return tuple(length or size // known for length in wanted)
    return None


def _cast(block: np.ndarray, dtype: str, name: str, gaps: bool) -> tuple[np.ndarray, Faults]:
    if dtype == "string":
        return block.astype(object), {}
    with np.errstate(invalid="ignore", over="ignore"):
        values = block.astype(dtype, copy=False)
        if values.dtype.kind == "f":
            fits = ~np.isinf(values) if gaps else np.isfinite(values)
        elif np.can_cast(block.dtype, values.dtype):
            return values, {}
        else:
            fits = values == block
    if fits.all():
        return values, {}
    flat, fits = block.reshape(len(block), -1), fits.reshape(len(block), -1)
    faults = {}
    for row in np.flatnonzero(~fits.all(axis=1)):
        value = flat[row][~fits[row]][0]
        problem = f"does not fit the type {dtype}" if np.isfinite(value) else "is not finite"
        faults[int(row)] = Fault("value", f"{name}: {'NaN' if np.isnan(value) else value} {problem}")
    return values, faults


def _row_by_row(column: Column, spec: InputSpec, name: str, gaps: bool) -> tuple[np.ndarray, Faults]:
    rows = [_one_row(cell(column, row), spec, name, gaps) for row in range(len(column))]
    faults = {row: found for row, found in enumerate(rows) if isinstance(found, Fault)}
    for row in faults:
        rows[row] = np.zeros([length or 1 for length in spec.shape], _storage(spec))
    return _stack(rows, spec), faults


def _one_row(value: Any, spec: InputSpec, name: str, gaps: bool) -> np.ndarray | Fault:
    is_text = spec.dtype == "string"
    if value is None or (isinstance(value, float) and value != value if is_text else is_gap(value)):
        if not gaps:
            return Fault("missing", f"{name}: no value")
        return np.full([length or 1 for length in spec.shape], b"" if is_text else math.nan, _storage(spec))
    if is_text and isinstance(value, str) and not takes(spec, 1):
        value = quoted_list(value) or value
    array = _texts(value) if is_text else numbers(value)
    if array is None:
        kind = "text" if is_text else "a number, or a full rectangle of numbers"
        return Fault("value", f"{name}: {str(value)[:40]!r} is not {kind}")
    shape = _fit_shape(array.shape, spec.shape)
    if shape is None:
        return Fault("shape", f"{name}: has shape {array.shape}, but must have {spec.shape}")
    values, faults = _cast(array.reshape(1, *shape), spec.dtype, name, gaps)
    return faults[0] if faults else values[0, ...]


def _texts(value: Any) -> np.ndarray | None:
    array = np.array(value, dtype=object)
    for index, item in np.ndenumerate(array):
        if isinstance(item := images.unwrapped(item), bool) or not isinstance(item, str | bytes | int | np.integer):
            return None
        array[index] = item if isinstance(item, bytes) else str(item).encode(errors="replace")
    return array


def _storage(spec: InputSpec) -> np.dtype:
    return np.dtype(object if spec.dtype == "string" else spec.dtype)


def _stack(rows: list[Any], spec: InputSpec) -> np.ndarray:
    arrays = [np.asarray(row, _storage(spec)) for row in rows]
    if not arrays:
        return np.zeros([0, *(length or 1 for length in spec.shape)], _storage(spec))
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    ragged = np.empty(len(arrays), object)
    for row, array in enumerate(arrays):
        ragged[row] = array
    return ragged
