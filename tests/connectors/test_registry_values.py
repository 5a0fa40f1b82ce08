"""What Avro and Protobuf messages become, and how the damaged ones are refused."""

import contextlib
import datetime
import random
import subprocess
import sys
import uuid
from decimal import Decimal

import pytest
from google.protobuf import descriptor_pb2, text_format

from tests.connectors import protos
from tests.connectors.protos import FIRST, REQUEST, Order, Request
from tests.connectors.registry import avro, record
from tu_transforms.connectors.kafka.schemas import avro as avro_reader
from tu_transforms.connectors.kafka.schemas import protobuf as protobuf_reader
from tu_transforms.records.formats.messages import messages_chunk

NOON = datetime.datetime(2025, 3, 1, 12, 0, 0, 250_000, datetime.UTC)
HUGE = avro("long", 2**60)
MONEY = {"logicalType": "decimal", "precision": 30, "scale": 2}
CHAIN = record("Link", next=["null", "Link"])


def listed(items):
    return {"type": "array", "items": items}


def time_in(kind, base="long"):
    return {"type": base, "logicalType": kind}


EVERY_KIND = {
    "gap": (["null", "double"], None),
    "either": (["null", "long", "string"], 2**62 + 1),
    "kind": ({"type": "enum", "name": "Kind", "symbols": ["WEB", "SHOP"]}, "SHOP"),
    "kinds": (listed("Kind"), ["WEB", "SHOP"]),
    "millis": (time_in("timestamp-millis"), NOON),
    "micros": (["null", time_in("timestamp-micros")], NOON),
    "local": (time_in("local-timestamp-micros"), NOON.replace(tzinfo=None)),
    "day": (time_in("date", "int"), NOON.date()),
    "never": (time_in("timestamp-millis"), 2**63 - 1),
    "price": ({"type": "bytes"} | MONEY, Decimal("-1234567890123456789012345678.91")),
    "fee": ({"type": "fixed", "name": "Fee", "size": 16} | MONEY, Decimal("0.25")),
    "fees": (listed("Fee"), [Decimal("1.50")]),
    "key": (time_in("uuid", "string"), str(uuid.UUID(int=7))),
    "photo": ("bytes", b"\xff\0"),
    "user": (["null", record("a.User", home=record("Home", city="string"))], {"home": {"city": "Köln"}}),
    "homes": ({"type": "map", "values": "a.Home"}, {"old": {"city": "Bonn"}}),
    "chain": (CHAIN, {"next": {"next": None}}),
    "unused": (listed("null"), []),
}
EVERY_SCHEMA = record(**{name: kind for name, (kind, _) in EVERY_KIND.items()})
EVERY_VALUE = {name: value for name, (_, value) in EVERY_KIND.items()}
FULL_ORDER = Order(
    item_count=2**62 + 1,
    price=1.5,
    age=0,
    kind="SHOP",
    photo=b"\xff\0",
    place={"city_name": "Köln"},
    at=NOON,
    rebate={"value": 0},
    kinds=[0, 1, 7],
    stops={3: {"city_name": "Bonn"}},
    extra={"a": [0, "b", None, False], "c": {"d": 1.5}},
    wait={"seconds": 1, "nanos": 500_000_000},
    total={"value": b"\xff\x06", "scale": 2},
    parts=[{}],
)
EMPTY_ORDER = {"item_count": 0, "price": 0.0, "kind": "WEB", "photo": b"", "kinds": [], "stops": {}, "parts": []}
EMPTY_ORDER |= dict.fromkeys(["age", "place", "at", "rebate", "extra", "wait", "total"])


def test_avro_gives_the_values_that_were_written(registry, decode):
    assert decode(registry.add(EVERY_SCHEMA) + avro(EVERY_SCHEMA, EVERY_VALUE)) == EVERY_VALUE


