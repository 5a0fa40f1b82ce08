"""How large a chunk and a record may be. The limits of a record are far above real use, and keep memory bounded."""

CHUNK_ROWS = 2048
CHUNK_BYTES = 8 << 20
POLL_CHUNKS = 4
"""How many full chunks a live source gives at once, so that several threads have work."""

MAX_RECORD_BYTES = 64 << 20
"""Of a line, a tf.Example, an array's row or an encoded image."""
MAX_VALUES = 8_000_000
"""Of a record in text, which takes many times its bytes once it is parsed. A list or an object counts as four."""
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


def has_too_many_values(text: bytes) -> bool:
    """Say whether parsing some JSON would take too much memory."""
    if len(text) < MAX_VALUES // 4:
        return False
    return text.count(b",") + 3 * (text.count(b"[") + text.count(b"{") + text.count(b":")) > MAX_VALUES


def check_values(text: bytes) -> None:
    if has_too_many_values(text):
        raise ValueError(f"more than {MAX_VALUES:,} values")
