"""Files that declare their columns and types: Arrow, which Feather is too, ORC, Parquet and Avro."""

import itertools
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tu_transforms.records.chunk import Chunk, Column, arrow_columns, row_columns
from tu_transforms.records.limits import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    MAX_COLUMNS,
    MAX_DEPTH,
    MAX_RECORD_BYTES,
    oversized,
    rows_per_chunk,
)
from tu_transforms.storage import files

_MAPPED_FROM_BYTES = 64 << 20
_AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


def read_arrow(file: IO[bytes], source: str) -> Iterator[Chunk]:
    """Read batch by batch. A large local file is mapped, since it may be a single batch."""
    magic = file.read(6)
    size = files.size_of(file)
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
    return _chunks(_slices(batches), reader.schema, source)


def read_orc(file: IO[bytes], source: str) -> Iterator[Chunk]:
    """Read an ORC file stripe by stripe."""
    from pyarrow import orc

    stripes = orc.ORCFile(file)
    return _chunks(_slices(map(stripes.read_stripe, range(stripes.nstripes))), stripes.schema, source)


def _slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in map(_validated, batches):
        size = batch.nbytes // max(len(batch), 1) + sum(map(_longest_shared, batch.columns))
        if size > MAX_RECORD_BYTES:
            raise ValueError(f"it holds {oversized(size)}")
        if len(batch) and not batch.nbytes:
            raise ValueError("its rows hold no values")
        step = rows_per_chunk(size)
        for start in range(0, len(batch), step):  # Copied, since a pickled slice would carry its whole batch.
            columns = [pa.concat_arrays([column.slice(start, step)]) for column in batch.columns]
            yield pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Raise if a batch is damaged, since Arrow would crash on wrong offsets. Text that is not UTF-8 is only bytes."""
    for place, column in enumerate(batch.columns):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            if column.type not in _AS_BYTES:
                raise
            content = column.view(_AS_BYTES[column.type])
            content.validate(full=True)
            batch = batch.set_column(place, batch.schema.names[place], content)
    batch.validate()
    return batch


def _longest_shared(array: pa.Array) -> int:
    """Return the bytes of the longest text that a column may store once for many rows, and that decoding repeats."""
    if isinstance(array, pa.DictionaryArray):
        is_text = isinstance(
            array.dictionary, pa.StringArray | pa.BinaryArray | pa.LargeStringArray | pa.LargeBinaryArray
        )
        return (pc.max(pc.binary_length(array.dictionary)).as_py() or 0) if is_text else 0
    if isinstance(array, pa.FixedSizeBinaryArray):
        return int(array.type.byte_width)
    if isinstance(array, pa.StructArray):
        return sum(map(_longest_shared, array.flatten()))
    return _longest_shared(array.values) if hasattr(array, "values") else 0


def _chunks(batches: Iterable[pa.RecordBatch], schema: pa.Schema, source: str, position: int = 0) -> Iterator[Chunk]:
    """Yield a chunk per batch, or raise ValueError."""
    _check(schema)
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    for batch in map(_validated, batches):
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


def group_sizes(metadata: pq.FileMetaData) -> list[int]:
    """Return the number of records in each row group of a Parquet file."""
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def read_parquet(file: IO[bytes], source: str, groups: range | None = None) -> Iterator[Chunk]:
    """Read some or all of a file's row groups, page by page."""
    parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    sizes = group_sizes(parquet.metadata)
    groups = range(len(sizes)) if groups is None else groups
    if not groups:
        return
    rows = rows_per_chunk(max(_row_bytes(file, parquet.metadata, group) for group in groups))
    batches = parquet.iter_batches(rows, row_groups=list(groups), use_threads=False)
    expected = sum(sizes[groups.start : groups.stop])
    for chunk in _chunks(batches, parquet.schema_arrow, source, sum(sizes[: groups.start])):
        expected -= len(chunk)
        yield chunk
    if expected:
        raise ValueError("it does not hold as many rows as its footer says")


def _row_bytes(file: IO[bytes], metadata: pq.FileMetaData, number: int) -> float:
    """Return about the most that a row of a group takes once it is decoded."""
    group = metadata.row_group(number)
    columns = [group.column(column) for column in range(group.num_columns)]
    rows = max(group.num_rows, 1)
    size = max(4 * sum(column.num_values for column in columns), group.total_byte_size) // rows
    for column in columns:  # A dictionary stores a text once, however many rows have it.
        is_text = column.physical_type in ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY") and column.has_dictionary_page
        if is_text and column.total_uncompressed_size * column.num_values / rows > CHUNK_BYTES / CHUNK_ROWS:
            size += _longest_text(file, metadata, number, column.path_in_schema) * column.num_values // rows
    if size > MAX_RECORD_BYTES:
        raise ValueError(f"it holds {oversized(size)}")
    return size


def _longest_text(file: IO[bytes], metadata: pq.FileMetaData, group: int, path: str) -> int:
    """Read one row of a column as it is stored, which brings the whole dictionary along."""
    parquet = pq.ParquetFile(file, metadata=metadata, read_dictionary=[path], buffer_size=1 << 20, pre_buffer=False)
    batches = itertools.islice(parquet.iter_batches(1, [group], [path], use_threads=False), 1)
    return max((_longest_shared(batch.column(0)) for batch in batches), default=0)


def read_avro(file: IO[bytes], source: str) -> Iterator[Chunk]:
    import fastavro

    records: Iterator[Any] = fastavro.reader(file)
    for position in itertools.count(0, CHUNK_ROWS):
        if not (rows := list(itertools.islice(records, CHUNK_ROWS))):
            return
        yield Chunk(source, row_columns(rows), position + np.arange(len(rows)), has_schema=True)
