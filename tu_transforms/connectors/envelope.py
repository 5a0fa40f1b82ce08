"""An event as a message, in the structured mode of CloudEvents."""

from tu_transforms.alarms.events import Event
from tu_transforms.storage.versions import json_lines

CONTENT_TYPE = "application/cloudevents+json; charset=utf-8"


def body(event: Event) -> bytes:
    """Return the whole event as JSON."""
    return json_lines([event]).rstrip()


def clipped(text: str, size: int = 1024) -> str:
    """Return valid Unicode of at most `size` bytes, for a key or an attribute. The body keeps the whole text."""
    return text.encode(errors="replace")[:size].decode(errors="ignore")
