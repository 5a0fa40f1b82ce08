"""Parquet files, which several workers can share by row group."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow.parquet as pq

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats import arrow
from tu_transforms.records.limits import CHUNK_BYTES, CHUNK_ROWS, MAX_RECORD_BYTES, oversized, rows_per_chunk

_PIECE_ROWS = 50_000


def pieces(file: IO[bytes]) -> list[range]:
    """Split a file's row groups into runs that are worth a worker's while."""
    metadata = pq.read_metadata(file)
    runs, start, rows = [], 0, 0
    for group in range(metadata.num_row_groups):
        rows += metadata.row_group(group).num_rows
        if rows >= _PIECE_ROWS or group == metadata.num_row_groups - 1:
            runs.append(range(start, group + 1))
            start, rows = group + 1, 0
    return runs


def groups_at(file: IO[bytes], positions: Iterable[int]) -> list[int]:
    """Return the row groups that hold those records."""
    metadata = pq.read_metadata(file)
    ends = list(itertools.accumulate(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)))
    return sorted({bisect.bisect(ends, position) for position in positions} - {len(ends)})


def count(file: IO[bytes]) -> int:
    """Return the number of records without reading them."""
    return int(pq.read_metadata(file).num_rows)


def read(file: IO[bytes], source: str, groups: range | None = None) -> Iterator[Chunk]:
    """Read some or all of the row groups, page by page."""
    parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    metadata = parquet.metadata
    groups = range(metadata.num_row_groups) if groups is None else groups
    if not groups:
        return
    position = sum(metadata.row_group(group).num_rows for group in range(groups.start))
    rows = rows_per_chunk(max(_row_bytes(file, metadata, group) for group in groups))
    batches = parquet.iter_batches(rows, row_groups=list(groups), use_threads=False)
    expected = sum(metadata.row_group(group).num_rows for group in groups)
    for chunk in arrow.chunks(batches, parquet.schema_arrow, source, position):
        expected -= len(chunk)
        yield chunk
    if expected:
        raise ValueError("it does not hold as many rows as its footer says")


def _row_bytes(file: IO[bytes], metadata: pq.FileMetaData, number: int) -> float:
    """Return about the most that a row of a group takes once it is decoded."""
    group = metadata.row_group(number)
    columns, rows = [group.column(column) for column in range(group.num_columns)], max(group.num_rows, 1)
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
    return max((arrow.longest_shared(batch.column(0)) for batch in batches), default=0)
