"""NumPy's files, read a slice at a time and never unpickled."""

import functools
import io
import math
import posixpath
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tu_transforms.errors import InputError
from tu_transforms.records.chunk import Chunk, Column
from tu_transforms.records.limits import MAX_COLUMNS, MAX_RECORD_BYTES, oversized, rows_per_chunk
from tu_transforms.storage import files

MAX_FORTRAN_BYTES = 256 << 20
"""Column order scatters a row over the whole array, so one that cannot be mapped is held whole."""
_MAX_HEADER_BYTES = 1 << 20


class _Array:
    """An array in a stream of `size` bytes, of which `take` returns the next rows."""

    def __init__(self, stream: IO[bytes], size: int, name: str, local_path: str | None = None) -> None:
        self.shape, self._by_column, self._dtype = _header(stream)
        if self._dtype.hasobject:
            raise InputError(
                f"{name} holds Python objects, and loading those could run code. "
                "Save it again with a plain type, such as array.astype(str) or array.astype(float)."
            )
        self.row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize
        stated = math.prod(self.shape) * self._dtype.itemsize
        found = size - stream.tell()
        if stated != found or min(self.shape, default=0) < 0:
            raise ValueError(f"an array of shape {self.shape} takes {stated:,} bytes, but {found:,} follow its header")
        self._stream = stream
        self._path = local_path
        self.held_bytes = stated if self._by_column and not local_path else 0

    def take(self, start: int, rows: int) -> np.ndarray:
        if not self._by_column:
            data = self._stream.read(rows * self.row_bytes)
            values = np.frombuffer(data, self._dtype).reshape(rows, *self.shape[1:])
        else:
            values = np.array(self._whole[start : start + rows], order="C")
        return values.astype(self._dtype.newbyteorder("="), copy=False)

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        if self._path:
            return np.memmap(self._path, self._dtype, "r", self._stream.tell(), self.shape, "F")
        return np.frombuffer(self._stream.read(), self._dtype).reshape(self.shape, order="F")


def read_npy(file: IO[bytes], source: str) -> Iterator[Chunk]:
    """Read an array as one column, named after the file."""
    array = _Array(file, files.size_of(file), source, source if files.is_local(source) else None)
    return _chunks({posixpath.splitext(posixpath.basename(source))[0]: array}, source)


def read_npz(file: IO[bytes], source: str) -> Iterator[Chunk]:
    """Read an archive whose arrays are columns."""
    with zipfile.ZipFile(file) as archive:
        members = {item.filename[:-4]: item for item in archive.infolist() if item.filename.endswith(".npy")}
        if len(members) > MAX_COLUMNS:
            raise ValueError(f"it has more than {MAX_COLUMNS:,} arrays")
        arrays = {
            name: _Array(archive.open(member), member.file_size, f"{name!r} in {source}")
            for name, member in members.items()
        }
        yield from _chunks(arrays, source)


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    short = npy.read_magic(stream) == (1, 0)
    stated = stream.read(2 if short else 4)
    if (length := int.from_bytes(stated, "little")) > _MAX_HEADER_BYTES:
        raise ValueError(f"an array's header claims {length:,} bytes")
    read = npy.read_array_header_1_0 if short else npy.read_array_header_2_0
    return read(io.BytesIO(stated + stream.read(length)), max_header_size=_MAX_HEADER_BYTES)


def _chunks(found: Mapping[str, _Array], source: str) -> Iterator[Chunk]:
    arrays = {name: array for name, array in found.items() if array.shape and array.row_bytes}
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise InputError(f"The arrays of {source} are columns and need one length, but have {lengths or 'none'}.")
    if sum(array.held_bytes for array in arrays.values()) > MAX_FORTRAN_BYTES:
        raise InputError(
            f"{source} has over {MAX_FORTRAN_BYTES >> 20} MiB in Fortran order, which cannot be read row by row. "
            "Save it again from numpy.ascontiguousarray(array)."
        )
    if (row_bytes := sum(array.row_bytes for array in arrays.values())) > MAX_RECORD_BYTES:
        raise ValueError(f"each row is {oversized(row_bytes)}")
    total = max(lengths.values())
    step = rows_per_chunk(row_bytes)
    for start in range(0, total, step):
        rows = min(step, total - start)
        columns: dict[str, Column] = {}
        for name, array in arrays.items():
            columns |= _columns(name, array.take(start, rows))
        yield Chunk(source, columns, start + np.arange(rows), has_schema=True)


def _columns(name: str, values: np.ndarray) -> dict[str, Column]:
    fields = {field: np.ascontiguousarray(values[field]) for field in values.dtype.names or ()} or {name: values}
    for column in fields.values():
        if column.dtype.kind == "U" and column.view(np.uint32).max(initial=0) > 0x10FFFF:
            raise ValueError(f"the text in {name!r} is not Unicode")
    return dict(fields)
