"""What Parquet and Arrow files share: the checks of a schema, and chunks from record batches."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.records.chunk import Chunk, Column, arrow_columns
from tu_transforms.records.layout import listing
from tu_transforms.records.limits import MAX_COLUMNS, MAX_DEPTH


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
    if twice := [name for name, count in collections.Counter(schema.names).items() if count > 1]:
        raise ValueError(f"it has more than one column named {listing(twice)}")
    kinds = schema.types
    for _ in range(MAX_DEPTH):
        kinds = [kind.field(child).type for kind in kinds for child in range(kind.num_fields)]
    if kinds:
        raise ValueError(f"its columns are nested deeper than {MAX_DEPTH} levels")


def _range_index(indexes: list[Any], positions: np.ndarray) -> dict[str, Column]:
    """Return a named index of evenly spaced integers, such as ids, which pandas stores as a rule and not a column."""
    named = [index for index in indexes if isinstance(index, dict) and index.get("name")]
    return {str(index["name"]): pa.array(index["start"] + index["step"] * positions) for index in named}
