"""From an address to its sink."""

from tu_transforms.io.addresses import Address, KafkaAddress, PubSubAddress, WebhookAddress
from tu_transforms.io.sinks.alertmanager import AlertmanagerSink, is_alertmanager
from tu_transforms.io.sinks.base import Sink
from tu_transforms.io.sinks.jsonl import FileSink, FolderSink
from tu_transforms.io.sinks.kafka import KafkaSink
from tu_transforms.io.sinks.pubsub import PubSubSink
from tu_transforms.io.sinks.webhook import WebhookSink


def open_sink(address: Address) -> Sink:
    """Return the sink at an address, or raise SettingsError. The receiver need not be up."""
    if isinstance(address, KafkaAddress):
        return KafkaSink(address)
    if isinstance(address, PubSubAddress):
        return PubSubSink(address)
    if isinstance(address, WebhookAddress):
        return AlertmanagerSink(address) if is_alertmanager(address) else WebhookSink(address)
    return FileSink(address) if address.endswith(".jsonl") else FolderSink(address)
