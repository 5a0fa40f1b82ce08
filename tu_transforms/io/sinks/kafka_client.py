"""Kafka clients that log sparingly and keep the secrets of their settings."""

import logging
import math
import time
from typing import Any

from tu_transforms.errors import SettingsError
from tu_transforms.io.addresses import KafkaAddress, extra, redacted

_LOG = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOGS = 60.0


class KafkaClients:
    """Makes the clients of one address."""

    def __init__(self, address: KafkaAddress) -> None:
        self.library = extra("confluent_kafka", "kafka")
        self.address = address
        self._settings = address.settings()
        self._logged_at = -math.inf

    def producer(self, settings: dict[str, Any]) -> Any:
        """Return a producer. `settings` overrule the properties file."""
        return self._client(self.library.Producer, settings)

    def consumer(self, settings: dict[str, Any]) -> Any:
        """Return a consumer. Its group is only a name, which the properties file may choose."""
        return self._client(self.library.Consumer, {"group.id": self._settings.get("group.id", "tu-alerts")} | settings)

    def explain(self, error: Any) -> str:
        """Return the text of a KafkaException, a KafkaError or a log line, without secrets."""
        cause = error.args[0] if isinstance(error, self.library.KafkaException) else error
        text = str(cause.str() if isinstance(cause, self.library.KafkaError) else cause)
        return redacted(text, self._settings)

    def log(self, level: int, template: str, *values: object) -> None:
        """Take a line from librdkafka, which repeats itself many times a second while a broker is down."""
        if level >= logging.WARNING and time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LOGS:
            self._logged_at = time.monotonic()
            _LOG.warning("%s: %s", self.address, self.explain(template % values))

    def _client(self, kind: Any, settings: dict[str, Any]) -> Any:
        # Level 3 is errors. Warnings are mostly about the properties meant for the other kind of client.
        quiet = {"logger": self, "log_level": 3, "error_cb": lambda error: self.log(logging.ERROR, "%s", error.str())}
        try:
            return kind(self._settings | settings | quiet)
        except (self.library.KafkaException, TypeError, ValueError) as error:
            raise SettingsError(
                f"Kafka's client refuses its settings: {self.explain(error)}. Check --kafka-config, "
                "which takes librdkafka's properties."
            ) from None
