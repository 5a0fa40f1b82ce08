"""Arrow's own files and streams, which Feather files are too."""

import os
from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats import tables
from tu_transforms.records.limits import MAX_RECORD_BYTES, oversized, rows_per_chunk
from tu_transforms.storage import files

_MAPPED_FROM_BYTES = 64 << 20


def read(file: IO[bytes], source: str) -> Iterator[Chunk]:
    """Read batch by batch. A large local file is mapped, since it may be a single batch."""
    magic = file.read(6)
    size = file.seek(0, os.SEEK_END) or file.tell()
    file.seek(0)
    if magic.startswith(b"FEA1"):
        raise ValueError("it is in version 1 of Feather, and only version 2 is read")
    if size < _MAPPED_FROM_BYTES:
        data = pa.BufferReader(file.read())
    else:
        data = pa.memory_map(source) if files.is_local(source) else file
    if magic == b"ARROW1":
        reader = pa.ipc.open_file(data)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = reader = pa.ipc.open_stream(data)
    return tables.chunks(_slices(batches), reader.schema, source)


def _slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        batch.validate(full=True)
        size = batch.nbytes // max(len(batch), 1)
        if size > MAX_RECORD_BYTES:
            raise ValueError(f"it holds {oversized(size)}")
        if len(batch) and not batch.nbytes:
            raise ValueError("its rows hold no values")
        step = rows_per_chunk(size)
        for start in range(0, len(batch), step):  # Copied, since a pickled slice would carry its whole batch.
            columns = [pa.concat_arrays([column.slice(start, step)]) for column in batch.columns]
            yield pa.RecordBatch.from_arrays(columns, schema=batch.schema)
