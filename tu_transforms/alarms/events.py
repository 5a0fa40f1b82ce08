"""Alerts and flags as CloudEvents 1.0, in its JSON format."""

import hashlib
import json
from typing import Any

from tu_transforms.settings import CRITICAL
from tu_transforms.storage.versions import OUTPUT_VERSION

FIRING, RESOLVED, FLAGGED = "tu.alarm.firing", "tu.alarm.resolved", "tu.record.flagged"
SHIFTS = ("shift", "slow_drift", "class_mix")
"""The kinds of alarm that one moved column can raise together."""

Event = dict[str, Any]


def event(*, source: str, subject: str, type: str, place: object, time: str | None, data: dict[str, Any]) -> Event:
    """Return an event whose id is the same whenever the same thing happens at the same `place` in the stream."""
    return {
        "specversion": "1.0",
        "id": hashlib.sha256(json.dumps([source, subject, type, place]).encode()).hexdigest()[:32],
        "source": source,
        "type": type,
        "subject": subject,
        **({"time": time} if time else {}),
        "datacontenttype": "application/json",
        "data": {"format_version": OUTPUT_VERSION, **data},
    }


def subject(kind: str, segment: str | None, cause: str | None = None) -> str:
    """Return the name of an alarm, which pairs its firing with its resolution."""
    return "/".join(part for part in (kind, segment, cause) if part is not None)


def severity(data: dict[str, Any]) -> str:
    """Return the severity in an alert's data. One that states none is of unknown harm."""
    return str(data.get("severity") or CRITICAL)
