"""Events to a webhook."""

from collections.abc import Sequence

from tu_transforms.alarms.events import Event
from tu_transforms.connectors import envelope
from tu_transforms.connectors.addresses import WebhookAddress
from tu_transforms.connectors.http.endpoint import Endpoint


class WebhookSink:
    """Posts one structured CloudEvent a request."""

    def __init__(self, address: WebhookAddress) -> None:
        self._endpoint = Endpoint(address.url)

    def send(self, events: Sequence[Event]) -> None:
        for event in events:
            self._endpoint.post(envelope.body(event), envelope.CONTENT_TYPE)

    def remind(self, firing: Sequence[Event]) -> None:
        pass

    def close(self) -> None:
        self._endpoint.close()
