"""Alerts to Prometheus's Alertmanager."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from tu_transforms.alarms.alerts import labels
from tu_transforms.alarms.events import FIRING, RESOLVED, Event
from tu_transforms.connectors.addresses import WebhookAddress
from tu_transforms.connectors.http.webhook import WebhookSink

_PATH = "/api/v2/alerts"
_URL = re.compile(r"(https?://[^/?#]*)([^?#]*)(.*)", re.DOTALL)
# Alertmanager ignores an end that its own clock has not reached, when it holds a later one.
_CLOCK_SKEW = timedelta(minutes=5)


def is_alertmanager(address: WebhookAddress) -> bool:
    return address.alertmanager or _split(address.url)[1].rstrip("/").endswith(_PATH)


class AlertmanagerSink(WebhookSink):
    """Holds an alert active from its firing to its resolution, whatever their event times are.

    An alert that is no longer repeated expires, so a replica that has missed the resolution ends it too.
    """

    forgets = True

    def __init__(self, address: WebhookAddress) -> None:
        host, path, query = _split(address.url)
        super().__init__(host + (path.rstrip("/") or _PATH) + query)
        self._lifetime = timedelta(seconds=address.lifetime)

    def send(self, events: Sequence[Event]) -> None:
        for event in events:  # Within one request, Alertmanager promises no order.
            if event["type"] in (FIRING, RESOLVED):
                self._post_alerts([event])
            earlier = event["data"].get("replaces") if event["type"] == FIRING else None
            if earlier and labels(earlier) != labels(event["data"]):  # To Alertmanager, that is another alert.
                self._post_alerts([event | {"type": RESOLVED, "data": event["data"] | labels(earlier)}])

    def remind(self, firing: Sequence[Event]) -> None:
        """Repeat the alerts that are still firing. Alertmanager keeps them in memory only."""
        self._post_alerts(firing)

    def _post_alerts(self, events: Sequence[Event]) -> None:
        now = datetime.now(UTC)
        self._post(json.dumps([_alert(event, now, self._lifetime) for event in events]).encode(), "application/json")


def _split(url: str) -> tuple[str, ...]:
    found = _URL.fullmatch(url)
    return found.groups() if found else (url, "", "")


def _alert(event: Event, now: datetime, lifetime: timedelta) -> dict[str, Any]:
    data = event["data"]
    if event["type"] == FIRING:
        start, end = _no_later(event.get("time"), now), now + lifetime
    else:
        end = _no_later(event.get("time"), now - _CLOCK_SKEW)
        start = _no_later(data.get("since"), end)
    names = {"monitor": event["source"], "subject": event["subject"], "kind": data["kind"], "segment": data["segment"]}
    notes = {
        "summary": data["message"],
        "id": event["id"],
        "time": event.get("time"),
        "reference_id": data.get("reference_id"),
        "reason": data.get("reason"),
    }
    return {
        "labels": {"alertname": "TuDriftAlarm"} | {name: text for name, text in (names | labels(data)).items() if text},
        "annotations": {name: text for name, text in notes.items() if text},
        "startsAt": start.isoformat(),
        "endsAt": end.isoformat(),
    }


def _no_later(time: str | None, limit: datetime) -> datetime:
    return min(datetime.fromisoformat(time), limit) if time else limit
