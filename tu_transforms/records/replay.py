"""What is kept of a rejected record, so that it can be sent again."""

import base64
import datetime
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tu_transforms.records.chunk import ALONE, Chunk, cell
from tu_transforms.records.limits import MAX_DEPTH

_SHORT = 200
_SHORT_FIELDS = 32


def replay(chunk: Chunk, row: int, known: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Return what it takes to send a row again, fit for JSON.

    One of several records is written out by itself, with the short fields of its line and what is `known` of it.
    """
    if chunk.around is not None and chunk.places is not None and chunk.places[row] != ALONE:
        shared = {name: value for name, value in _cells(chunk.around, row).items() if _is_short(name, value)}
        record = dict(itertools.islice(shared.items(), _SHORT_FIELDS)) | dict(known) | _cells(chunk, row)
        return {"raw": json.dumps(_plain(record))}
    if chunk.raw is None and chunk.around is not None:
        return {"record": _plain(_cells(chunk.around, row) | _cells(chunk, row))}
    if chunk.raw is None:
        return {"record": {name: _plain(cell(chunk.columns[name], row)) for name in chunk.replayed or chunk.columns}}
    try:
        return {"raw": chunk.raw[row].decode()}
    except UnicodeDecodeError:
        return {"raw_base64": base64.b64encode(chunk.raw[row]).decode()}


def _cells(chunk: Chunk, row: int) -> dict[str, Any]:
    return {name: value for name, column in chunk.columns.items() if (value := cell(column, row)) is not None}


def _is_short(name: str, value: Any) -> bool:
    text = value if isinstance(value, str | bytes) else ""
    return not isinstance(value, list | dict) and len(name) + len(text) < _SHORT


def _plain(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        return "..."
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, np.generic):
        return [_plain(item, depth + 1) for item in value]
    return value.isoformat() if isinstance(value, datetime.date) else str(value)
