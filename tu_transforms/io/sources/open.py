"""From an address to an open source."""

from typing import Any

from tu_transforms.errors import SettingsError
from tu_transforms.io import addresses
from tu_transforms.io.sources.base import Source
from tu_transforms.io.sources.folder import FolderSource
from tu_transforms.io.sources.start import parse_start


def open_source(
    address: addresses.Address, *, positions: dict[str, Any] | None, start: str = "earliest", group: str
) -> Source:
    """Open a source at its stored `positions`, or at `start` if there are none."""
    parse_start(start)
    if isinstance(address, addresses.WebhookAddress):
        raise SettingsError(
            f"A webhook ({address}) cannot be read. Give a folder, kafka://HOST:PORT/TOPIC "
            "or pubsub://PROJECT/subscriptions/NAME."
        )
    if isinstance(address, addresses.KafkaAddress):
        addresses.extra("confluent_kafka", "kafka")
        from tu_transforms.io.sources.kafka import KafkaSource

        return KafkaSource(address, positions=positions, start=start, group=group)
    if isinstance(address, addresses.PubSubAddress):
        if address.collection != "subscriptions":
            raise SettingsError(
                f"{address} is a topic. Subscribe to it, and give pubsub://{address.project}/subscriptions/NAME."
            )
        addresses.extra("google.cloud.pubsub_v1", "gcp")
        from tu_transforms.io.sources.pubsub import PubSubSource

        return PubSubSource(address, positions=positions, start=start)
    return FolderSource(address, positions=positions, start=start)
