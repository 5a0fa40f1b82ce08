"""Addresses of sources and sinks."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tu_transforms.errors import SettingsError
from tu_transforms.settings import PathLike
from tu_transforms.storage import files

_NO_PATH = re.compile(r"(?!(s3|gs)://)([a-zA-Z][\w+.-]+:/|([a-zA-Z][\w.-]+|\d+(\.\d+){3})(?<!T\d\d):\d{2,5}(/|$))")
"""A scheme that is unknown or mistyped, or a host and a port without one."""

_WEBHOOK = re.compile(r"(?:(alertmanager|slack|teams|pagerduty|cloudevents)\+)?(https?://.+)")
_HOSTS = {
    "slack": r"hooks\.slack(-gov)?\.com",
    "teams": r".+\.(logic\.azure\.(com|us)|api\.powerplatform\.com|webhook\.office\.com)",
    "pagerduty": r"events(\.eu)?\.pagerduty\.com",
}
ALERTMANAGER_PATH = "/api/v2/alerts"


@dataclass(frozen=True)
class KafkaAddress:
    """`kafka://HOST:PORT/TOPIC`, with several brokers apart by commas. `config` is the path of a properties file."""

    brokers: str
    topic: str
    config: str | None = None
    stored_as: str | None = None

    def __str__(self) -> str:
        return f"kafka://{self.brokers}/{self.topic}"

    @property
    def key(self) -> str:
        """Names the topic in stored files. Offsets belong to a topic, whichever of its brokers is named."""
        return self.stored_as or f"kafka://{self.topic}"

    def is_same(self, other: object) -> bool:
        """Say whether another address names this topic on one of these brokers."""
        if not isinstance(other, KafkaAddress) or other.topic != self.topic:
            return False
        return not set(self.brokers.split(",")).isdisjoint(other.brokers.split(","))


@dataclass(frozen=True)
class PubSubAddress:
    """`pubsub://PROJECT/topics/NAME` or `pubsub://PROJECT/subscriptions/NAME`."""

    project: str
    collection: str
    name: str

    def __str__(self) -> str:
        return f"pubsub://{self.project}/{self.collection}/{self.name}"

    @property
    def path(self) -> str:
        """The name that Google's clients know it by."""
        return f"projects/{self.project}/{self.collection}/{self.name}"


@dataclass(frozen=True)
class WebhookAddress:
    """`http(s)://...`, or `SERVICE+http(s)://...`. Its text leaves out all that could be a secret."""

    url: str = field(repr=False)
    service: str = "cloudevents"
    """Whose format the receiver takes."""
    lifetime: float = 600
    """The seconds for which Alertmanager keeps an alarm that is not repeated."""

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/..."


Address = KafkaAddress | PubSubAddress | WebhookAddress | str
"""Text is an absolute path."""


def parse(text: str | os.PathLike[str], kafka_config: PathLike | None = None) -> Address:
    """Return what a source or sink stands for, or raise SettingsError."""
    text = os.fspath(text)
    if text.startswith("kafka:"):
        if not (found := re.fullmatch(r"kafka://([^/@\s]+)/([\w.-]+)", text)):
            raise SettingsError("Write a Kafka address as kafka://HOST:PORT/TOPIC, with secrets in `kafka_config`.")
        return KafkaAddress(found[1], found[2], files.absolute(kafka_config) if kafka_config else None)
    if text.startswith("pubsub:"):
        if not (found := re.fullmatch(r"pubsub://([^/\s]+)/(topics|subscriptions)/([^/\s]+)", text)):
            raise SettingsError("Write pubsub://PROJECT/topics/NAME or pubsub://PROJECT/subscriptions/NAME.")
        return PubSubAddress(*found.groups())
    if found := _WEBHOOK.fullmatch(text):
        return WebhookAddress(found[2], found[1] or _service_at(found[2]))
    if _NO_PATH.match(text):  # It is not quoted, as it may hold a secret.
        raise SettingsError(
            "An address begins with kafka://, pubsub://, s3://, gs:// or http(s)://, in lower case. Before http(s):// "
            "may stand slack+, teams+, pagerduty+, alertmanager+ or cloudevents+. Before a path that only looks like "
            "an address, write ./"
        )
    return files.absolute(text)


def _service_at(url: str) -> str:
    """Recognise a service by its own host or path."""
    with contextlib.suppress(ValueError):  # Opening the sink says what is wrong with the URL.
        parts = urlsplit(url)
        for service, hosts in _HOSTS.items():
            if re.fullmatch(hosts, (parts.hostname or "").rstrip(".")):
                return service
        if parts.path.rstrip("/").endswith(ALERTMANAGER_PATH):
            return "alertmanager"
    return "cloudevents"
