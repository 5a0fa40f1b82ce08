"""Events to a webhook or to Prometheus's Alertmanager. The path, query and password of their URLs are secrets."""

import contextlib
import json
import logging
import os
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.auth import HTTPBasicAuth
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from tu_transforms.alarms.alerts import labels
from tu_transforms.alarms.events import FIRING, RESOLVED, Event
from tu_transforms.connectors.addresses import ALERTMANAGER_PATH, WebhookAddress
from tu_transforms.connectors.sink import CONTENT_TYPE, Refused, Sink, SinkError, body
from tu_transforms.errors import SettingsError

_SECONDS_TO_CONNECT = 4
_SECONDS_TO_ANSWER = 6
_REFUSALS = (400, 409, 413, 415, 422)
_GONE = 410
_LONGEST_WAIT = 3600
_FAILURES = {
    requests.exceptions.SSLError: "TLS failed; name a private authority's certificate in REQUESTS_CA_BUNDLE",
    requests.exceptions.ProxyError: "cannot connect through the proxy",
    requests.Timeout: "no answer in time",
    requests.ConnectionError: "cannot connect, or the connection broke",
}

_posting = ContextVar("posting", default=False)

# Alertmanager ignores an end that its own clock has not reached, when it holds a later one.
_CLOCK_SKEW = timedelta(minutes=5)


def _is_not_ours(_: logging.LogRecord) -> bool:
    return not _posting.get()


def bearer_token(fragment: str) -> str | None:
    """Return the secret in the environment variable that a URL names after #bearer=, if it names one."""
    if not fragment.startswith("bearer="):
        return None
    token = os.environ.get(fragment.removeprefix("bearer="), "").strip()
    if not re.fullmatch(r"[!-~]+", token):  # What follows the equals sign may be the token, so it is not shown.
        raise SettingsError("After #bearer=, name an environment variable that holds the token, without spaces.")
    return token


def _bearer(token: str) -> Callable[[Any], Any]:
    def authorise(request: Any) -> Any:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    return authorise


def _failure(status: int, retry_after: str) -> SinkError:
    remark = ", and redirects are not followed" if status // 100 == 3 else ""
    remark += ", so it is tried only once an hour" if status == _GONE else ""
    error = (Refused if status in _REFUSALS else SinkError)(f"HTTP status {status}{remark}")
    with contextlib.suppress(ValueError, OverflowError, InvalidHeader):
        asked = _LONGEST_WAIT if status == _GONE else Retry().parse_retry_after(retry_after)
        error.retry_after = min(asked, _LONGEST_WAIT)
    return error


class WebhookSink(Sink):
    """Posts one event a request. Its errors never quote those of `requests`, which hold the URL."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            requests.Request("POST", self._url).prepare()
        except ValueError:
            raise SettingsError(
                "Write a webhook as http(s)://[USER:PASSWORD@]HOST[:PORT]/PATH, with the password percent-encoded."
            ) from None
        self._session = requests.Session()
        if parts.username or parts.password:
            user = unquote_to_bytes(parts.username or "")
            password = unquote_to_bytes(parts.password or "")
            self._session.auth = HTTPBasicAuth(user, password)
        if token := bearer_token(parts.fragment):
            self._session.auth = _bearer(token)
        for name in ("urllib3.connectionpool", "urllib3.connection"):  # They log URLs.
            logging.getLogger(name).addFilter(_is_not_ours)

    def send(self, events: Sequence[Event]) -> None:
        for event in events:
            self._post(body(event), CONTENT_TYPE)

    def _post_json(self, content: object) -> None:
        self._post(json.dumps(content).encode(), "application/json")

    def _post(self, content: bytes, content_type: str) -> None:
        """Return once the receiver has answered with a 2xx status, or raise SinkError."""
        token = _posting.set(True)
        try:
            with self._session.post(
                self._url,
                data=content,
                headers={"Content-Type": content_type},
                timeout=(_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER),
                allow_redirects=False,
                stream=True,
            ) as response:
                status = response.status_code
                retry_after = response.headers.get("Retry-After", "0")
        except (OSError, ValueError) as error:
            known = (text for kind, text in _FAILURES.items() if isinstance(error, kind))
            raise SinkError(next(known, f"the request failed ({type(error).__name__})")) from None
        finally:
            _posting.reset(token)
        if status // 100 != 2:
            raise _failure(status, retry_after)

    def close(self) -> None:
        self._session.close()


class AlertmanagerSink(WebhookSink):
    """Holds an alert active from its firing to its resolution, whatever their event times are.

    An alert that is no longer repeated expires, so a replica that has missed the resolution ends it too.
    """

    forgets = True

    def __init__(self, address: WebhookAddress) -> None:
        super().__init__(address.url)
        parts = urlsplit(self._url)
        self._url = parts._replace(path=parts.path.rstrip("/") or ALERTMANAGER_PATH).geturl()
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
        self._post_json([_alert(event, now, self._lifetime) for event in events])


def _alert(event: Event, now: datetime, lifetime: timedelta) -> dict[str, Any]:
    data = event["data"]
    if event["type"] == FIRING:
        start = _no_later(event.get("time"), now)
        end = now + lifetime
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
