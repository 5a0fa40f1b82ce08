"""An Avro body as plain values.

fastavro trusts a body. It would overflow the C stack on a long chain of a recursive type, and fill memory with a
list that claims 2^60 items of no bytes. So it is given a copy of the schema in which neither can be written.
"""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException

from tu_transforms.connectors.kafka.schemas.decimals import to_decimal
from tu_transforms.records.limits import MAX_DEPTH, MAX_VALUES

_NOTHING: list[Any] = []
"""A union without branches, which no bytes fit."""
_LOGICAL = "tu-drift"
_COUNTED_BYTES = 64 << 10


def reader(text: str, references: Mapping[str, str]) -> Callable[[bytes], Any]:
    """Return what reads the bodies of a schema. Both raise ValueError."""
    named: dict[str, Any] = {}
    try:
        for one in (*references.values(), text):
            parsed = fastavro.parse_schema(json.loads(one, object_hook=_without_default), named)
        field = {"name": "value", "type": _Bounded(named).copy(parsed, 0)}
        # Only a record is known to be parsed already, and anything else would be parsed again for each message.
        schema = fastavro.parse_schema({"type": "record", "name": "Message", "fields": [field]})
    except (SchemaParseException, ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"it is no valid Avro schema: {error}") from None

    def read(body: bytes) -> Any:
        stream = io.BytesIO(body) if len(body) < _COUNTED_BYTES else _Counted(body)
        try:
            message: Any = fastavro.schemaless_reader(stream, schema)
        except (EOFError, OverflowError):
            raise ValueError("damaged Avro: the message ends before its record does") from None
        except IndexError:
            raise ValueError(f"damaged Avro, or nested deeper than {MAX_DEPTH} levels") from None
        except UnicodeDecodeError:
            raise ValueError("damaged Avro: a string is not UTF-8") from None
        if stream.tell() < len(body):
            raise ValueError("damaged Avro: the message goes on after its record")
        return message["value"]

    return read


def _without_default(part: dict[str, Any]) -> dict[str, Any]:
    """Reading uses no default, and registries hold schemas with ones that fastavro refuses."""
    return {key: value for key, value in part.items() if key != "default"}


class _Bounded:
    """Copies a schema down to MAX_DEPTH. A named type is defined once for each depth at which it occurs."""

    def __init__(self, named: Mapping[str, Any]) -> None:
        self._named = named
        self._defined: set[str] = set()
        self._without_bytes = {"null"}

    def copy(self, schema: Any, depth: int) -> Any:
        if isinstance(schema, list):
            return [self.copy(branch, depth) for branch in schema]
        if isinstance(schema, str):
            return self.copy(self._named[schema], depth) if schema in self._named else schema
        kind = schema["type"]
        if kind in ("record", "error", "array", "map") and depth >= MAX_DEPTH:
            return _NOTHING
        if kind == "array":
            items = self.copy(schema["items"], depth + 1)
            return {"type": kind, "items": items if self._takes_bytes(items) else _NOTHING}
        if kind == "map":
            return {"type": kind, "values": self.copy(schema["values"], depth + 1)}
        if kind in ("record", "error", "enum", "fixed"):
            return self._define(schema, depth)
        return {"type": kind} | _logical(schema)

    def _define(self, schema: dict[str, Any], depth: int) -> Any:
        name = f"depth{depth}.{schema['name']}"
        if name in self._defined:
            return name
        self._defined.add(name)
        copy = {key: schema[key] for key in ("type", "symbols", "size") if key in schema} | _logical(schema)
        if "fields" in schema:
            copy["fields"] = [{"name": f["name"], "type": self.copy(f["type"], depth + 1)} for f in schema["fields"]]
        has_filled_field = any(self._takes_bytes(field["type"]) for field in copy.get("fields", ()))
        if not (has_filled_field or copy.get("size") or "symbols" in copy):
            self._without_bytes.add(name)
        return copy | {"name": name}

    def _takes_bytes(self, copy: Any) -> bool:
        name = copy.get("name", copy["type"]) if isinstance(copy, dict) else copy
        return isinstance(name, list) or name not in self._without_bytes


def _logical(schema: dict[str, Any]) -> dict[str, Any]:
    """Return what has `_read_logical` read a decimal or a time. Others, such as UUIDs, stay as they are."""
    kind = f"{schema['type']}-{schema.get('logicalType')}"
    if kind not in LOGICAL_READERS or kind.endswith("uuid"):
        return {}
    return {"logicalType": _LOGICAL, "meant": kind, "places": schema.get("scale", 0)}


def _read_logical(value: Any, schema: Any, _: Any) -> Any:
    if isinstance(value, bytes):
        return to_decimal(value, schema["places"])
    try:
        return LOGICAL_READERS[schema["meant"]](value, schema, None)
    except (OverflowError, ValueError):  # The largest long often stands for "never", in a field that may not matter.
        return value


LOGICAL_READERS.update({f"{kind}-{_LOGICAL}": _read_logical for kind in ("int", "long", "bytes", "fixed")})


class _Counted(io.BytesIO):
    """A large body, which may not become too many values. One byte can stand for a record, and counts as four."""

    _count = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._count += 4 if size == 1 else 1
        if self._count > MAX_VALUES:
            raise ValueError(f"more than {MAX_VALUES:,} values")
        return super().read(size)
