"""Cutting a chunk down to size before it is decoded. A small JPEG can become a large array."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.spec import InputSpec

_VALUES = 8_000_000
_OPEN_AXIS = 1000
_PER_ROW = ("positions", "raw", "message_times", "default_ids", "lines")


def slices(chunk: Chunk, specs: Sequence[InputSpec]) -> Iterator[Chunk]:
    """Yield a chunk in parts whose decoded inputs are of bounded size."""
    step = max(1, _VALUES // sum(math.prod(length or _OPEN_AXIS for length in spec.shape) for spec in specs))
    if len(chunk) <= step:
        yield chunk
        return
    for start in range(0, len(chunk), step):
        rows = slice(start, start + step)
        yield dataclasses.replace(
            chunk,
            columns={name: column[rows] for name, column in chunk.columns.items()},
            faults={row - start: fault for row, fault in chunk.faults.items() if start <= row < start + step},
            **{name: values[rows] for name in _PER_ROW if (values := getattr(chunk, name)) is not None},
        )
