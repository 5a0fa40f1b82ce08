"""Events to a webhook, a URL whose path, query and password are secrets."""

import logging
from collections.abc import Sequence
from contextvars import ContextVar
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.auth import HTTPBasicAuth

from tu_transforms.alarms.events import Event
from tu_transforms.connectors.sink import CONTENT_TYPE, Sink, SinkError, body
from tu_transforms.errors import SettingsError

_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 4, 6
_FAILURES = {
    requests.exceptions.SSLError: "TLS failed; name a private authority's certificate in REQUESTS_CA_BUNDLE",
    requests.exceptions.ProxyError: "cannot connect through the proxy",
    requests.Timeout: "no answer in time",
    requests.ConnectionError: "cannot connect, or the connection broke",
}

_posting = ContextVar("posting", default=False)


def _is_not_ours(_: logging.LogRecord) -> bool:
    return not _posting.get()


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
                status = response.status_code
        except (OSError, ValueError) as error:
            known = (text for kind, text in _FAILURES.items() if isinstance(error, kind))
            raise SinkError(next(known, f"the request failed ({type(error).__name__})")) from None
        finally:
            _posting.reset(token)
        if status // 100 != 2:
            raise SinkError(
                f"HTTP status {status}" + (", and redirects are not followed" if status // 100 == 3 else "")
            )

    def close(self) -> None:
        self._session.close()
