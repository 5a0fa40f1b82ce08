"""NumPy's files, read a slice at a time and never unpickled."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tu_transforms.errors import InputError
from tu_transforms.io.readers import rows_per_chunk
from tu_transforms.records.chunk import Chunk


class _Array:
    """An array in a stream, of which `take` returns the next rows."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, by_column, self._dtype = read_header(stream)
        if self._dtype.hasobject:
            raise InputError(
                f"{name} holds Python objects, and loading those could run code. "
                "Save it again with a plain type, such as array.astype(str) or array.astype(float)."
            )
        self.row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize
        self._stream = stream
        # Column order scatters a row over the whole array, so there is no reading it in slices.
        self._whole = np.frombuffer(stream.read(), self._dtype).reshape(self.shape, order="F") if by_column else None

    def take(self, start: int, rows: int) -> np.ndarray:
        if self._whole is not None:
            return self._whole[start : start + rows]
        return np.frombuffer(self._stream.read(rows * self.row_bytes), self._dtype).reshape(rows, *self.shape[1:])


def read_npz(file: IO[bytes], source: str) -> Iterator[Chunk]:
    """Read an archive whose arrays are columns."""
    with zipfile.ZipFile(file) as archive:
        names = {name.removesuffix(".npy"): name for name in archive.namelist() if name.endswith(".npy")}
        arrays = {name: _Array(archive.open(member), f"{name!r} in {source}") for name, member in names.items()}
        yield from _chunks({name: array for name, array in arrays.items() if array.shape}, source)


def _chunks(arrays: Mapping[str, _Array], source: str) -> Iterator[Chunk]:
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise InputError(f"The arrays of {source} are columns and need one length, but have {lengths or 'none'}.")
    total, step = max(lengths.values()), rows_per_chunk(sum(array.row_bytes for array in arrays.values()))
    for start in range(0, total, step):
        rows = min(step, total - start)
        columns = {name: array.take(start, rows) for name, array in arrays.items()}
        yield Chunk(source, columns, start + np.arange(rows), has_schema=True)
