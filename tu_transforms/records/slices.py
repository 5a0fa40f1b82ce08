"""Cutting a chunk down to size before it is decoded. A small JPEG can become a large array."""

import math
from collections.abc import Iterator, Sequence

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.spec import InputSpec

_MOST_VALUES = 1_000_000
_LEAST_VALUES = 100_000  # Below this, a part costs more to hand to a thread than to score.
_OPEN_AXIS = 1000


def slices(chunk: Chunk, specs: Sequence[InputSpec], threads: int = 1) -> Iterator[Chunk]:
    """Yield a chunk in even parts whose decoded inputs are of bounded size: one for each thread, if it is worth it."""
    values = len(chunk) * sum(spec.work * math.prod(length or _OPEN_AXIS for length in spec.shape) for spec in specs)
    busy = max(min(threads, values // _LEAST_VALUES), 1)
    parts = min(busy * math.ceil(values / _MOST_VALUES / busy), len(chunk))
    if parts <= 1:
        yield chunk
        return
    for part in range(parts):
        yield chunk.between(len(chunk) * part // parts, len(chunk) * (part + 1) // parts)
