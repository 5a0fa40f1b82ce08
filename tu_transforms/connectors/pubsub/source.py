"""A Pub/Sub subscription as a live source. A message is acknowledged only once the monitor has stored its position."""

import math
import time
from collections.abc import Collection
from typing import Any

from tu_transforms.alarms.watermark import Backlog
from tu_transforms.connectors.addresses import PubSubAddress
from tu_transforms.connectors.pubsub.message_ids import MessageIds
from tu_transforms.connectors.pubsub.subscription import FAILURES, LEASE_SECONDS, REQUEST_SIZE, Subscription
from tu_transforms.connectors.source import Poll, Source, own_positions, parse_start
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.records.limits import CHUNK_BYTES
from tu_transforms.retry import OutageLog
from tu_transforms.timestamps import SECOND

_RECENT_SECONDS, _QUIET_SECONDS = 2, 1


class PubSubSource(Source):
    """One partition. Messages published before `start` are acknowledged unread."""

    def __init__(self, address: PubSubAddress, *, positions: dict[str, Any] | None, start: str = "earliest") -> None:
        self._name = str(address)
        stored = own_positions(positions, self._name)
        self._since: int | None = stored["since"] if stored else parse_start(start)
        self._count: int = stored.get("count", 0)
        self._ids = MessageIds(stored.get("ids", {}))
        self._taken: list[str] = []
        self._in_positions = 0
        self._outages = OutageLog()
        self._subscription = Subscription(address)
        # What a killed monitor had pulled comes again only when its leases have run out.
        self._behind_until = time.monotonic() + (LEASE_SECONDS + _QUIET_SECONDS if stored else 0)

    def poll(self, timeout: float, paused: Collection[str] = ()) -> Poll:
        """Take messages until the timeout, or until a chunk is full."""
        if self._name in paused:
            time.sleep(timeout)
            return Poll([], {self._name: Backlog.UNORDERED})
        values, times = list[bytes](), list[int]()
        deadline, reachable = time.monotonic() + timeout, True
        try:
            while len(values) < REQUEST_SIZE and sum(map(len, values)) < CHUNK_BYTES:
                for message in self._subscription.pull(REQUEST_SIZE - len(values), deadline - time.monotonic()):
                    self._taken.append(message.message_id)
                    if (published := message.publish_time.ToMicroseconds()) < (time.time() - _RECENT_SECONDS) * SECOND:
                        self._fall_behind()
                    if self._ids.add(message.message_id) and published >= (self._since or -math.inf):
                        values.append(message.data)
                        times.append(published)
                if time.monotonic() >= deadline:
                    break
        except FAILURES as error:
            self._outages.warn("pull", f"Cannot read {self._name}: {error}. Trying again.")
            time.sleep(max(deadline - time.monotonic(), 0))
            self._fall_behind()
            reachable = False
        first, self._count = self._count, self._count + len(values)
        chunks = [(self._name, messages_chunk(self._name, values, range(first, self._count), times))] if values else []
        backlog = Backlog.UNORDERED if time.monotonic() < self._behind_until else Backlog.NONE
        return Poll(chunks, {self._name: backlog}, reachable=reachable)

    def positions(self) -> dict[str, Any]:
        """Return the number of messages read, and the ids that tell a second delivery from a first."""
        self._in_positions = len(self._taken)
        return {"source": self._name, "since": self._since, "count": self._count, "ids": self._ids.stored()}

    def committed(self) -> None:
        """Acknowledge the messages that the last positions cover. If that fails, they wait for the next time."""
        covered = self._taken[: self._in_positions]
        try:
            self._subscription.acknowledge(covered)
        except FAILURES as error:
            self._outages.warn("acknowledge", f"Cannot acknowledge to {self._name}: {error}. Trying again.")
        else:
            self._ids.confirm(covered)
            self._taken, self._in_positions = self._taken[len(covered) :], 0

    def close(self) -> None:
        """Hand back the messages that were not acknowledged."""
        self._subscription.close()

    def _fall_behind(self) -> None:
        """Pub/Sub may pause in the middle of a backlog, so the backlog ends only after a quiet second."""
        self._behind_until = max(self._behind_until, time.monotonic() + _QUIET_SECONDS)
