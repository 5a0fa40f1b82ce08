"""A Protobuf body as plain values, from the descriptors of its schema and without generated classes.

Protobuf's own mapping to JSON would turn 64-bit numbers into text, and leave out the fields that are not set.
"""

import base64
import datetime
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import confluent_kafka.schema_registry.protobuf  # noqa: F401  It loads the files that a registry takes as known.
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tu_transforms.connectors.kafka.schemas.decimals import to_decimal
from tu_transforms.records.limits import MAX_DEPTH, MAX_VALUES
from tu_transforms.timestamps import EPOCH

_OWN_FILE = "tu-drift/message.proto"
_LONGEST_VARINT = 5


def reader(text: str, references: Mapping[str, str]) -> Callable[[bytes], Any]:
    """Return what reads the bodies of a schema, whose files are descriptors in base64. Both raise ValueError."""
    files = {name: _descriptor(name, one) for name, one in {**references, _OWN_FILE: text}.items()}
    pool = descriptor_pool.DescriptorPool()
    try:
        _add(_OWN_FILE, files, pool, set())
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is no valid Protobuf schema: {error}") from None
    own = files[_OWN_FILE]
    types = {path: pool.FindMessageTypeByName(name) for path, name in _names(own.message_type, own.package, ())}
    classes = {path: message_factory.GetMessageClass(descriptor) for path, descriptor in types.items()}
    fields_of = functools.cache(_fields)

    def read(body: bytes) -> Any:
        path, start = _indexes(body)
        if path not in classes:
            raise ValueError(f"damaged Protobuf: the schema has no message at the indexes {list(path)}")
        try:
            return _Walk(fields_of).message(classes[path].FromString(body[start:]), 0)
        except DecodeError:
            raise ValueError(f"damaged Protobuf: the bytes are no {types[path].full_name}") from None

    return read


def _descriptor(name: str, text: str) -> Any:
    try:
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except (ValueError, DecodeError):
        raise ValueError("the registry gives Protobuf only as text; it must support `format=serialized`") from None
    file.name = name
    return file


def _add(name: str, files: Mapping[str, Any], pool: Any, added: set[str]) -> None:
    """Add a file to a pool after its imports. One that the registry did not give is Google's or Confluent's."""
    added.add(name)
    file = files.get(name)
    if file is None:
        if not name.startswith(("google/", "confluent/")):
            raise ValueError(f"it imports {name}, which is not among its references")
        known = descriptor_pool.Default().FindFileByName(name)
        file = descriptor_pb2.FileDescriptorProto.FromString(known.serialized_pb)
    for imported in file.dependency:
        if imported not in added:
            _add(imported, files, pool, added)
    pool.Add(file)


def _names(messages: Any, scope: str, path: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], str]]:
    """Yield the indexes and the full name of each message, at any depth."""
    for index, message in enumerate(messages):
        name = f"{scope}.{message.name}".lstrip(".")
        yield (*path, index), name
        yield from _names(message.nested_type, name, (*path, index))


def _indexes(body: bytes) -> tuple[tuple[int, ...], int]:
    """Return which message of its file a body holds, and where it starts. A count of zero stands for the first."""
    count, place = _varint(body, 0)
    if not 0 <= count <= MAX_DEPTH:
        raise ValueError(f"damaged Protobuf: it claims {count:,} message indexes")
    path = []
    for _ in range(count):
        index, place = _varint(body, place)
        path.append(index)
    return tuple(path) or (0,), place


def _varint(body: bytes, start: int) -> tuple[int, int]:
    """Return a number in zigzag form, and the place after it."""
    number = 0
    for count, byte in enumerate(body[start : start + _LONGEST_VARINT]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1), start + count + 1
    raise ValueError("damaged Protobuf: its message indexes have no end")


class _Described(NamedTuple):
    """How to read a field. For a map, `is_message` and `symbols` are about its values."""

    name: str
    shape: Literal["one", "optional", "list", "map"]
    is_message: bool
    symbols: dict[int, str] | None


def _fields(descriptor: Any) -> list[_Described]:
    return [_describe(field) for field in descriptor.fields]


def _describe(field: Any) -> _Described:
    item = field
    shape: Literal["one", "optional", "list", "map"]
    if field.message_type and field.message_type.GetOptions().map_entry:
        shape, item = "map", field.message_type.fields_by_name["value"]
    elif field.has_presence:  # A default of proto2 stands in for a value that is not set.
        shape = "one" if field.has_default_value else "optional"
    else:
        shape = "list" if isinstance(field.default_value, list) else "one"
    symbols = item.enum_type and {value.number: value.name for value in reversed(item.enum_type.values)}
    return _Described(field.name, shape, item.message_type is not None, symbols)


class _Walk:
    """Turns one message into values, and counts them: two bytes can stand for a message with all its fields."""

    def __init__(self, fields_of: Callable[[Any], list[_Described]]) -> None:
        self._fields_of = fields_of
        self._count = 0

    def message(self, message: Any, depth: int) -> Any:
        if depth >= MAX_DEPTH:
            raise ValueError(f"nested deeper than {MAX_DEPTH} levels")
        fields = self._fields_of(message.DESCRIPTOR)
        self._add(4 + 3 * len(fields))
        record = {field.name: self._field(message, field, depth) for field in fields}
        plain = _WELL_KNOWN.get(message.DESCRIPTOR.full_name)
        return plain(record) if plain else record

    def _field(self, message: Any, field: _Described, depth: int) -> Any:
        if field.shape == "optional" and not message.HasField(field.name):
            return None
        value = getattr(message, field.name)
        if field.shape in ("one", "optional"):
            return self._item(value, field, depth)
        self._add(len(value))
        if field.shape == "map":
            return {str(key): self._item(value[key], field, depth) for key in sorted(value)}
        if field.is_message or field.symbols:
            return [self._item(item, field, depth) for item in value]
        return value[:]

    def _item(self, value: Any, field: _Described, depth: int) -> Any:
        if field.is_message:
            return self.message(value, depth + 1)
        return field.symbols.get(value, value) if field.symbols else value

    def _add(self, count: int) -> None:
        self._count += count
        if self._count > MAX_VALUES:
            raise ValueError(f"more than {MAX_VALUES:,} values")


def _seconds(record: dict[str, Any]) -> float:
    return record["seconds"] + record["nanos"] / 1e9


def _time(record: dict[str, Any]) -> datetime.datetime | float:
    try:
        return EPOCH + datetime.timedelta(seconds=record["seconds"], microseconds=record["nanos"] // 1000)
    except OverflowError:
        return _seconds(record)


def _chosen(record: dict[str, Any]) -> Any:
    return next((value for name, value in record.items() if value is not None and name != "null_value"), None)


_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Callable[[dict[str, Any]], Any]] = {
    **{f"google.protobuf.{kind}Value": operator.itemgetter("value") for kind in _WRAPPED},
    "google.protobuf.Timestamp": _time,
    "google.protobuf.Duration": _seconds,
    "google.protobuf.Struct": operator.itemgetter("fields"),
    "google.protobuf.ListValue": operator.itemgetter("values"),
    "google.protobuf.Value": _chosen,
    "confluent.type.Decimal": lambda record: to_decimal(record["value"], record["scale"]),
}
