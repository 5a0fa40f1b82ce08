"""What the monitor asks of a sink."""

from collections.abc import Sequence
from typing import Protocol

from tu_transforms.alarms.events import Event
from tu_transforms.errors import TuDriftError


class SinkError(TuDriftError):
    """Events may not have arrived. The message holds no secret."""


class Sink(Protocol):
    """A receiver of events. One thread uses it."""

    def send(self, events: Sequence[Event]) -> None:
        """Return once all the events have arrived, in order, or raise SinkError within about ten seconds."""

    def remind(self, firing: Sequence[Event]) -> None:
        """Repeat the alerts that are still firing, if this is a receiver that forgets them. May raise SinkError."""

    def close(self) -> None:
        """Let go of the connection."""
