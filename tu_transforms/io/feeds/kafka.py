"""The messages of a Kafka topic."""

import logging
import time
from collections.abc import Generator, Iterator
from typing import Any

from tu_transforms.errors import InputError
from tu_transforms.io.addresses import KafkaAddress
from tu_transforms.io.sinks.kafka_client import KafkaClients

_SECONDS = 10.0
_SETTINGS = {"enable.auto.commit": False, "enable.partition.eof": True, "auto.offset.reset": "earliest"}


def messages(address: KafkaAddress, follow: bool) -> Generator[bytes, None, None]:
    """Yield a topic from its beginning. No offset is committed, so readers do not disturb each other."""
    clients = KafkaClients(address)
    consumer = clients.consumer(_SETTINGS)
    try:
        yield from (_endless if follow else _to_the_end)(clients, consumer)
    except clients.library.KafkaException as error:
        consumer.poll(0)  # Logs the cause, such as a refused password.
        raise InputError(f"Cannot read {address}: {clients.explain(error)}. Check it and --kafka-config.") from None
    finally:
        consumer.close()


def _to_the_end(clients: KafkaClients, consumer: Any) -> Iterator[bytes]:
    parts = _partitions(clients, consumer)
    ranges = {part.partition: consumer.get_watermark_offsets(part, _SECONDS) for part in parts}
    ends = {number: high for number, (low, high) in ranges.items() if high > low}
    consumer.assign(parts)
    while ends:
        if (message := consumer.poll(_SECONDS)) is None:
            raise InputError(f"{clients.address} stopped answering before its end. Check the broker.")
        error, number = message.error(), message.partition()
        if error and error.code() != clients.library.KafkaError._PARTITION_EOF:
            raise clients.library.KafkaException(error)
        if not error and number in ends:
            yield message.value() or b""
        if error or message.offset() + 1 >= ends.get(number, 0):
            ends.pop(number, None)


def _endless(clients: KafkaClients, consumer: Any) -> Iterator[bytes]:
    assigned: set[int] = set()
    while True:
        try:
            if new := [part for part in _partitions(clients, consumer) if part.partition not in assigned]:
                consumer.incremental_assign(new)
                assigned.update(part.partition for part in new)
        except clients.library.KafkaException as error:
            clients.log(logging.WARNING, "%s; still trying", clients.explain(error))
        look_again = time.monotonic() + (_SECONDS if assigned else 1)
        while time.monotonic() < look_again:
            if (message := consumer.poll(0.2)) is None:
                continue
            if not (problem := message.error()):
                yield message.value() or b""
            elif problem.code() != clients.library.KafkaError._PARTITION_EOF:
                clients.log(logging.WARNING, "%s", problem.str())


def _partitions(clients: KafkaClients, consumer: Any) -> list[Any]:
    kafka, name = clients.library, clients.address.topic
    topic = consumer.list_topics(name, _SECONDS).topics[name]
    if topic.error:
        raise kafka.KafkaException(topic.error)
    return [kafka.TopicPartition(name, number, kafka.OFFSET_BEGINNING) for number in topic.partitions]
