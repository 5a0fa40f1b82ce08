"""How large a chunk and a record may be. The limits of a record are far above real use, and keep memory bounded."""

CHUNK_ROWS = 2048
CHUNK_BYTES = 8 << 20

MAX_RECORD_BYTES = 64 << 20
"""Of a line, a tf.Example, an array's row or an encoded image."""
MAX_DEPTH = 32
"""Of lists and objects within each other."""
MAX_COLUMNS = 200_000
KEPT_BYTES = 64 << 10
"""How much of an oversized record is kept, to know it by."""


def oversized(size: int) -> str:
    """Return the reason for refusing a record of that size."""
    return f"an oversized record: {size:,} bytes or more, where the limit is {MAX_RECORD_BYTES:,}"


def rows_per_chunk(row_bytes: float) -> int:
    return max(1, min(CHUNK_ROWS, int(CHUNK_BYTES / max(row_bytes, 1))))
