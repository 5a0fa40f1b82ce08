"""Reading alerts from wherever a monitor sent them."""

import contextlib
import hashlib
import json
import os
from collections import OrderedDict
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from tu_transforms.alarms.events import FIRING, RESOLVED, Event
from tu_transforms.connectors import addresses
from tu_transforms.connectors.opening import open_messages

_IDS_REMEMBERED = 100_000


@dataclass(frozen=True, kw_only=True)
class Alert:
    """The news that an alarm has started or ended."""

    id: str
    """The same in every repeat of this alert."""
    source: str
    """The monitor's name."""
    subject: str
    """The alarm's name, which pairs a firing with its resolution."""
    firing: bool
    """False once the alarm is resolved."""
    kind: str
    segment: str | None
    """None for the whole stream."""
    time: datetime | None
    """The end of the window. Count windows have none."""
    message: str
    data: dict[str, Any] = field(repr=False, hash=False)
    """The evidence."""
    event: Event = field(repr=False, hash=False)
    """The whole CloudEvent."""


def read_alerts(
    source: str | os.PathLike[str], *, follow: bool = False, kafka_config: str | os.PathLike[str] | None = None
) -> Iterator[Alert]:
    """Yield the alerts in a stream, without other messages and without repeats of the last 100,000.

    Args:
        source: A monitor's output folder, the folder that holds nightly ones, a folder or file of JSON Lines,
            `kafka://HOST:PORT/TOPIC` or `pubsub://PROJECT/subscriptions/NAME`. A Pub/Sub message is acknowledged
            when the next is asked for.
        follow: Wait for more, rather than stop at the current end.
        kafka_config: A file of librdkafka properties.
    """
    return _distinct(open_messages(addresses.parse(source, kafka_config), follow))


def _distinct(messages: Generator[bytes, None, None]) -> Iterator[Alert]:
    seen: OrderedDict[bytes, None] = OrderedDict()
    with contextlib.closing(messages):
        for alert in filter(None, map(_parse, messages)):
            key = hashlib.sha256(json.dumps([alert.source, alert.id]).encode()).digest()
            if key not in seen:
                seen[key] = None
                if len(seen) > _IDS_REMEMBERED:
                    seen.popitem(last=False)
                yield alert


def _parse(message: bytes) -> Alert | None:
    try:
        event = json.loads(message)
        data = event["data"]
        texts = {name: event[name] for name in ("id", "source", "subject")}
        texts |= {name: data[name] for name in ("kind", "message")}
        segment = data.get("segment")
        well_typed = all(isinstance(text, str) for text in texts.values()) and isinstance(segment, str | None)
        if event["type"] not in (FIRING, RESOLVED) or not well_typed:
            return None
        time = datetime.fromisoformat(event["time"]) if event.get("time") else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return Alert(**texts, firing=event["type"] == FIRING, segment=segment, time=time, data=data, event=event)
