"""The row in one of Debezium's change events."""

import base64
from typing import Any

from tu_transforms.records.logs.values import at, opened

_BARE = {"op", "ts_ms", "ts_us", "ts_ns", "transaction", "schema"}
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_DECIMAL = {"scale", "value"}


def rows(event: dict[str, Any]) -> list[Any] | None:
    """Return the row that was created, updated or read, and none for another event. None says that it is no event."""
    is_event = any(isinstance(event.get(name), dict) for name in ("source", "before")) or event.keys() <= _BARE
    after = opened(event.get("after"))  # MongoDB's connector writes it as text.
    if event["op"] in ("c", "u", "r"):
        if isinstance(after, dict):
            return [_with_decimals(after, event.get("schema"))]
        if is_event:
            raise ValueError("the event has no row in `after`")
    return [] if is_event and after is None and event["op"] in ("d", "t", "m") else None


def _with_decimals(row: dict[str, Any], schema: Any) -> dict[str, Any]:
    """By default, a decimal is the bytes of a whole number. Its scale is in the schema, or else beside it."""
    after = next((field for field in _fields(schema) if field.get("field") == "after"), None)
    decimals = [field for field in _fields(after) if field.get("name") == _DECIMAL]
    scales = {str(field.get("field")): at(field, "parameters.scale") for field in decimals}
    found = {}
    for name, value in row.items():
        if name in scales:
            found[name] = _decimal(value, scales[name])
        elif isinstance(value, dict) and value.keys() == _VARIABLE_DECIMAL:
            found[name] = _decimal(value["value"], value["scale"])
    return row | {name: number for name, number in found.items() if number is not None}


def _fields(schema: Any) -> list[dict[str, Any]]:
    fields = at(schema, "fields")
    return [field for field in fields if isinstance(field, dict)] if isinstance(fields, list) else []


def _decimal(value: Any, scale: Any) -> float | None:
    try:
        content = value if isinstance(value, bytes) else base64.b64decode(value, validate=True)
        return float(f"{int.from_bytes(content, signed=True)}e{-int(scale)}")
    except (ValueError, TypeError, ArithmeticError):
        return None
