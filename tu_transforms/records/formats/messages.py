"""Messages from a stream, each a JSON object or a `tf.Example`, as a chunk."""

import codecs
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.examples import parse_example
from tu_transforms.records.formats.json_text import check_limits, mostly_json
from tu_transforms.records.limits import KEPT_BYTES, check_values

MAX_MESSAGE_BYTES = 16 << 20
TOMBSTONE = "a tombstone: the message has no value"
_FRAME = 5  # Confluent's Schema Registry puts a zero and a schema's number before a message.

Decoder = Callable[[bytes], dict[str, Any]]
"""Turns a message that a schema registry's client has framed into a record, or raises ValueError."""


def messages_chunk(
    source: str,
    values: Sequence[bytes | None],
    positions: Sequence[int] | np.ndarray,
    message_times: Sequence[int] | np.ndarray | None,
    *,
    decode: Decoder | None = None,
) -> Chunk:
    """Return one row per message, with a fault for each that holds no record. Times are microseconds, or NO_TIME."""
    unframed = list(map(_unframed, values))
    lines = [_as_line(body) for body in unframed]
    # An Avro body may start with a brace too, so what Arrow does not take for JSON goes to the decoder in its frame.
    bodies = values if decode else unframed
    columns, faults = mostly_json(lines, bodies, lambda body: _record(body, decode))
    raw = [value[:KEPT_BYTES] if value and len(value) > MAX_MESSAGE_BYTES else value or b"" for value in values]
    times = None if message_times is None else np.asarray(message_times, np.int64)
    return Chunk(source, columns, np.asarray(positions, np.int64), faults, raw, times)


def _unframed(value: bytes | None) -> bytes | None:
    if value and value[0] == 0 and value[_FRAME:].startswith(b"{"):
        return value[_FRAME:]
    return value


def _as_line(body: bytes | None) -> bytes:
    """Return what Arrow may parse of a message."""
    # An Example starts with a newline's byte, and its length, which comes next, may well be that of a brace.
    if body and len(body) <= MAX_MESSAGE_BYTES and body.startswith(b"{"):
        return body.strip()
    return b""


def _record(value: bytes | None, decode: Decoder | None) -> dict[str, Any]:
    if value is None:
        raise ValueError(TOMBSTONE)
    if len(value) > MAX_MESSAGE_BYTES:
        raise ValueError(f"an oversized message: {len(value):,} bytes, where the limit is {MAX_MESSAGE_BYTES:,}")
    if not value.strip():
        raise ValueError("an empty message")
    if value[0] == 0 and len(value) > _FRAME:
        if decode is None:
            raise ValueError("it seems to be Avro or Protobuf; name `schema.registry.url` in the `kafka_config`")
        return decode(value)
    check_values(value)
    try:
        record = json.loads(value.removeprefix(codecs.BOM_UTF8).decode(errors="replace"))
    except (ValueError, RecursionError) as not_json:
        if not value.startswith(b"\n"):
            raise ValueError(f"neither a tf.Example nor a JSON object: {not_json}") from None
        try:
            return parse_example(value)
        except ValueError as error:
            raise ValueError(f"neither a JSON object nor a tf.Example: {error}") from None
    if not isinstance(record, dict):
        raise ValueError(f"not a JSON object: found a {type(record).__name__}")
    check_limits(record, value)
    return record
