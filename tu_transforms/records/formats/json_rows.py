"""JSON objects, one a line or a message, as columns."""

import io
import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.json

from tu_transforms.records.chunk import Column, Fault, Faults, arrow_columns, row_columns
from tu_transforms.records.limits import MAX_COLUMNS, MAX_DEPTH


def parse_json(lines: Sequence[bytes]) -> tuple[dict[str, Column], Faults]:
    """Return one row per line. Arrow parses lines that agree on their fields; the others are parsed one by one."""
    if lines and (table := _in_arrow(lines)) is not None:
        return arrow_columns(table), {}
    rows, faults = [], {}
    for row, line in enumerate(lines):
        try:
            rows.append(_object(line))
        except ValueError as error:
            rows.append({})
            faults[row] = Fault("malformed", f"not a JSON object: {error}")
    return row_columns(rows), faults


def _object(line: bytes) -> dict[str, Any]:
    try:
        value = json.loads(line.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError(f"nested deeper than {MAX_DEPTH} levels") from None
    if not isinstance(value, dict):
        raise ValueError(f"found a {type(value).__name__}")
    check_limits(value, line)
    return value


def check_limits(record: dict[str, Any], text: bytes) -> None:
    """Raise ValueError if the record that was parsed from `text` is too wide or too deep."""
    if len(record) > MAX_COLUMNS:
        raise ValueError(f"more than {MAX_COLUMNS:,} fields")
    if text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for items in children for child in items if isinstance(child, dict | list)]
    if level:
        raise ValueError(f"nested deeper than {MAX_DEPTH} levels")


def _in_arrow(lines: Sequence[bytes]) -> pa.Table | None:
    # Arrow would read two objects from one line, or one from two, and the rows would lose their places.
    if not all(line.startswith(b"{") and line.endswith(b"}") and b"\n" not in line for line in lines):
        return None
    text = b"\n".join(lines)
    # The types are stated, since Arrow's guesses would depend on a record's neighbours: an id could become a date.
    for whole_lists in (pa.int64(), pa.float64()):
        try:
            schema = pa.schema(_type(_object(lines[0]), whole_lists, pa.int64()))
            table = pyarrow.json.read_json(
                io.BytesIO(text),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except (ValueError, pa.ArrowException):
            continue
        return table if len(table) == len(lines) else None
    return None


def _type(value: Any, whole_lists: pa.DataType, whole: pa.DataType) -> pa.DataType:
    if isinstance(value, dict):
        return pa.struct({key: _type(item, whole_lists, whole) for key, item in value.items()})
    if isinstance(value, list):
        return pa.list_(_type(value[0] if value else 0.0, whole_lists, whole_lists))
    return {bool: pa.bool_(), int: whole, float: pa.float64()}.get(type(value), pa.string())
