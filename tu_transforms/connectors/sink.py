"""What the monitor asks of a sink."""

import abc
from collections.abc import Sequence

from tu_transforms.alarms.events import Event
from tu_transforms.errors import TuDriftError
from tu_transforms.storage.versions import json_lines

CONTENT_TYPE = "application/cloudevents+json; charset=utf-8"


class SinkError(TuDriftError):
    """Events may not have arrived. The message holds no secret."""

    retry_after: float = 0
    """The seconds for which the receiver has asked to be left alone."""


class Refused(SinkError):
    """The receiver is up, and objects to the event itself."""


class Sink(abc.ABC):
    """A receiver of events. One thread uses it."""

    forgets = False
    """Whether the alarms that are firing have to be repeated to it."""

    @abc.abstractmethod
    def send(self, events: Sequence[Event]) -> None:
        """Return once all the events have arrived, in order, or raise SinkError within about ten seconds."""

    def remind(self, firing: Sequence[Event]) -> None:
        """Repeat the alerts of the alarms that are firing, to a sink that forgets them."""
        self.send(firing)

    def close(self) -> None:  # noqa: B027
        """Let go of the connection, if there is one."""


def body(event: Event) -> bytes:
    """Return an event as a message, in the structured mode of CloudEvents."""
    return json_lines([event]).rstrip()


def clipped(text: str, size: int = 1024) -> str:
    """Return valid Unicode of at most `size` bytes, for a key or an attribute. The body keeps the whole text."""
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def shortened(text: str, size: int) -> str:
    """Return valid Unicode of at most `size` bytes for people to read, with an ellipsis if it was cut."""
    whole = text.encode(errors="replace")
    return whole.decode() if len(whole) <= size else f"{clipped(text, size - len('…'.encode()))}…"
