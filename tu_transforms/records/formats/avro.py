"""Avro files."""

import itertools
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from tu_transforms.records.chunk import Chunk, row_columns
from tu_transforms.records.limits import CHUNK_ROWS


def read(file: IO[bytes], source: str) -> Iterator[Chunk]:
    import fastavro

    records: Iterator[Any] = fastavro.reader(file)
    for position in itertools.count(0, CHUNK_ROWS):
        if not (rows := list(itertools.islice(records, CHUNK_ROWS))):
            return
        yield Chunk(source, row_columns(rows), position + np.arange(len(rows)), has_schema=True)
