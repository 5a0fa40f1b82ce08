"""Reading a Pub/Sub subscription, for the live source and for the reader of alerts.

It uses pulls that return at once. A pull that waits, and the client's streaming pull, are still sent messages after
their reader has gone, and those come late: on Google's emulator by 10 to 20 seconds.
"""

import contextlib
import math
import threading
import time
from collections.abc import Generator, Sequence
from typing import Any

from google.api_core.exceptions import GoogleAPIError, InvalidArgument, NotFound, ServerError, TooManyRequests
from google.auth.exceptions import GoogleAuthError
from google.cloud import pubsub_v1

from tu_transforms import retry
from tu_transforms.connectors.addresses import PubSubAddress
from tu_transforms.errors import InputError, SettingsError
from tu_transforms.retry import OutageLog

LEASE_SECONDS = 10
REQUEST_SIZE = 1000
FAILURES = (GoogleAPIError, GoogleAuthError)

_CALL = {"timeout": 5, "retry": None}
_QUIET_SECONDS, _ALERTS_A_PULL = 3.0, 50


class Subscription:
    """Keeps the leases of the messages that it hands out, until they are acknowledged. Its methods raise FAILURES."""

    def __init__(self, address: PubSubAddress) -> None:
        if address.collection != "subscriptions":
            raise SettingsError(f"{address} is a topic. Subscribe to it, and give pubsub://PROJECT/subscriptions/NAME.")
        self._address, self._outages = address, OutageLog()
        self._leased: dict[str, str] = {}  # From a message's id to that of its latest delivery.
        try:
            self._client = pubsub_v1.SubscriberClient()
        except GoogleAuthError:
            advice = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
            raise SettingsError(f"There are no Google credentials for {address}. {advice}") from None
        try:
            self._client.get_subscription(subscription=address.path, **_CALL)
        except FAILURES as error:  # A subscriber need not have the right to look, and an outage is waited out.
            if isinstance(error, NotFound):
                self._client.close()
                raise SettingsError(f"There is no subscription {address} (status 404). Check its name.") from None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_leases, name="pubsub-leases", daemon=True)
        self._thread.start()

    def pull(self, count: int, timeout: float) -> list[Any]:
        """Return up to `count` messages, or none if none comes in time."""
        request = {"subscription": self._address.path, "max_messages": count, "return_immediately": True}
        deadline = time.monotonic() + timeout
        while not (response := self._client.pull(request, **_CALL)) and time.monotonic() < deadline:
            time.sleep(min(timeout, 0.1))
        received = type(response).pb(response).received_messages
        self._lease([item.ack_id for item in received], LEASE_SECONDS)
        self._leased |= {item.message.message_id: item.ack_id for item in received}
        return [item.message for item in received]

    def acknowledge(self, message_ids: Sequence[str]) -> None:
        """Return once Pub/Sub has confirmed it."""
        for start in range(0, len(message_ids), REQUEST_SIZE):
            if some := {key: self._leased[key] for key in message_ids[start:][:REQUEST_SIZE] if key in self._leased}:
                # With exactly-once delivery, an id whose lease ran out is refused for good. Its message comes again.
                with contextlib.suppress(InvalidArgument):
                    self._client.acknowledge(subscription=self._address.path, ack_ids=list(some.values()), **_CALL)
            for key in some:
                del self._leased[key]

    def close(self) -> None:
        """Hand back the messages that were not acknowledged, so that the next reader need not wait for their leases."""
        if not self._closing.is_set():
            self._closing.set()
            self._thread.join()
            self._lease(list(self._leased.values()), 0)
            self._client.close()

    def _lease(self, ack_ids: list[str], seconds: int) -> None:
        request = {"subscription": self._address.path, "ack_deadline_seconds": seconds}
        try:
            for start in range(0, len(ack_ids), REQUEST_SIZE):
                self._client.modify_ack_deadline(request | {"ack_ids": ack_ids[start : start + REQUEST_SIZE]}, **_CALL)
        except FAILURES as error:
            self._outages.warn("lease", f"Cannot renew the leases on {self._address}: {error}. Repeats are dropped.")

    def _keep_leases(self) -> None:
        while not self._closing.wait(LEASE_SECONDS / 3):
            self._lease(list(self._leased.copy().values()), LEASE_SECONDS)


def messages(address: PubSubAddress, follow: bool) -> Generator[bytes, None, None]:
    """Yield messages, and acknowledge each when the next is asked for. A few quiet seconds count as the end."""
    patiently = retry.attempts((ServerError, TooManyRequests), math.inf if follow else 0, on_failure=OutageLog().failed)
    try:
        with contextlib.closing(Subscription(address)) as subscription:
            while (pulled := patiently(subscription.pull, _ALERTS_A_PULL, _QUIET_SECONDS)) or follow:
                for message in pulled:
                    yield message.data
                    patiently(subscription.acknowledge, [message.message_id])
    except FAILURES as error:
        raise InputError(f"Cannot read {address}: {error}") from None
