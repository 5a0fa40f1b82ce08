"""The messages of a Kafka topic, for the reader of alerts."""

import contextlib
from collections.abc import Generator

from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.kafka.source import KafkaSource
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.errors import InputError

_GROUP, _PATIENCE_SECONDS = "tu-alerts", 10


def messages(address: KafkaAddress, follow: bool) -> Generator[bytes, None, None]:
    """Yield a topic from its beginning. No offset is committed, so readers do not disturb each other."""
    if follow:
        with contextlib.closing(KafkaSource(address, positions=None, group=_GROUP)) as source:
            while True:
                yield from (raw for _, chunk in source.poll(0.2).chunks for raw in chunk.raw or ())
    try:
        with contextlib.closing(Topic(address, _GROUP)) as topic:
            if not (extents := topic.first_contact()):
                raise ConnectionError("no broker answers" if extents is None else "there is no such topic")
            with contextlib.closing(
                topic.read({n: range(*at) for n, at in extents.items()}, _PATIENCE_SECONDS)
            ) as read:
                yield from (raw for _, chunk in read for raw in chunk.raw or ())
    except ConnectionError as error:
        raise InputError(f"Cannot read {address}: {str(error).rstrip('.')}. Check it and `kafka_config`.") from None
