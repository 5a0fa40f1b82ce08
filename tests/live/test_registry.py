"""Confluent's serializers write to a real broker, with their schemas in franz-go's registry."""

import json
import signal

import requests
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.connectors.protos import Request
from tests.connectors.registry import record
from tests.live.monitor import Monitor
from tests.live.servers import SchemaRegistry, free_port
from tests.live.test_follow import MINUTES, assert_same
from tests.support import as_json, save, stream

NAMING = {"subject.name.strategy": topic_subject_name_strategy}


def serializers(registry, topic):
    """Return what writes a row in each of two versions of an Avro schema, and in Protobuf."""
    client = SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": registry.login})
    client.register_schema("place", Schema(json.dumps(record("shop.Place", city="string")), "AVRO"))
    time = {"type": "long", "logicalType": "local-timestamp-micros"}
    old = record(id="string", timestamp=time, x={"type": "array", "items": "float"})
    new = old | {"fields": [{"name": "place", "type": ["null", "shop.Place"], "default": None}, *old["fields"]]}
    with_place = Schema(json.dumps(new), "AVRO", [SchemaReference("shop.Place", "place", 1)])
    first, second = (AvroSerializer(client, schema, conf=NAMING) for schema in (json.dumps(old), with_place))
    third = ProtobufSerializer(Request, client, NAMING)
    context, other = (SerializationContext(name, MessageField.VALUE) for name in (topic, "other"))
    return (
        lambda row: first(row, context),
        lambda row: second(row | {"place": {"city": "Bonn"}}, context),
        lambda row: third(Request(**row), other),
    )


def test_avro_and_protobuf_equal_the_replay_through_an_outage_of_the_registry(world, kafka, tmp_path):
    data, topic, port, config = stream(MINUTES), kafka.topic(), free_port(), tmp_path / "client.properties"
    replay = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "replay")

    def is_up():
        lines = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=10).text.splitlines()
        return any(line.startswith("tu_source_up") and line.endswith(" 1.0") for line in lines)

    with SchemaRegistry(tmp_path / "registry") as registry:
        config.write_text(f"schema.registry.url={registry.url}\nbasic.auth.user.info={registry.login}\n")
        old, new, proto = serializers(registry, topic)
        rows = data.to_pylist()
        values = [*as_json(data)[:50], *map(old, rows[50:300]), *map(new, rows[300:450]), *map(proto, rows[450:])]
        kafka.produce(topic, [*values[:200], values[60][:-3], (999).to_bytes(5) + b"\2", *values[200:300]])
        options = "--kafka-config", config, "--metrics-port", port, "--idle-timeout", "2s"
        with Monitor(world.flags, kafka.address(topic), tmp_path / "live", *options) as monitor:
            monitor.until(lambda: is_up() and len(monitor.output.windows) == 2)
            registry.process.send_signal(signal.SIGSTOP)
            kafka.produce(topic, values[300:])
            monitor.until(lambda: not is_up())
            registry.process.send_signal(signal.SIGCONT)
            monitor.until(lambda: len(monitor.output.windows) == len(replay.windows))
            live = monitor.stop()
    assert_same(live, replay, len(replay.windows))
    damaged, unknown = (row["reason"] for row in live.rows("rejected"))
    assert "damaged Avro" in damaged and "schema 999: the registry does not have it" in unknown
    assert f"The schema registry {registry.url} cannot be reached" in monitor.log.read_text()
    assert not [
        path for path in [monitor.log, *live.path.rglob("*")] if path.is_file() and b"hush" in path.read_bytes()
    ]