def test_avro_references_may_share_one_and_make_up_a_union(registry, decode):
    home, user, shop = record("a.Home", city="string"), record("a.User", home="Home"), record("b.Shop", at="a.Home")
    shared = {"a.Home": registry.add(home)}
    both = {"a.User": registry.add(user, references=shared), "b.Shop": registry.add(shop, references=shared)}
    frame, city = registry.add(["a.User", "b.Shop"], references=both), avro("string", "Bonn")
    assert decode(frame + b"\0" + city) == {"home": {"city": "Bonn"}}
    assert decode(frame + b"\2" + city) == {"at": {"city": "Bonn"}}


def test_a_default_that_does_not_fit_its_field_does_no_harm(registry, decode):
    schema = {"type": "record", "name": "R", "fields": [{"name": "default", "type": "long", "default": None}]}
    assert decode(registry.add(schema) + b"\2") == {"default": 1}


def test_versions_and_formats_mix_in_one_chunk(registry, decode):
    old, new = record(price="int"), record(age="long", price="double")
    messages = [
        registry.add(old) + avro(old, {"price": 1}),
        registry.add(new) + avro(new, {"age": 40, "price": 2.5}),
        protos.register(registry) + FIRST + Order(price=3.5).SerializeToString(),
        registry.add({"type": "object"}, "JSON") + b' {"price": 4.5}',
        b'{"price": 5.5}',
    ]
    chunk = messages_chunk("t", messages, range(5), None, decode=decode)
    assert not chunk.faults
    assert (chunk.columns["price"], chunk.columns["age"]) == ([1, 2.5, 3.5, 4.5, 5.5], [None, 40, None, None, None])


def test_an_avro_body_may_start_with_a_brace(registry, decode):
    message = registry.add(record(change="long")) + b"{"
    assert messages_chunk("t", [message], [0], None, decode=decode).columns == {"change": [-62]}


@pytest.mark.parametrize(
    ("kind", "body", "reason"),
    [
        ("double", b"\0\0", "ends before"),
        ("long", b"\0\0", "goes on after"),
        ("string", b"\2\xff", "not UTF-8"),
        ("string", HUGE + b"a", "ends before"),
        ("bytes", b"\x09abc", "damaged Avro"),
        (["null", "long"], b"\x08", "damaged Avro"),
        (listed("double"), HUGE, "ends before"),
        (listed("boolean"), HUGE, "ends before"),
        (listed("null"), HUGE + b"\0", "damaged Avro"),
        (listed(record("Empty", a="null", b=record("Bare"))), HUGE + b"\0", "damaged Avro"),
        (listed({"type": "fixed", "name": "Empty", "size": 0}), HUGE + b"\0", "damaged Avro"),
        ({"type": "map", "values": "null"}, HUGE, "ends before"),
        (CHAIN, b"\2" * 1_000_000 + b"\0", "nested deeper than 32"),
        ({"type": "bytes"} | MONEY, avro("bytes", b"\1" * 1_000_000), "a decimal of 1,000,000 bytes"),
    ],
    ids=lambda part: str(part)[:30],
)
def test_damaged_avro_is_refused_with_its_cause(registry, decode, kind, body, reason):
    with pytest.raises(ValueError, match=f"schema 1: .*{reason}"):
        decode(registry.add(record(a=kind)) + body)


@pytest.mark.parametrize(("schema", "reason"), [("string", "found a str"), (record(a="Absent"), "no valid Avro")])
def test_a_schema_that_gives_no_record(registry, decode, schema, reason):
    with pytest.raises(ValueError, match=reason):
        decode(registry.add(schema) + b"\0")


def test_protobuf_reads_what_is_absent_as_zero_or_as_a_gap(registry, decode):
    assert decode(protos.register(registry) + FIRST) == EMPTY_ORDER


def test_protobuf_gives_plain_values_under_their_own_names(registry, decode):
    assert decode(protos.register(registry) + FIRST + FULL_ORDER.SerializeToString()) == {
        "item_count": 2**62 + 1,
        "price": 1.5,
        "age": 0,
        "kind": "SHOP",
        "photo": b"\xff\0",
        "place": {"city_name": "Köln"},
        "at": NOON,
        "rebate": 0,
        "kinds": ["WEB", "SHOP", 7],
        "stops": {"3": {"city_name": "Bonn"}},
        "extra": {"a": [0, "b", None, False], "c": {"d": 1.5}},
        "wait": 1.5,
        "total": Decimal("-2.50"),
        "parts": [EMPTY_ORDER],
    }


