"""The one loop that delivers events to a sink, at least once."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tu_transforms import retry
from tu_transforms.alarms.events import Event
from tu_transforms.connectors.addresses import Address, WebhookAddress
from tu_transforms.connectors.opening import open_sink
from tu_transforms.connectors.sink import SinkError
from tu_transforms.errors import SettingsError

_REMIND_SECONDS = 60
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    """Sends the stream `alerts`, or the flagged rows of `scores`, to an address."""

    stream: str
    address: Address

    def __post_init__(self) -> None:
        if self.stream == "scores" and isinstance(self.address, WebhookAddress):
            raise SettingsError("A webhook takes alerts only. Send `flags` to Kafka, Pub/Sub or files.")

    @property
    def key(self) -> str:
        """Names the route in stored files, without its secrets."""
        whole = self.address.url if isinstance(self.address, WebhookAddress) else str(self.address)
        return f"{self.stream}-{hashlib.sha256(whole.encode()).hexdigest()[:16]}"


class Delivery:
    """Sends to one sink, and reminds it once a minute of the alarms that are firing. One thread uses it."""

    def __init__(
        self, address: Address, patience: float = retry.PATIENCE_SECONDS, cancel: threading.Event | None = None
    ) -> None:
        self.address, self.up = address, True
        self._sink, self._reminded_at = open_sink(address), time.monotonic()
        # Reading the events may fail too, in any way that a file system can.
        self._attempts = retry.attempts(Exception, patience, cancel=cancel, on_failure=self._failed)

    def run(self, batches: Callable[[], Iterable[list[Event]]], firing: Callable[[], list[Event]]) -> None:
        """Send all that `batches` gives, asking it again after a failure. Raise SinkError when patience runs out."""
        try:
            self._attempts(self._attempt, batches, firing)
        except Exception as error:
            raise SinkError(f"Cannot deliver to {self.address}: {error}") from None
        self.up = True

    def close(self) -> None:
        self._sink.close()

    def _attempt(self, batches: Callable[[], Iterable[list[Event]]], firing: Callable[[], list[Event]]) -> None:
        for events in batches():
            self._sink.send(events)
        if time.monotonic() - self._reminded_at >= _REMIND_SECONDS:
            self._sink.remind(firing())
            self._reminded_at = time.monotonic()

    def _failed(self, error: BaseException | None) -> None:
        if self.up:
            _LOG.warning("Cannot deliver to %s, and will keep trying: %s", self.address, error)
        self.up = False
