"""Serialized `tf.Example` messages, parsed without TensorFlow."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError


def parse_example(data: bytes) -> dict[str, Any]:
    """Return the features of an Example, or raise ValueError. A feature with one element becomes a scalar."""
    try:
        entries = _example_class().FromString(data).features.feature
    except (DecodeError, UnicodeDecodeError):
        raise ValueError("its bytes do not decode") from None
    if not entries:
        raise ValueError("it has no features")
    return {entry.key.decode(): _value(entry.value) for entry in entries}


def serialize(features: Mapping[str, np.ndarray]) -> bytes:
    """Return the Example that holds arrays of floats, integers or text. Equal features give equal bytes."""
    example = _example_class()()
    for name, array in sorted(features.items()):
        feature = example.features.feature.add(key=name.encode()).value
        values = array.ravel().tolist()
        if array.dtype.kind in "OSU":
            feature.bytes_list.value.extend(value.encode() if isinstance(value, str) else value for value in values)
        else:
            (feature.float_list if array.dtype.kind == "f" else feature.int64_list).value.extend(values)
    return bytes(example.SerializeToString())


def _value(feature: Any) -> Any:
    values = feature.float_list.value[:] or feature.int64_list.value[:] or [*map(_text, feature.bytes_list.value)]
    return values[0] if len(values) == 1 else values or None


def _text(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


@functools.cache
def _example_class() -> Any:
    """Describe Example's wire format, in a private pool that cannot clash with TensorFlow's own description."""
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages: dict[str, list[tuple[str, Any, Any]]] = {
        "Bytes": [("value", many, field.TYPE_BYTES)],
        "Floats": [("value", many, field.TYPE_FLOAT)],
        "Integers": [("value", many, field.TYPE_INT64)],
        "Feature": [("bytes_list", one, "Bytes"), ("float_list", one, "Floats"), ("int64_list", one, "Integers")],
        "Entry": [("key", one, field.TYPE_BYTES), ("value", one, "Feature")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tu", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field_name, label, kind) in enumerate(fields, 1):
            typed = {"type": field.TYPE_MESSAGE, "type_name": f".tu.{kind}"} if kind in messages else {"type": kind}
            message.field.add(name=field_name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("tu.Example"))