def test_message_indexes_choose_a_nested_message(registry, decode):
    found = decode(protos.register(registry) + REQUEST + Request(x=[0, 1.5], id="a").SerializeToString())
    assert found == {"x": [0, 1.5], "id": "a", "timestamp": None, "place": None}
    assert type(found["x"]) is list


def test_proto2_has_defaults_and_gaps(registry, decode):
    fields = 'field {name: "a" number: 1 type: TYPE_INT32 default_value: "7"} field {name: "b" number: 2 type: 5}'
    file = text_format.Parse(f'message_type {{name: "Old" {fields}}}', descriptor_pb2.FileDescriptorProto())
    assert decode(registry.add(file, "PROTOBUF") + FIRST) == {"a": 7, "b": None}


def nested_orders(depth):
    return Order(parts=[nested_orders(depth - 1)]) if depth else Order()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"\x02\x0a", r"no message at the indexes \[5\]"),
        (b"\xfe\xff\xff\x7f", "claims 134,217,727 message indexes"),
        (b"\xff" * 100, "indexes have no end"),
        (FIRST + b"\x2a\xff\xff\xff\xff\x07", "the bytes are no shop.Order"),
        (FIRST + nested_orders(40).SerializeToString(), "nested deeper than 32"),
    ],
    ids=lambda part: str(part)[:30],
)
def test_damaged_protobuf_is_refused_with_its_cause(registry, decode, body, reason):
    with pytest.raises(ValueError, match=f"schema 2: .*{reason}"):
        decode(protos.register(registry) + body)


def test_a_protobuf_schema_that_cannot_be_used_says_why(registry, decode):
    with pytest.raises(ValueError, match=r"imports shop/place\.proto, which is not among its references"):
        decode(registry.add(protos.EVENTS, "PROTOBUF") + FIRST)
    registry.has_descriptors = False
    with pytest.raises(ValueError, match="only as text"):
        decode(protos.register(registry) + FIRST)


def test_small_items_do_not_become_too_many_values(registry, decode, monkeypatch):
    for module in (avro_reader, protobuf_reader):
        monkeypatch.setattr(module, "MAX_VALUES", 100_000)
    floats, flags = record(a=listed("float")), record(a=listed(record("Flag", on="boolean")))
    assert len(decode(registry.add(floats) + avro(floats, {"a": [0.0] * 70_000}))["a"]) == 70_000
    many_flags = registry.add(flags) + avro("long", 70_000) + bytes(70_001)
    for message in (many_flags, protos.register(registry) + FIRST + b"\x72\0" * 70_000):
        with pytest.raises(ValueError, match="more than 100,000 values"):
            decode(message)


def test_any_damage_gives_a_record_or_a_value_error(registry, decode):
    chance = random.Random(0)
    frames = registry.add(EVERY_SCHEMA), protos.register(registry)
    for frame, body in zip(
        frames, [avro(EVERY_SCHEMA, EVERY_VALUE), FIRST + FULL_ORDER.SerializeToString()], strict=True
    ):
        kept = []
        for _ in range(2000):
            place = chance.randrange(len(body))
            with contextlib.suppress(ValueError):
                kept.append(decode(frame + body[:place] + chance.randbytes(chance.choice([1, 9])) + body[place + 1 :]))
        assert 0 < len(kept) < 2000 and all(isinstance(one, dict) for one in kept)


def test_no_rule_of_confluents_client_is_loaded():
    """Those for encrypted fields would look for a cloud's keys."""
    script = "import sys, tu_transforms.connectors.kafka.schemas.registry; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "confluent_kafka.schema_registry" in modules
    assert not [name for name in modules if name.startswith("confluent_kafka.schema_registry.rules")]
