"""Two Protobuf files as descriptors, and their classes as `protoc` would make them."""

from confluent_kafka.schema_registry import protobuf  # noqa: F401  It loads Google's and Confluent's files.
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

PLACE = text_format.Parse(
    """
    name: "shop/place.proto" package: "shop" syntax: "proto3"
    message_type { name: "Place" field { name: "city_name" number: 1 type: TYPE_STRING } }
    """,
    descriptor_pb2.FileDescriptorProto(),
)
EVENTS = text_format.Parse(
    """
    name: "shop/events.proto" package: "shop" syntax: "proto3"
    dependency: ["shop/place.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto",
                 "google/protobuf/struct.proto", "google/protobuf/duration.proto", "confluent/type/decimal.proto"]
    enum_type { name: "Kind" value { name: "WEB" number: 0 } value { name: "SHOP" number: 1 } }
    message_type {
      name: "Order"
      field { name: "item_count" number: 1 type: TYPE_INT64 }
      field { name: "price" number: 2 type: TYPE_DOUBLE }
      field { name: "age" number: 3 type: TYPE_INT32 proto3_optional: true oneof_index: 0 }
      field { name: "kind" number: 4 type_name: ".shop.Kind" }
      field { name: "photo" number: 5 type: TYPE_BYTES }
      field { name: "place" number: 6 type_name: ".shop.Place" }
      field { name: "at" number: 7 type_name: ".google.protobuf.Timestamp" }
      field { name: "rebate" number: 8 type_name: ".google.protobuf.DoubleValue" }
      field { name: "kinds" number: 9 type_name: ".shop.Kind" label: LABEL_REPEATED }
      field { name: "stops" number: 10 type_name: ".shop.Order.StopsEntry" label: LABEL_REPEATED }
      field { name: "extra" number: 11 type_name: ".google.protobuf.Struct" }
      field { name: "wait" number: 12 type_name: ".google.protobuf.Duration" }
      field { name: "total" number: 13 type_name: ".confluent.type.Decimal" }
      field { name: "parts" number: 14 type_name: ".shop.Order" label: LABEL_REPEATED }
      oneof_decl { name: "_age" }
      nested_type {
        name: "StopsEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_INT32 }
        field { name: "value" number: 2 type_name: ".shop.Place" }
      }
    }
    message_type {
      name: "Log"
      nested_type {
        name: "Request"
        field { name: "x" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED }
        field { name: "id" number: 2 type: TYPE_STRING }
        field { name: "timestamp" number: 3 type_name: ".google.protobuf.Timestamp" }
        field { name: "place" number: 4 type_name: ".shop.Place" }
      }
    }
    """,
    descriptor_pb2.FileDescriptorProto(),
)
_POOL = descriptor_pool.Default()
_POOL.Add(PLACE)
_POOL.Add(EVENTS)
Order, Request = (
    message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name)) for name in ("shop.Order", "shop.Log.Request")
)
FIRST, REQUEST = b"\0", b"\x04\x02\x00"
"""The message indexes of those two."""


def register(server):
    """Return the frame of both classes in a fake registry."""
    return server.add(EVENTS, "PROTOBUF", {PLACE.name: server.add(PLACE, "PROTOBUF")})
