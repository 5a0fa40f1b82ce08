"""The one loop that delivers events to a sink, at least once."""

import hashlib
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tu_transforms import retry
from tu_transforms.alarms.events import Event, severity
from tu_transforms.connectors.addresses import Address, WebhookAddress
from tu_transforms.connectors.http.alertmanager import AlertmanagerSink
from tu_transforms.connectors.opening import open_sink
from tu_transforms.connectors.sink import Refused, SinkError
from tu_transforms.errors import SettingsError
from tu_transforms.settings import CRITICAL, WARNING

_REMIND_SECONDS = 60
_REFUSED_SECONDS = 5  # An event that is refused for this long is given up, so that it holds up no later one.
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    """Sends the stream `alerts`, or the flagged rows of `scores`, to an address."""

    stream: str
    address: Address
    min_severity: str = WARNING

    def __post_init__(self) -> None:
        if self.stream == "scores" and isinstance(self.address, WebhookAddress):
            raise SettingsError("A webhook takes alerts only. Send `flags` to Kafka, Pub/Sub or files.")

    def takes(self, event: Event) -> bool:
        return self.min_severity == WARNING or severity(event["data"]) == CRITICAL

    @property
    def key(self) -> str:
        """Names the route in stored files, without its secrets."""
        whole = self.address.url if isinstance(self.address, WebhookAddress) else str(self.address)
        return f"{self.stream}-{hashlib.sha256(whole.encode()).hexdigest()[:16]}"


class Delivery:
    """Sends to one sink, and raises SinkError when `patience` runs out. One thread uses it."""

    def __init__(
        self, address: Address, patience: float = retry.PATIENCE_SECONDS, cancel: threading.Event | None = None
    ) -> None:
        self.address, self.up = address, True
        self._sink, self._reminded_at, self._has_refused = open_sink(address), -math.inf, False
        # Reading the events may fail too, in any way that a file system can.
        self._attempts = retry.attempts(Exception, patience, cancel=cancel, on_failure=self._failed)
        self._cancel = cancel

    @property
    def is_reminder_due(self) -> bool:
        return time.monotonic() - self._reminded_at >= _REMIND_SECONDS

    def send(self, events: list[Event]) -> bool:
        """Send events, and say whether the sink took them all. One that it keeps refusing is logged and left out."""
        groups = [[event] for event in events] if isinstance(self.address, WebhookAddress) else [events] * bool(events)
        return all([self.patiently(self._offer, self._sink.send, group) for group in groups])  # noqa: C419

    def remind(self, firing: list[Event]) -> None:
        """Repeat the alarms that are firing, if the sink is one that forgets them."""
        if firing and isinstance(self._sink, AlertmanagerSink):
            self.patiently(self._offer, self._sink.remind, firing)
        self._reminded_at = time.monotonic()

    def patiently(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Repeat some work until it succeeds. Meanwhile the sink counts as down."""
        try:
            result = self._attempts.copy()(work, *arguments)
        except Exception as error:
            raise SinkError(f"Cannot deliver to {self.address}: {error}") from None
        self.up = not self._has_refused
        return result

    def close(self) -> None:
        self._sink.close()

    def _offer(self, send: Callable[[list[Event]], None], events: list[Event]) -> bool:
        if self._cancel and self._cancel.is_set():
            raise SinkError("the monitor is stopping")
        try:
            retry.attempts(Refused, 0 if self._has_refused else _REFUSED_SECONDS)(send, events)
        except Refused as error:
            _LOG.error("%s refuses the alert %s (%s). It stays in the output.", self.address, events[0]["id"], error)
            self._has_refused = True
        else:
            self._has_refused = False
        return not self._has_refused

    def _failed(self, error: BaseException | None) -> None:
        if self.up:
            _LOG.warning("Cannot deliver to %s, and will keep trying: %s", self.address, error)
        self.up = False
