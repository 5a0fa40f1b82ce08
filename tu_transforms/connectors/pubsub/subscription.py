"""Reading a Pub/Sub subscription. The client's streaming pull keeps the leases and bounds what is held."""

import concurrent.futures
import contextlib
import math
import queue
import threading
from collections.abc import Generator, Sequence
from typing import Any

from google.api_core.exceptions import ClientError, GoogleAPIError, NotFound, ServerError, TooManyRequests
from google.auth.exceptions import GoogleAuthError
from google.cloud import pubsub_v1

from tu_transforms import retry
from tu_transforms.connectors.addresses import PubSubAddress
from tu_transforms.errors import InputError, SettingsError
from tu_transforms.retry import OutageLog

LEASE_SECONDS = 10
FAILURES = (GoogleAPIError, GoogleAuthError)

_MOST_BYTES = 128 << 20
_REQUEST_SIZE = 1000
_CALL = {"timeout": 5, "retry": None}
_QUIET_SECONDS, _MOST_HELD = 3.0, 50


class Subscription:
    """Hands out messages, and holds up to `most` of them until they are acknowledged. Its methods raise FAILURES."""

    def __init__(self, address: PubSubAddress, most: int) -> None:
        if address.collection != "subscriptions":
            raise SettingsError(f"{address} is a topic. Subscribe to it, and give pubsub://PROJECT/subscriptions/NAME.")
        self._path, self._most = address.path, most
        self._arrived: queue.Queue[Any] = queue.Queue(_REQUEST_SIZE)
        self._held: dict[str, Any] = {}
        self._stream: Any = None
        self._closing = threading.Event()
        try:
            self._client = pubsub_v1.SubscriberClient()
        except GoogleAuthError:
            raise SettingsError(
                f"There are no Google credentials for {address}. Run `gcloud auth application-default login`, "
                "or set GOOGLE_APPLICATION_CREDENTIALS."
            ) from None
        try:
            self.check()
        except NotFound as error:
            self._client.close()
            raise SettingsError(f"There is no subscription {address} ({error.code:d}). Check its name.") from None
        except FAILURES:
            pass  # An outage is waited out.

    def check(self) -> None:
        """Raise unless Pub/Sub answers, since a streaming pull waits out an outage without a word."""
        try:
            self._client.get_subscription(subscription=self._path, **_CALL)
        except ClientError as error:  # A subscriber need not have the right to look, and a refusal is an answer too.
            if isinstance(error, NotFound):
                raise

    def take(self, timeout: float) -> Any:
        """Return the next message, or None if none comes in time."""
        self._stream = self._stream or self._subscribe()
        try:
            return self._arrived.get(timeout=max(timeout, 0))
        except queue.Empty:
            if self._stream.done():
                ended, self._stream = self._stream, None
                ended.result()
            return None

    def acknowledge(self, messages: Sequence[Any]) -> None:
        """Return once Pub/Sub has confirmed it. A message's own `ack` would not say whether it arrived."""
        for start in range(0, len(messages), _REQUEST_SIZE):
            some = messages[start : start + _REQUEST_SIZE]
            self._client.acknowledge(subscription=self._path, ack_ids=[message.ack_id for message in some], **_CALL)
            for message in some:
                if self._held.pop(message.ack_id, None) and not message.ordering_key:
                    message.drop()

    def close(self) -> None:
        """Hand back the messages that were not acknowledged, so that the next reader need not wait for their leases."""
        if self._closing.is_set():
            return
        self._closing.set()
        with contextlib.suppress(*FAILURES):
            if self._stream:
                self._stream.cancel()
                self._stream.result()
            ids = list(self._held)
            for start in range(0, len(ids), _REQUEST_SIZE):
                some = ids[start : start + _REQUEST_SIZE]
                self._client.modify_ack_deadline(subscription=self._path, ack_ids=some, ack_deadline_seconds=0, **_CALL)
        self._client.close()

    def _subscribe(self) -> Any:
        limits = pubsub_v1.types.FlowControl(
            max_bytes=_MOST_BYTES, max_messages=self._most, max_duration_per_lease_extension=LEASE_SECONDS
        )
        in_order = pubsub_v1.subscriber.scheduler.ThreadScheduler(concurrent.futures.ThreadPoolExecutor(1))
        return self._client.subscribe(self._path, self._receive, limits, in_order, await_callbacks_on_shutdown=True)

    def _receive(self, message: Any) -> None:
        self._held[message.ack_id] = message
        while not self._closing.is_set():
            with contextlib.suppress(queue.Full):
                self._arrived.put(message, timeout=0.1)
                break
        if message.ordering_key:  # The client would hold back the key's next message until this one is acknowledged.
            message.drop()


def messages(address: PubSubAddress, follow: bool) -> Generator[bytes, None, None]:
    """Yield messages, and acknowledge each when the next is asked for. A few quiet seconds count as the end."""
    patiently = retry.attempts((ServerError, TooManyRequests), math.inf if follow else 0, on_failure=OutageLog().failed)
    try:
        with contextlib.closing(Subscription(address, _MOST_HELD)) as subscription:
            while (message := patiently(subscription.take, _QUIET_SECONDS)) or follow:
                if message:
                    yield message.data
                    patiently(subscription.acknowledge, [message])
            subscription.check()
    except FAILURES as error:
        raise InputError(f"Cannot read {address}: {error}") from None
