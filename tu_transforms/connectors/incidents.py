"""Which alarms a sink knows to be firing, and which of them are one incident."""

import hashlib
import json

from tu_transforms.alarms.alerts import first_id, without_evidence
from tu_transforms.alarms.events import FIRING, SHIFTS, Event

Told = dict[str, Event]
"""By subject: the alerts that a sink has had no resolution of, each with its `incident`."""


def note(told: Told, alert: Event) -> None:
    """Record that a sink has taken an alert."""
    if alert["type"] == FIRING:
        told[alert["subject"]] = without_evidence(alert) | {"incident": incident(alert, told)}
    elif _earlier(alert, told):
        del told[alert["subject"]]


def incident(alert: Event, told: Told) -> str:
    """Name an alert's incident. An alarm stays in the one that it began in, even if it later blames another column."""
    related = (known for known in told.values() if _is_related(alert, known))
    return _name(_earlier(alert, told) or next(related, alert))


def others_firing(alert: Event, told: Told) -> list[Event]:
    """Return the alerts of the other alarms in an alert's incident."""
    own, name = _earlier(alert, told), incident(alert, told)
    return [other for other in told.values() if other is not own and _name(other) == name]


def _earlier(alert: Event, told: Told) -> Event | None:
    known = told.get(alert["subject"])
    return known if known and first_id(known) == first_id(alert) else None


def _name(alert: Event) -> str:
    return alert.get("incident") or hashlib.sha256(json.dumps([alert["source"], *_cause(alert)]).encode()).hexdigest()


def _is_related(alert: Event, known: Event) -> bool:
    """Where many columns move at once, a segment shifts with the whole stream and yet may blame another column."""
    new, old = alert["data"], known["data"]
    is_part = new["segment"] is not None and old["segment"] is None
    is_together = new["kind"] in SHIFTS and old["kind"] in SHIFTS and new.get("window", {}) == old.get("window")
    return alert["source"] == known["source"] and (_cause(alert) == _cause(known) or (is_part and is_together))


def _cause(alert: Event) -> list[str | None]:
    """Return what the alarms of one incident share, whichever segment they are about."""
    data = alert["data"]
    # `tu accuracy` keeps a record of its own, so it must not end an incident that holds the monitor's alarms.
    if data.get("column") and data["kind"] != "accuracy":
        return ["column", data["column"]]
    return ["shift"] if data["kind"] in SHIFTS else [data["kind"], data.get("cause")]
