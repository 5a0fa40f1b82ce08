"""The rows of a chunk as the lines of a log: which may be such, and what each holds."""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.records.chunk import Chunk, Column, cell, loose
from tu_transforms.records.formats.messages import TOMBSTONE
from tu_transforms.records.logs.answers import RESPONSES
from tu_transforms.records.logs.forms import KEYS, MENTION, MOST_WRAPPERS, WRAPPERS

NAMES = frozenset((*KEYS, *WRAPPERS))
_SPELLINGS = {loose(name): name for name in (*NAMES, *RESPONSES, "logging_time")}
_TEXTS = (pa.StringArray, pa.LargeStringArray, pa.BinaryArray, pa.LargeBinaryArray)


def has_log_column(names: Iterable[str]) -> bool:
    """Say whether a table has a column of a name that a log may have."""
    return not NAMES.isdisjoint(map(spelt, names))


def spelt(name: str) -> str:
    """Return the name of a log's column as its form has it. A warehouse may export it in capitals."""
    return _SPELLINGS.get(loose(name), name)


def may_be_log(chunk: Chunk) -> bool:
    """Say, by its columns alone, whether a chunk is worth a look at its rows."""
    return _may_hold(chunk, "", 0) or (
        len(chunk.columns) <= 2 and len(chunk) > 0 and all(is_tombstone(chunk, row) for row in range(len(chunk)))
    )


def _may_hold(chunk: Chunk, prefix: str, depth: int) -> bool:
    if not prefix and not has_log_column(chunk.columns):
        return False
    if chunk.at(f"{prefix}op") is not None and any(
        chunk.at(prefix + name) is not None for name in ("before", "after", "source", "ts_ms")
    ):
        return True
    if chunk.at(f"{prefix}request_payload") is not None:
        return True
    if chunk.at(f"{prefix}instance") is not None and chunk.at(f"{prefix}prediction") is not None:
        return True
    if any(_is_nested(chunk.at(prefix + key)) for key in KEYS):
        return True
    inner = {name: chunk.at(prefix + name) for name in WRAPPERS} if depth < MOST_WRAPPERS else {}
    return any(
        _mentions_a_form(column) or (_is_nested(column) and _may_hold(chunk, f"{prefix}{name}.", depth + 1))
        for name, column in inner.items()
    )


def _is_nested(column: Column | None) -> bool:
    if isinstance(column, list):
        return any(isinstance(value, dict | list) or getattr(value, "ndim", 0) for value in column)
    return isinstance(column, pa.Array) and pa.types.is_nested(column.type)


def _mentions_a_form(column: Column | None) -> bool:
    if isinstance(column, list):
        texts = (value.decode(errors="replace") if isinstance(value, bytes) else value for value in column)
        return any(isinstance(text, str) and MENTION.match(text) for text in texts)
    return isinstance(column, _TEXTS) and pc.match_substring_regex(column, MENTION.pattern).true_count > 0


def is_tombstone(chunk: Chunk, row: int) -> bool:
    """Say whether a row is a message without a value, as Kafka has it or as a dump of the topic does."""
    if row in chunk.faults:
        return chunk.faults[row].reason == TOMBSTONE or (chunk.raw is not None and chunk.raw[row] == b"null")
    if not {"schema", "payload"} <= chunk.columns.keys() or cell(chunk.columns["payload"], row) is not None:
        return False
    return all(name == "schema" or cell(column, row) is None for name, column in chunk.columns.items())


def line_at(chunk: Chunk, row: int) -> dict[str, Any]:
    """Return a row as a dict. JSON is parsed again, since Arrow turns whole numbers among fractions into floats."""
    if chunk.raw is not None and chunk.raw[row].startswith(b"{"):
        with contextlib.suppress(ValueError, RecursionError):
            line = json.loads(chunk.raw[row].decode(errors="replace"))
            return dict(line, **{name: cell(chunk.columns[name], row) for name in chunk.from_path})
    return {spelt(name): cell(column, row) for name, column in chunk.columns.items()}
