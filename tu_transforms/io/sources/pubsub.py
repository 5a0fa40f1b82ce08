"""A Pub/Sub subscription, whose messages are acknowledged only once the monitor has stored their positions."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Collection
from typing import Any

from google.api_core.exceptions import GoogleAPIError, NotFound
from google.auth.exceptions import GoogleAuthError
from google.cloud import pubsub_v1

from tu_transforms.errors import SettingsError
from tu_transforms.io.addresses import PubSubAddress
from tu_transforms.io.readers import CHUNK_BYTES
from tu_transforms.io.sources.base import Backlog, Poll
from tu_transforms.io.sources.message_ids import MessageIds
from tu_transforms.io.sources.outages import OutageLog
from tu_transforms.io.sources.start import own_positions, parse_start
from tu_transforms.records.messages import messages_chunk

LEASE_SECONDS = 10
_REQUEST_SIZE = 1000
_RECENT_SECONDS = 2
_QUIET_SECONDS = 1
_CALL = {"timeout": 5, "retry": None}
_FAILURES = (GoogleAPIError, GoogleAuthError)


class PubSubSource:
    """One partition. Messages published before `start` are acknowledged unread."""

    def __init__(self, address: PubSubAddress, *, positions: dict[str, Any] | None, start: str = "earliest") -> None:
        self._name, self._path = str(address), address.path
        stored = own_positions(positions, self._name)
        self._since: int | None = stored["since"] if stored else parse_start(start)
        self._count: int = stored.get("count", 0)
        self._ids = MessageIds(stored.get("ids", {}))
        self._leased: dict[str, str] = {}  # From message id to acknowledgement id.
        self._in_positions: list[str] = []
        self._outages = OutageLog(logging.getLogger(__name__))
        # What a killed monitor had pulled comes again only when its leases have run out.
        self._behind_until = time.monotonic() + (LEASE_SECONDS + _QUIET_SECONDS if stored else 0)
        self._client = _connect(address)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_leases, name="pubsub-leases", daemon=True)
        self._thread.start()

    def poll(self, timeout: float, paused: Collection[str] = ()) -> Poll:
        """Pull until the timeout, or until a batch is full."""
        if self._name in paused:
            time.sleep(timeout)
            return Poll([], {self._name: Backlog.UNORDERED})
        messages: list[Any] = []
        deadline, reachable = time.monotonic() + timeout, True
        try:
            while True:
                messages += self._pull(_REQUEST_SIZE - len(messages))
                full = len(messages) >= _REQUEST_SIZE or sum(len(item.data) for item in messages) >= CHUNK_BYTES
                if full or (left := deadline - time.monotonic()) <= 0:
                    break
                time.sleep(min(left, 0.1))
        except _FAILURES as error:
            self._outages.warn("pull", f"Cannot read {self._name}: {error}. Trying again.")
            time.sleep(max(deadline - time.monotonic(), 0))
            self._fall_behind()
            reachable = False
        backlog = {self._name: Backlog.UNORDERED if time.monotonic() < self._behind_until else Backlog.NONE}
        if not messages:
            return Poll([], backlog, reachable=reachable)
        first, self._count = self._count, self._count + len(messages)
        values, times = [item.data for item in messages], [item.publish_time.ToMicroseconds() for item in messages]
        chunk = messages_chunk(self._name, values, range(first, self._count), times)
        return Poll([(self._name, chunk)], backlog, reachable=reachable)

    def positions(self) -> dict[str, Any]:
        """Return the number of messages read, and the ids that tell a second delivery from a first."""
        self._in_positions = list(self._leased)
        return {"source": self._name, "since": self._since, "count": self._count, "ids": self._ids.stored()}

    def committed(self) -> None:
        """Acknowledge the messages that the last positions cover. Any that fail wait for the next time."""
        try:
            while batch := self._in_positions[:_REQUEST_SIZE]:
                self._client.acknowledge(subscription=self._path, ack_ids=[self._leased[key] for key in batch], **_CALL)
                self._ids.confirm(batch)
                for key in batch:
                    del self._leased[key]
                del self._in_positions[:_REQUEST_SIZE]
        except _FAILURES as error:
            self._outages.warn("acknowledge", f"Cannot acknowledge to {self._name}: {error}. Trying again.")

    def close(self) -> None:
        """Hand back the messages that were not acknowledged."""
        if not self._closing.is_set():
            self._closing.set()
            self._thread.join()
            self._lease(list(self._leased.values()), 0)
            self._client.close()

    def _pull(self, count: int) -> list[Any]:
        """Return the messages that have not come before."""
        # A pull that waits could only be ended by its deadline, which strands the messages that are on their way.
        request = {"subscription": self._path, "max_messages": count, "return_immediately": True}
        response = self._client.pull(request, **_CALL)
        received = type(response).pb(response).received_messages
        self._lease([item.ack_id for item in received], LEASE_SECONDS)
        since, recent = self._since or -math.inf, (time.time() - _RECENT_SECONDS) * 1e6
        messages = []
        for item in received:
            self._leased[item.message.message_id] = item.ack_id
            if self._ids.add(item.message.message_id) and item.message.publish_time.ToMicroseconds() >= since:
                messages.append(item.message)
        if any(item.message.publish_time.ToMicroseconds() < recent for item in received):
            self._fall_behind()
        return messages

    def _fall_behind(self) -> None:
        """Pub/Sub may answer a pull with nothing in the middle of a backlog, so one empty pull does not end it."""
        self._behind_until = max(self._behind_until, time.monotonic() + _QUIET_SECONDS)

    def _lease(self, ack_ids: list[str], seconds: int) -> None:
        try:
            for at in range(0, len(ack_ids), _REQUEST_SIZE):
                self._client.modify_ack_deadline(
                    subscription=self._path,
                    ack_ids=ack_ids[at : at + _REQUEST_SIZE],
                    ack_deadline_seconds=seconds,
                    **_CALL,
                )
        except _FAILURES as error:
            self._outages.warn("lease", f"Cannot renew the leases on {self._name}: {error}. Repeats will be dropped.")

    def _keep_leases(self) -> None:
        while not self._closing.wait(LEASE_SECONDS / 3):
            self._lease(list(self._leased.copy().values()), LEASE_SECONDS)


def _connect(address: PubSubAddress) -> Any:
    try:
        client = pubsub_v1.SubscriberClient()
    except GoogleAuthError:
        raise SettingsError(
            f"There are no Google credentials for {address}. Run `gcloud auth application-default login`, "
            "or set GOOGLE_APPLICATION_CREDENTIALS."
        ) from None
    with contextlib.suppress(*_FAILURES):  # A subscriber need not have the right to look, and outages are waited out.
        try:
            client.get_subscription(subscription=address.path, **_CALL)
        except NotFound:
            client.close()
            raise SettingsError(f"There is no subscription {address}. Create it, or check its name.") from None
    return client
