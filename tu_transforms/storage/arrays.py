"""Arrays inside stored JSON."""

import base64
import io
import zlib
from typing import Any

import numpy as np


def packed(array: np.ndarray | None) -> Any:
    """Return an array of numbers as text: NumPy's format, compressed, in base64. Texts become a list."""
    if array is None:
        return None
    if array.dtype == object:
        return array.tolist()
    buffer = io.BytesIO()
    np.save(buffer, array)
    return base64.b64encode(zlib.compress(buffer.getvalue(), 1)).decode()


def unpacked(stored: Any) -> Any:
    """Undo `packed`."""
    if stored is None:
        return None
    if isinstance(stored, list):
        return np.array(stored, object)
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(stored))))
