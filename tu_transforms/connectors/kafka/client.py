"""The one client of Kafka. It logs sparingly, and its errors and logs show no secret."""

import logging
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.kafka.properties import needs_msk_iam, read_properties, redacted
from tu_transforms.errors import SettingsError
from tu_transforms.retry import OutageLog

_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL, KafkaError.TOPIC_AUTHORIZATION_FAILED)


class KafkaClient:
    """Makes the consumers and producers of one address, and takes in their errors."""

    def __init__(self, address: KafkaAddress) -> None:
        self.address, self.outages = address, OutageLog()
        self.refusal: str | None = None
        """What a broker said when it last refused a login or a topic."""
        self.properties = read_properties(address.config)
        self._given = self.properties.brokers | {"bootstrap.servers": address.brokers}
        if needs_msk_iam(self._given):
            raise SettingsError(
                "`kafka_config` asks for Amazon MSK's IAM sign-in, which is not supported. Turn on SASL/SCRAM for the "
                "cluster and set sasl.mechanism=SCRAM-SHA-512, or use a client certificate."
            )

    def consumer(self, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        """Return a consumer. The properties file overrules `defaults`, and `fixed` overrules the file."""
        # The client refuses to fetch less at a time than the largest message.
        largest = self._given.get("message.max.bytes", "")
        room = {"fetch.max.bytes": max(int(largest), defaults.get("fetch.max.bytes", 0))} if largest.isdecimal() else {}
        return self._make(Consumer, defaults | room | self._given | fixed)

    def producer(self, fixed: dict[str, Any]) -> Any:
        return self._make(Producer, self._given | fixed)

    def admin(self) -> Any:
        return self._make(AdminClient, self._given)

    def explain(self, error: Any) -> str:
        """Return the text of a KafkaException, a KafkaError or a log line, without secrets."""
        cause = error.args[0] if isinstance(error, KafkaException) else error
        return redacted(cause.str() if isinstance(cause, KafkaError) else str(cause), self._given)

    def report(self, error: Any) -> None:
        """Log an error that the client will try to get over."""
        cause = error.args[0] if isinstance(error, KafkaException) else error
        if isinstance(cause, KafkaError) and cause.code() in _REFUSALS:
            self.refusal = self.explain(cause)
        self.outages.warn("brokers", f"{self.address}: {self.explain(cause)}. Trying again.")

    def log(self, level: int, template: str, *values: object) -> None:
        """Take one of librdkafka's own log lines."""
        if level >= logging.WARNING:
            self.report(template % values)

    def _make(self, kind: Any, settings: dict[str, Any]) -> Any:
        try:  # Level 3 is errors. Warnings are mostly about the properties meant for the other kind of client.
            return kind(settings | {"logger": self, "log_level": 3, "error_cb": self.report})
        except (KafkaException, TypeError, ValueError) as error:
            raise SettingsError(
                f"Kafka's client refuses its settings: {self.explain(error)}. Check `kafka_config`, "
                "which takes librdkafka's properties."
            ) from None
