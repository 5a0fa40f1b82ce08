"""Events to a webhook, a URL whose path, query and password are secrets."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.auth import HTTPBasicAuth
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from tu_transforms.alarms.events import Event
from tu_transforms.connectors.sink import CONTENT_TYPE, Refused, Sink, SinkError, body
from tu_transforms.errors import SettingsError

_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 4, 6
_REFUSALS, _GONE = (400, 409, 413, 415, 422), 410
_LONGEST_WAIT = 3600
_FAILURES = {
    requests.exceptions.SSLError: "TLS failed; name a private authority's certificate in REQUESTS_CA_BUNDLE",
    requests.exceptions.ProxyError: "cannot connect through the proxy",
    requests.Timeout: "no answer in time",
    requests.ConnectionError: "cannot connect, or the connection broke",
}

_posting = ContextVar("posting", default=False)


def _is_not_ours(_: logging.LogRecord) -> bool:
    return not _posting.get()


def _bearer(variable: str) -> Callable[[Any], Any]:
    token = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]+", token):  # What follows the equals sign may be the token, so it is not shown.
        raise SettingsError("After #bearer=, name an environment variable that holds the token, without spaces.")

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
            user, password = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
            self._session.auth = HTTPBasicAuth(user, password)
        if parts.fragment.startswith("bearer="):
            self._session.auth = _bearer(parts.fragment.removeprefix("bearer="))
        for name in ("urllib3.connectionpool", "urllib3.connection"):  # They log URLs.
            logging.getLogger(name).addFilter(_is_not_ours)

    def send(self, events: Sequence[Event]) -> None:
        for event in events:
            self._post(body(event), CONTENT_TYPE)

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
                status, retry_after = response.status_code, response.headers.get("Retry-After", "0")
        except (OSError, ValueError) as error:
            known = (text for kind, text in _FAILURES.items() if isinstance(error, kind))
            raise SinkError(next(known, f"the request failed ({type(error).__name__})")) from None
        finally:
            _posting.reset(token)
        if status // 100 != 2:
            raise _failure(status, retry_after)

    def close(self) -> None:
        self._session.close()
