"""Bringing chunks to a good size before they are decoded. A small JPEG can become a large array."""

import math
from collections.abc import Iterable, Iterator, Sequence

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.limits import CHUNK_ROWS
from tu_transforms.records.spec import InputSpec

_MOST_BYTES = 4_000_000
_LEAST_VALUES = 100_000  # Below this, a part costs more to hand to a thread than to score.
_OPEN_AXIS = 1000


def slices(chunk: Chunk, specs: Sequence[InputSpec], threads: int = 1) -> Iterator[Chunk]:
    """Yield a chunk in even parts whose decoded inputs are of bounded size: one for each thread, if it is worth it."""
    size = len(chunk) * sum(_values([spec]) * (1 if spec.dtype == "uint8" else 4) for spec in specs)
    busy = max(min(threads, len(chunk) * _values(specs) // _LEAST_VALUES), 1)
    parts = min(busy * math.ceil(size / _MOST_BYTES / busy), len(chunk))
    if parts <= 1:
        yield chunk
        return
    for part in range(parts):
        yield chunk.between(len(chunk) * part // parts, len(chunk) * (part + 1) // parts)


def bundles(chunks: Iterable[Chunk], specs: Sequence[InputSpec]) -> Iterator[list[Chunk]]:
    """Group small chunks in order, since one call of the model costs as much as hundreds of small records."""
    most = min(CHUNK_ROWS, _LEAST_VALUES // _values(specs))
    bundle: list[Chunk] = []
    count = 0
    for chunk in chunks:
        if bundle and count + len(chunk) > most:
            yield bundle
            bundle, count = [], 0
        bundle.append(chunk)
        if (count := count + len(chunk)) + len(chunk) > most:
            yield bundle
            bundle, count = [], 0
    if bundle:
        yield bundle


def _values(specs: Sequence[InputSpec]) -> int:
    return sum(spec.work * math.prod(length or _OPEN_AXIS for length in spec.shape) for spec in specs)
