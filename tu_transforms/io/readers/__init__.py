"""One reader per input format. Each yields chunks of bounded size, and none holds a large file whole."""

CHUNK_ROWS = 2048
CHUNK_BYTES = 8 << 20


def rows_per_chunk(row_bytes: float) -> int:
    """Return how many rows of that size make a chunk."""
    return max(1, min(CHUNK_ROWS, int(CHUNK_BYTES / max(row_bytes, 1))))
