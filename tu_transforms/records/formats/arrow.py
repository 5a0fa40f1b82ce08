"""Arrow's own files and streams, which Feather files are too, and chunks from any Arrow batches."""

import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.records.chunk import Chunk, Column, arrow_columns
from tu_transforms.records.limits import MAX_COLUMNS, MAX_DEPTH, MAX_RECORD_BYTES, oversized, rows_per_chunk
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
    return chunks(_slices(batches), reader.schema, source)


def read_orc(file: IO[bytes], source: str) -> Iterator[Chunk]:
    """Read an ORC file stripe by stripe."""
    from pyarrow import orc

    stripes = orc.ORCFile(file)
    return chunks(_slices(map(stripes.read_stripe, range(stripes.nstripes))), stripes.schema, source)


def _slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        batch.validate(full=True)
        size = batch.nbytes // max(len(batch), 1) + sum(map(longest_shared, batch.columns))
        if size > MAX_RECORD_BYTES:
            raise ValueError(f"it holds {oversized(size)}")
        if len(batch) and not batch.nbytes:
            raise ValueError("its rows hold no values")
        step = rows_per_chunk(size)
        for start in range(0, len(batch), step):  # Copied, since a pickled slice would carry its whole batch.
            columns = [pa.concat_arrays([column.slice(start, step)]) for column in batch.columns]
            yield pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def longest_shared(array: pa.Array) -> int:
    """Return the bytes of the longest text that a column may store once for many rows, and that decoding repeats."""
    if isinstance(array, pa.DictionaryArray):
        is_text = isinstance(
            array.dictionary, pa.StringArray | pa.BinaryArray | pa.LargeStringArray | pa.LargeBinaryArray
        )
        return (pc.max(pc.binary_length(array.dictionary)).as_py() or 0) if is_text else 0
    if isinstance(array, pa.FixedSizeBinaryArray):
        return int(array.type.byte_width)
    if isinstance(array, pa.StructArray):
        return sum(map(longest_shared, array.flatten()))
    return longest_shared(array.values) if hasattr(array, "values") else 0


def chunks(batches: Iterable[pa.RecordBatch], schema: pa.Schema, source: str, position: int = 0) -> Iterator[Chunk]:
    """Yield a chunk per batch, or raise ValueError."""
    _check(schema)
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    for batch in batches:
        batch.validate(full=True)  # Arrow trusts a file's offsets, and would crash on damaged ones.
        positions = position + np.arange(len(batch))
        if len(batch):
            yield Chunk(source, _range_index(indexes, positions) | arrow_columns(batch), positions, has_schema=True)
        position += len(batch)


def _check(schema: pa.Schema) -> None:
    if len(schema) > MAX_COLUMNS:
        raise ValueError(f"it has more than {MAX_COLUMNS:,} columns")
    kinds = schema.types
    for _ in range(MAX_DEPTH):
        kinds = [kind.field(child).type for kind in kinds for child in range(kind.num_fields)]
    if kinds:
        raise ValueError(f"its columns are nested deeper than {MAX_DEPTH} levels")


def _range_index(indexes: list[Any], positions: np.ndarray) -> dict[str, Column]:
    """Return a named index of evenly spaced integers, such as ids, which pandas stores as a rule and not a column."""
    named = [index for index in indexes if isinstance(index, dict) and index.get("name")]
    return {str(index["name"]): pa.array(index["start"] + index["step"] * positions) for index in named}
