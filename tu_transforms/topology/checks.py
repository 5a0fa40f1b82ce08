"""Checks on the arguments of graphs."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tu_transforms.errors import InputError


def as_integers(values: Any, name: str, *, shape: tuple[int, ...], least: int) -> Any:
    """Return a setting as a Python integer or nested lists of them, or raise `InputError`."""
    with contextlib.suppress(ValueError):
        array = np.asarray(values)
        if array.shape == shape and array.dtype.kind in "iu" and (array >= least).all():
            return array.tolist()
    wanted = f"integers of shape {shape}, each" if shape else "an integer of"
    raise InputError(f"{name} is {values!r}. Pass {wanted} at least {least}.")


def as_records(x: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return finite, contiguous float32 records, each of this shape, or raise `InputError`."""
    x = as_float32(x, "The layer's inputs")
    if x.shape[1:] != shape:
        raise InputError(
            f"The layer's inputs have shape {x.shape}. Pass an array of shape (records, {', '.join(map(str, shape))})."
        )
    finite = np.isfinite(x).all(axis=tuple(range(1, x.ndim)))
    if not finite.all():
        raise InputError(
            f"Record {finite.argmin()} gives the layer NaN or a value too large for float32. "
            "Remove the record or repair its values."
        )
    return x


def as_float32(values: ArrayLike, name: str) -> np.ndarray:
    """A contiguous view or copy, always read-only so that Numba meets one array type."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} do not form an array. Pass rows of equal length.") from error
    if array.dtype != np.float32 and not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise InputError(f"{name} have type {array.dtype}. Pass real numbers.")
    if array.dtype != np.float32 or not (array.flags.c_contiguous and array.flags.aligned):
        with np.errstate(over="ignore", under="ignore"):
            array = np.require(array, np.float32, ["C", "A"])
    view = array.view()
    view.flags.writeable = False
    return view
