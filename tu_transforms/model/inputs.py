"""Bringing a caller's arrays to the types and shapes that a model takes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tu_transforms.errors import InputError, RecordError
from tu_transforms.records.spec import InputSpec

Records = ArrayLike | Mapping[str, ArrayLike]


def conform(x: Records, specs: Sequence[InputSpec]) -> list[np.ndarray]:
    """One array for each of `specs`, all with the same number of records."""
    names = ", ".join(spec.name for spec in specs)
    if not isinstance(x, Mapping):
        if len(specs) > 1:
            raise InputError(f"The model has several inputs. Give a dict with the keys {names}.")
        x = {specs[0].name: x}
    if missing := [spec.name for spec in specs if spec.name not in x]:
        raise InputError(f"No values were given for {', '.join(missing)}. Give a dict with the keys {names}.")
    arrays = [_cast(_reshape(_as_array(x[spec.name], spec), spec), spec) for spec in specs]
    if len({len(array) for array in arrays}) > 1:
        counts = ", ".join(str(len(array)) for array in arrays)
        raise InputError(f"The inputs {names} hold {counts} records. Give each the same number.")
    return arrays


def _as_array(values: ArrayLike, spec: InputSpec) -> np.ndarray:
    try:
        return np.asarray(values, dtype=object if spec.dtype == "string" else None)
    except ValueError as error:
        raise InputError(f"The records for input {spec.name} differ in shape. Give a rectangular array.") from error


def _reshape(array: np.ndarray, spec: InputSpec) -> np.ndarray:
    if array.shape == (0,):
        return array.reshape(0, *(length or 0 for length in spec.shape))
    if array.ndim == len(spec.shape) + 1 and all(
        wanted in (None, length) for wanted, length in zip(spec.shape, array.shape[1:], strict=True)
    ):
        return array
    fixed = [length for length in spec.shape if length is not None]
    if array.ndim in (1, 2) and len(fixed) == len(spec.shape) and math.prod(array.shape[1:]) == math.prod(fixed):
        return array.reshape(len(array), *fixed)
    wanted = ", ".join(["records", *(str(length or "any") for length in spec.shape)])
    raise InputError(f"Input {spec.name} got shape {array.shape}. Give an array of shape ({wanted}).")


def _cast(array: np.ndarray, spec: InputSpec) -> np.ndarray:
    if spec.dtype == "string":
        if not all(issubclass(kind, str | bytes) for kind in set(map(type, array.ravel().tolist()))):
            raise RecordError(f"Input {spec.name} got a value that is not text. Give strings or bytes.")
        return array
    dtype = np.dtype(spec.dtype)
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise InputError(f"Input {spec.name} got values of type {array.dtype}. Give numbers that fit {dtype}.")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    # A narrower float may lose digits but not overflow. Integers and booleans must keep their exact value.
    kept = cast == array if dtype.kind in "biu" else np.isfinite(cast) == np.isfinite(array)
    if not kept.all():
        raise RecordError(f"Input {spec.name} got {array[~kept][0]}, which {dtype} cannot hold. Give values that fit.")
    return cast
