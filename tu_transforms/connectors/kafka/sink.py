"""Events to a Kafka topic."""

from collections.abc import Sequence
from typing import Any

from confluent_kafka import KafkaException

from tu_transforms.alarms.events import Event
from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.kafka.client import KafkaClient
from tu_transforms.connectors.sink import CONTENT_TYPE, Sink, SinkError, body, clipped
from tu_transforms.errors import SettingsError

_SECONDS = 8
_SETTINGS = {"enable.idempotence": True, "acks": "all", "delivery.report.only.error": False}


class KafkaSink(Sink):
    """Keys events by source and subject, so that the alerts of an alarm share a partition and stay in order."""

    def __init__(self, address: KafkaAddress) -> None:
        self._client = KafkaClient(address)
        self._producer = self._client.producer(_SETTINGS)

    def send(self, events: Sequence[Event]) -> None:
        try:
            self._deliver(events)
        except (KafkaException, BufferError, SettingsError, TimeoutError) as error:
            self.close()  # An idempotent producer can fail for good, so the next attempt has a new one.
            raise SinkError(self._client.explain(error)) from None

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
            self._producer.flush(0)
            self._producer = None

    def _deliver(self, events: Sequence[Event]) -> None:
        if self._producer is None:
            self._producer = self._client.producer(_SETTINGS)
        reports: list[Any] = []
        for event in events:
            self._producer.produce(
                self._client.address.topic,
                value=body(event),
                key=clipped(f"{event['source']}/{event['subject']}"),
                headers={"content-type": CONTENT_TYPE},
                on_delivery=lambda error, _: reports.append(error),
            )
        self._producer.flush(_SECONDS)
        if errors := [error for error in reports if error is not None]:
            raise KafkaException(errors[0])
        if len(reports) < len(events):
            raise TimeoutError(f"no acknowledgement in {_SECONDS} s; check the broker and that the topic exists")
