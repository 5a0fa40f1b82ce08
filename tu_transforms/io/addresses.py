"""Addresses of sources and sinks."""

import importlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from urllib.parse import urlsplit

from tu_transforms.errors import SettingsError
from tu_transforms.io import files

_SECRET = re.compile(r"password|passphrase|secret|token|pem|jaas|oauthbearer\.config", re.IGNORECASE)


@dataclass(frozen=True)
class KafkaAddress:
    """`kafka://HOST:PORT/TOPIC`, with several brokers apart by commas. `config` is the path of a properties file."""

    brokers: str
    topic: str
    config: str | None = None

    def __str__(self) -> str:
        return f"kafka://{self.brokers}/{self.topic}"

    @property
    def key(self) -> str:
        """Names the topic in stored files. Offsets belong to a topic, whichever of its brokers is named."""
        return f"kafka://{self.topic}"

    def settings(self) -> dict[str, str]:
        """Return the client's settings. They may hold secrets."""
        return (_properties(self.config) if self.config else {}) | {"bootstrap.servers": self.brokers}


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
    """`http(s)://...`, or `alertmanager+http(s)://...`. Its text leaves out all that could be a secret."""

    url: str = field(repr=False)
    alertmanager: bool = False

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/..."


Address = KafkaAddress | PubSubAddress | WebhookAddress | str
"""Text is an absolute path."""


def parse(text: str | os.PathLike[str], kafka_config: str | None = None) -> Address:
    """Return what a source or sink stands for, or raise SettingsError."""
    text = os.fspath(text)
    if text.startswith("kafka:"):
        if not (found := re.fullmatch(r"kafka://([^/@\s]+)/([\w.-]+)", text)):
            raise SettingsError("Write a Kafka address as kafka://HOST:PORT/TOPIC, with secrets in --kafka-config.")
        return KafkaAddress(found[1], found[2], files.absolute(kafka_config) if kafka_config else None)
    if text.startswith("pubsub:"):
        if not (found := re.fullmatch(r"pubsub://([^/\s]+)/(topics|subscriptions)/([^/\s]+)", text)):
            raise SettingsError("Write pubsub://PROJECT/topics/NAME or pubsub://PROJECT/subscriptions/NAME.")
        return PubSubAddress(*found.groups())
    if found := re.fullmatch(r"(alertmanager\+)?(https?://.+)", text):
        return WebhookAddress(found[2], bool(found[1]))
    return files.absolute(text)


def redacted(text: str, settings: Mapping[str, str]) -> str:
    """Return a message of Kafka's client without the secrets among its settings, or a value that it refuses."""
    secrets = [value for key, value in settings.items() if value and _SECRET.search(key)]
    for secret in sorted(secrets, key=len, reverse=True):  # One may be a part of another.
        text = text.replace(secret, "***")
    return re.sub(r'value ".*" for', "value for", text)


def extra(module: str, name: str) -> ModuleType:
    """Import a module that comes with one of our extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise SettingsError(
            f"This address needs the `{name}` extra. Where tu-drift is installed, run: pip install 'tu-drift[{name}]'"
        ) from None


def _properties(path: str) -> dict[str, str]:
    if not files.exists(path):
        raise SettingsError(f"There is no file {path}. Check --kafka-config.")
    settings = {}
    for number, line in enumerate(files.read(path).decode("utf-8-sig", errors="replace").splitlines(), 1):
        if (line := line.strip()) and not line.startswith(("#", "!")):
            key, equals, value = line.partition("=")
            if not equals:
                raise SettingsError(f"Line {number} of {path} is not of the form key=value.")
            settings[key.strip()] = value.strip()
    return settings
