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
    x = with_shape(x, shape)
    if not (finite := np.isfinite(x).all(axis=tuple(range(1, x.ndim)))).all():
        raise not_finite(int(finite.argmin()))
    return x


def with_shape(x: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Like `as_records`, for a caller that finds the values that are not finite by itself."""
    if (x := as_float32(x, "The layer's inputs")).shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise InputError(
            f"The layer's inputs have shape {x.shape}. Pass one row a record, of shape (records, {wanted})."
        )
    return x


def not_finite(record: int) -> InputError:
    """Return the error for a record that a layer cannot take."""
    advice = "Remove the record or repair its values."
    return InputError(f"Record {record} gives the layer NaN or a value too large for float32. {advice}")


def as_magnitudes(kernel: ArrayLike, axes: tuple[str, ...]) -> np.ndarray:
    """Return the absolute values of a finite kernel with those axes, or raise `InputError`."""
    magnitudes = np.abs(as_float32(kernel, "The weights"))
    if magnitudes.ndim != len(axes) or magnitudes.size == 0:
        advice = f"Pass a kernel of shape ({', '.join(axes)}), each at least 1."
        raise InputError(f"The weights have shape {magnitudes.shape}. {advice}")
    if not np.isfinite(magnitudes).all():
        raise InputError("The weights hold NaN or a value too large for float32. Check that training converged.")
    return magnitudes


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
