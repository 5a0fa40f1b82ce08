"""The mock broker inside Kafka's client library. It listens on loopback, and retains 5 MB of a partition."""

import contextlib

from confluent_kafka import Producer

from tu_transforms.connectors.addresses import KafkaAddress


@contextlib.contextmanager
def topic_of(messages):
    """Yield the address of a topic whose partition 0 was sent those messages."""
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    _produce(producer, messages)
    (broker,) = producer.list_topics(timeout=10).brokers.values()
    yield KafkaAddress(f"{broker.host}:{broker.port}", "records")


def send(address, messages):
    _produce(Producer({"bootstrap.servers": address.brokers, "log_level": 3}), messages)


def _produce(producer, messages):
    for message in messages:
        producer.produce("records", message, partition=0)
    assert producer.flush(30) == 0
