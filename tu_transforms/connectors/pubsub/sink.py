"""Events to a Pub/Sub topic."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
from google.pubsub_v1 import PublisherClient

from tu_transforms.alarms.events import FLAGGED, Event
from tu_transforms.connectors.addresses import PubSubAddress
from tu_transforms.connectors.pubsub.subscription import FAILURES
from tu_transforms.connectors.sink import CONTENT_TYPE, Sink, SinkError, body, clipped
from tu_transforms.errors import SettingsError

_SECONDS = 8
_MESSAGES_A_REQUEST = 500
_BYTES_A_REQUEST = 1 << 20


class PubSubSink(Sink):
    """Publishes one request at a time. Alerts are ordered by their source, and flags not: a key takes only 1 MB/s."""

    def __init__(self, address: PubSubAddress) -> None:
        if address.collection != "topics":
            raise SettingsError("Events cannot be sent to a subscription. Write pubsub://PROJECT/topics/NAME.")
        self._topic = address.path
        self._client: Any = None

    def send(self, events: Sequence[Event]) -> None:
        try:
            for messages in _requests(events):
                self._client = self._client or self._connect()
                self._client.publish(request={"topic": self._topic, "messages": messages}, retry=None, timeout=_SECONDS)
        except FAILURES as error:
            self.close()  # A channel that has failed waits up to two minutes before it tries again.
            raise SinkError(str(error)) from None

    def close(self) -> None:
        if self._client is not None:
            self._client.transport.close()
            self._client = None

    def _connect(self) -> Any:
        # The plain client, since the batching one retries in threads of its own. It does not know of the emulator.
        if emulator := os.environ.get("PUBSUB_EMULATOR_HOST"):
            transport = PublisherClient.get_transport_class("grpc")
            return PublisherClient(transport=transport(channel=grpc.insecure_channel(emulator)))
        return PublisherClient()


def _requests(events: Sequence[Event]) -> Iterator[list[dict[str, Any]]]:
    """Split the events of one route, which share their ordering key, into requests within Pub/Sub's limits."""
    batch: list[dict[str, Any]] = []
    size = 0
    for message in map(_message, events):
        if len(batch) == _MESSAGES_A_REQUEST or size >= _BYTES_A_REQUEST:
            yield batch
            batch = []
            size = 0
        batch.append(message)
        size += len(message["data"])
    if batch:
        yield batch


def _message(event: Event) -> dict[str, Any]:
    attributes = {name: clipped(event[name]) for name in ("id", "type", "subject", "time") if event.get(name)}
    return {
        "data": body(event),
        "attributes": attributes | {"content-type": CONTENT_TYPE},
        "ordering_key": "" if event["type"] == FLAGGED else clipped(event["source"]),
    }
