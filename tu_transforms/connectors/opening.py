"""From an address to its source, its sink, or its messages. A client library is imported only when it is needed."""

import importlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from tu_transforms.connectors.addresses import Address, KafkaAddress, PubSubAddress, WebhookAddress
from tu_transforms.connectors.chat import ChatSink, slack_message, teams_message
from tu_transforms.connectors.files.sink import FileSink, FolderSink
from tu_transforms.connectors.pagerduty import PagerDutySink
from tu_transforms.connectors.sink import Sink
from tu_transforms.connectors.webhook import AlertmanagerSink, WebhookSink
from tu_transforms.errors import SettingsError

if TYPE_CHECKING:
    from tu_transforms.connectors.source import Source


_EXTRAS: Any = {KafkaAddress: ("confluent_kafka", "kafka"), PubSubAddress: ("google.pubsub_v1", "gcp")}


def require_extra(address: Address) -> None:
    """Raise SettingsError, with the command to install it, if the library for an address is absent."""
    if type(address) not in _EXTRAS:
        return
    module, extra = _EXTRAS[type(address)]
    try:
        importlib.import_module(module)
    except ImportError:
        raise SettingsError(
            f"This address needs the `{extra}` extra. Where tu-drift is installed, run: pip install 'tu-drift[{extra}]'"
        ) from None


def open_source(
    address: Address, *, positions: dict[str, Any] | None, start: str, group: str, **for_files: Any
) -> "Source":
    """Open a live source at its stored `positions`, or at `start` if there are none."""
    require_extra(address)
    if isinstance(address, WebhookAddress):
        raise _unreadable(address)
    if isinstance(address, KafkaAddress):
        from tu_transforms.connectors.kafka.source import KafkaSource

        return KafkaSource(address, positions=positions, start=start, group=group)
    if isinstance(address, PubSubAddress):
        from tu_transforms.connectors.pubsub.source import PubSubSource

        return PubSubSource(address, positions=positions, start=start)
    from tu_transforms.connectors.files.source import FolderSource

    return FolderSource(address, positions=positions, start=start, **for_files)


def open_sink(address: Address) -> Sink:
    """Return the sink at an address, or raise SettingsError. The receiver need not be up."""
    require_extra(address)
    if isinstance(address, KafkaAddress):
        from tu_transforms.connectors.kafka.sink import KafkaSink

        return KafkaSink(address)
    if isinstance(address, PubSubAddress):
        from tu_transforms.connectors.pubsub.sink import PubSubSink

        return PubSubSink(address)
    if isinstance(address, WebhookAddress):
        return _open_webhook(address)
    return FileSink(address) if address.endswith(".jsonl") else FolderSink(address)


def _open_webhook(address: WebhookAddress) -> Sink:
    match address.service:
        case "alertmanager":
            return AlertmanagerSink(address)
        case "slack":
            return ChatSink(address.url, slack_message)
        case "teams":
            return ChatSink(address.url, teams_message)
        case "pagerduty":
            return PagerDutySink(address.url)
    return WebhookSink(address.url)


def open_messages(address: Address, follow: bool) -> Generator[bytes, None, None]:
    """Return what a sink at an address was sent, as raw messages."""
    require_extra(address)
    if isinstance(address, WebhookAddress):
        raise _unreadable(address)
    if isinstance(address, KafkaAddress):
        from tu_transforms.connectors.kafka import source as kafka

        return kafka.messages(address, follow)
    if isinstance(address, PubSubAddress):
        from tu_transforms.connectors.pubsub import subscription as pubsub

        return pubsub.messages(address, follow)
    from tu_transforms.connectors.files import alerts as lines

    return lines.messages(address, follow)


def _unreadable(address: WebhookAddress) -> SettingsError:
    return SettingsError(f"A webhook ({address}) cannot be read. Give files, or a Kafka or Pub/Sub address.")
