"""Alerts to PagerDuty's Events API v2. The routing key is a secret."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from tu_transforms.alarms.events import FIRING, RESOLVED, Event, severity
from tu_transforms.connectors import incidents
from tu_transforms.connectors.sink import clipped, shortened
from tu_transforms.connectors.webhook import WebhookSink, bearer_token
from tu_transforms.errors import SettingsError
from tu_transforms.settings import CRITICAL, PRODUCT

_PATH = "/v2/enqueue"
_INTEGRATION = re.compile(r"/integration/([^/]+)/enqueue/?")
_SUMMARY_SIZE = 1024
_NAME_SIZE = 255
_DETAIL_SIZE = 8000
_DETAILS = ("message", "segment", "reference_id")


class PagerDutySink(WebhookSink):
    """Opens one page for an incident, and resolves it with the last of its alarms."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._routing_key = _routing_key(urlsplit(url))
        self._session.auth = None  # The key goes in the body.
        parts = urlsplit(self._url)
        path = _INTEGRATION.sub("", parts.path).rstrip("/") or _PATH
        self._url = parts._replace(path=path, query="", fragment="").geturl()
        self._told: incidents.Told = {}

    def send(self, events: Sequence[Event]) -> None:
        """Page for a caller that keeps no record, so that only the alarms sent through this object hold a page open."""
        for event in events:
            if event["type"] in (FIRING, RESOLVED):
                self.page(event, self._told)
                incidents.note(self._told, event)

    def page(self, alert: Event, told: incidents.Told) -> None:
        """Send an alert, given the alarms that PagerDuty has been told of."""
        request = {"routing_key": self._routing_key, "dedup_key": incidents.incident(alert, told)}
        others = incidents.others_firing(alert, told)
        if alert["type"] == FIRING:
            self._post_json(
                request | {"event_action": "trigger", "client": PRODUCT, "payload": _payload(alert, others)}
            )
        elif not others:
            self._post_json(request | {"event_action": "resolve"})


def _routing_key(parts: SplitResult) -> str:
    in_path = _INTEGRATION.search(parts.path)
    places = [
        bearer_token(parts.fragment),
        *parse_qs(parts.query).get("routing_key", []),
        in_path and in_path[1],
        unquote(parts.password or parts.username or ""),
    ]
    if key := next(filter(None, places), None):
        return key
    raise SettingsError(
        "PagerDuty needs the routing key of an Events API v2 integration. End the address with #bearer=NAME, "
        "where NAME is an environment variable that holds the key, or with ?routing_key=KEY."
    )


def _payload(alert: Event, others: list[Event]) -> dict[str, Any]:
    data = alert["data"]
    is_critical = any(severity(other["data"]) == CRITICAL for other in [alert, *others])
    names = {"source": alert["source"], "class": data["kind"], "component": data.get("column")}
    details = {"id": alert["id"], "subject": alert["subject"]} | {name: data.get(name) for name in _DETAILS}
    return {
        "summary": shortened(" ".join(data["message"].split()), _SUMMARY_SIZE),
        "severity": "critical" if is_critical else "warning",
        **{name: clipped(text, _NAME_SIZE) for name, text in names.items() if text},
        **({"timestamp": alert["time"]} if "time" in alert else {}),
        "custom_details": {name: shortened(text, _DETAIL_SIZE) for name, text in details.items() if text},
    }
