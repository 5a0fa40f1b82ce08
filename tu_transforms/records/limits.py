"""How large a record may be. Each limit is far above real use, and is there to keep memory bounded."""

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
