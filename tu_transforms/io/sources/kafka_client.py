"""A Kafka consumer with our settings, whose errors and logs show no secret."""

import logging
import time
from collections.abc import Collection
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tu_transforms.errors import SettingsError
from tu_transforms.io.addresses import KafkaAddress, redacted
from tu_transforms.io.sources.outages import OutageLog

_DEFAULTS = {
    "client.id": "tu-drift",
    "fetch.wait.max.ms": 50,
    "fetch.queue.backoff.ms": 10,
    "fetch.max.bytes": 8 << 20,
    "queued.max.messages.kbytes": 16 << 10,
    "queued.min.messages": 10_000,
    "reconnect.backoff.max.ms": 1000,
    "socket.keepalive.enable": True,
}
_FIXED = {
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
}
_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL, KafkaError.TOPIC_AUTHORIZATION_FAILED)
_REQUEST_SECONDS = 2
_OPEN_SECONDS = 5


class Client:
    """One connection to a topic's brokers. Its requests raise KafkaException when they fail."""

    def __init__(self, address: KafkaAddress, group: str, outages: OutageLog) -> None:
        self._address, self._outages = address, outages
        self._refusal: str | None = None
        self._given = address.settings()
        settings: dict[str, Any] = {**_DEFAULTS, "group.id": group, **self._given, **_FIXED}
        try:
            self.consumer = Consumer(settings | {"error_cb": self.report, "logger": self})
        except (KafkaException, TypeError, ValueError) as error:
            reason = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            reason = redacted(reason, self._given)
            raise SettingsError(
                f"Kafka's client refuses its settings: {reason}. --kafka-config takes librdkafka's property names."
            ) from None

    def first_contact(self) -> list[int] | None:
        """Return the topic's partitions, or None if no broker answers. Raise SettingsError if one refuses us."""
        deadline = time.monotonic() + _OPEN_SECONDS
        while time.monotonic() < deadline:
            try:
                return self.partitions()
            except KafkaException as error:
                self.consumer.poll(0.05)  # Delivers the cause, which says more than the failed request does.
                self.report(error.args[0])
            if self._refusal:
                raise SettingsError(f"{self._address} refuses the connection: {self._refusal}. Check --kafka-config.")
        return None

    def partitions(self) -> list[int]:
        """Return the topic's partitions. A topic that does not exist has none."""
        topic = self.consumer.list_topics(self._address.topic, _REQUEST_SECONDS).topics[self._address.topic]
        if topic.error and topic.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(topic.error)
        if not topic.partitions:
            self._outages.warn("topic", f"There is no topic {self._address}. Waiting for it.")
        return sorted(topic.partitions)

    def offsets(self, numbers: Collection[int], when: int) -> dict[int, int]:
        """Return each partition's offset at an epoch millisecond, OFFSET_BEGINNING or OFFSET_END."""
        asked = [TopicPartition(self._address.topic, number, when) for number in numbers]
        found = self.consumer.offsets_for_times(asked, _REQUEST_SECONDS) if asked else []
        for part in found:
            if part.error:
                raise KafkaException(part.error)
        return {part.partition: part.offset for part in found}

    def report(self, error: KafkaError) -> None:
        """Log an error that the client will try to get over."""
        text = redacted(error.str(), self._given)
        if error.code() in _REFUSALS:
            self._refusal = text
        self._outages.warn(error.code(), f"Cannot read {self._address}: {text}. Trying again.")

    def log(self, level: int, template: str, *values: object) -> None:
        """Take one of librdkafka's own log lines, whose first value is its kind."""
        if level >= logging.WARNING:
            self._outages.warn(values[:1], redacted(template % values, self._given))
