"""The messages of a Pub/Sub subscription."""

import contextlib
import logging
import time
from collections.abc import Generator, Iterator
from typing import Any

from tu_transforms.errors import InputError, SettingsError
from tu_transforms.io.addresses import PubSubAddress, extra

_LOG = logging.getLogger(__name__)
_SECONDS_OF_QUIET, _SECONDS_A_CALL, _SECONDS_TO_RETRY = 3.0, 30.0, 5.0


def messages(address: PubSubAddress, follow: bool) -> Generator[bytes, None, None]:
    """Yield messages, and acknowledge each when the next is asked for. A few quiet seconds count as the end."""
    if address.collection != "subscriptions":
        raise SettingsError(f"A topic cannot be read. Write pubsub://{address.project}/subscriptions/NAME.")
    library = extra("google.cloud.pubsub_v1", "gcp")
    from google.api_core.exceptions import GoogleAPIError, ServerError, TooManyRequests
    from google.auth.exceptions import GoogleAuthError

    try:
        with library.SubscriberClient() as client:
            while True:
                try:
                    received = _pull(client, address.path, _SECONDS_A_CALL if follow else _SECONDS_OF_QUIET)
                    if not received and not follow:
                        return
                    yield from _hand_over(client, address.path, received)
                except (ServerError, TooManyRequests) as error:
                    if not follow:
                        raise
                    _LOG.warning("%s: %s; still trying", address, error)
                    time.sleep(_SECONDS_TO_RETRY)
    except (GoogleAPIError, GoogleAuthError) as error:
        raise InputError(f"Cannot read {address}: {error}") from None


def _pull(client: Any, path: str, seconds: float) -> list[Any]:
    from google.api_core.exceptions import DeadlineExceeded

    try:
        return list(client.pull(subscription=path, max_messages=50, retry=None, timeout=seconds).received_messages)
    except DeadlineExceeded:
        return []


def _hand_over(client: Any, path: str, received: list[Any]) -> Iterator[bytes]:
    from google.api_core.exceptions import GoogleAPIError

    call = {"subscription": path, "retry": None, "timeout": _SECONDS_TO_RETRY}
    try:
        while received:
            yield received[0].message.data
            client.acknowledge(ack_ids=[received.pop(0).ack_id], **call)
    finally:
        if received:  # The next reader need not wait for their leases to run out.
            with contextlib.suppress(GoogleAPIError):
                client.modify_ack_deadline(ack_ids=[item.ack_id for item in received], ack_deadline_seconds=0, **call)
