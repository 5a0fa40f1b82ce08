"""The one client of Kafka. It logs sparingly, and its errors and logs show no secret."""

import logging
import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.errors import SettingsError
from tu_transforms.retry import OutageLog
from tu_transforms.storage import files

_SECRET = re.compile(r"password|passphrase|secret|token|pem|jaas|oauthbearer\.config", re.IGNORECASE)
_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL, KafkaError.TOPIC_AUTHORIZATION_FAILED)


class KafkaClient:
    """Makes the consumers and producers of one address, and takes in their errors."""

    def __init__(self, address: KafkaAddress) -> None:
        self.address, self.outages = address, OutageLog()
        self.refusal: str | None = None
        """What a broker said when it last refused a login or a topic."""
        self._given = (_properties(address.config) if address.config else {}) | {"bootstrap.servers": address.brokers}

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


def redacted(text: str, settings: Mapping[str, str]) -> str:
    """Return a message of Kafka's client without the secrets among its settings, or a value that it refuses."""
    secrets = [value for key, value in settings.items() if value and _SECRET.search(key)]
    for secret in sorted(secrets, key=len, reverse=True):  # One may be a part of another.
        text = text.replace(secret, "***")
    return re.sub(r'value ".*" for', "value for", text)


def _properties(path: str) -> dict[str, str]:
    if not files.exists(path):
        raise SettingsError(f"There is no file {path}. Check `kafka_config`.")
    settings = {}
    for number, line in enumerate(files.read(path).decode("utf-8-sig", errors="replace").splitlines(), 1):
        if (line := line.strip()) and not line.startswith(("#", "!")):
            key, equals, value = (part.strip() for part in line.partition("="))
            if not equals:
                raise SettingsError(f"Line {number} of {path} is not of the form key=value.")
            settings[key] = value.replace("\\n", "\n") if key.endswith(".pem") else value
    for kind in ("ca", "certificate", "key"):  # A file beside the properties reaches every worker that they reach.
        name = settings.get(f"ssl.{kind}.location")
        beside = name and files.located(name, posixpath.dirname(path))
        if name and beside and not os.path.exists(name) and files.exists(beside):
            del settings[f"ssl.{kind}.location"]
            settings[f"ssl.{kind}.pem"] = files.read(beside).decode(errors="replace")
    return settings
