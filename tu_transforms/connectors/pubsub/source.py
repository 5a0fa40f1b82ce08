"""A Pub/Sub subscription as a live source. A message is acknowledged only once the monitor has stored its position."""

import base64
import hashlib
import itertools
import math
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tu_transforms.alarms.watermark import Backlog
from tu_transforms.connectors.addresses import PubSubAddress
from tu_transforms.connectors.pubsub.subscription import FAILURES, LEASE_SECONDS, REQUEST_SIZE, Subscription
from tu_transforms.connectors.source import Poll, Source, own_positions, parse_start
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.records.limits import CHUNK_BYTES
from tu_transforms.retry import OutageLog
from tu_transforms.timestamps import SECOND

_RECENT_SECONDS = 2
_QUIET_SECONDS = 1

HORIZON_SECONDS = 600
HORIZON_MESSAGES = 100_000
_RETENTION_SECONDS = 31 * 86_400  # Pub/Sub keeps no message for longer.
_KEY_BYTES = 8
_ENTRY_BYTES = 12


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
        values = list[bytes]()
        times = list[int]()
        deadline = time.monotonic() + timeout
        reachable = True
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
        first = self._count
        self._count = self._count + len(values)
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
            self._taken = self._taken[len(covered) :]
            self._in_positions = 0

    def close(self) -> None:
        """Hand back the messages that were not acknowledged."""
        self._subscription.close()

    def _fall_behind(self) -> None:
        """Pub/Sub may pause in the middle of a backlog, so the backlog ends only after a quiet second."""
        self._behind_until = max(self._behind_until, time.monotonic() + _QUIET_SECONDS)


class MessageIds:
    """An id stays while its acknowledgement is unconfirmed, and for the horizon after that.

    An entry is 8 bytes of the id's hash and 4 of epoch seconds. Both tables are in order of time.
    """

    def __init__(self, stored: Mapping[str, str]) -> None:
        self._unconfirmed = _unpack(stored.get("unconfirmed", ""))
        self._confirmed = _unpack(stored.get("confirmed", ""))

    def add(self, message_id: str) -> bool:
        """Note a delivery, and say whether it is the message's first."""
        key = _key(message_id)
        seen = self._unconfirmed.pop(key, None) or self._confirmed.pop(key, None)
        self._unconfirmed[key] = _entry(key)
        return not seen

    def confirm(self, message_ids: Iterable[str]) -> None:
        """Note that these messages have been acknowledged."""
        for key in map(_key, message_ids):
            if self._unconfirmed.pop(key, None):
                self._confirmed[key] = _entry(key)
        for key in list(itertools.islice(self._confirmed, max(len(self._confirmed) - HORIZON_MESSAGES, 0))):
            del self._confirmed[key]

    def stored(self) -> dict[str, str]:
        """Return the ids as plain values, without those that have expired."""
        _expire(self._confirmed, HORIZON_SECONDS)
        _expire(self._unconfirmed, _RETENTION_SECONDS)
        return {"unconfirmed": _pack(self._unconfirmed), "confirmed": _pack(self._confirmed)}


def _key(message_id: str) -> bytes:
    return hashlib.blake2b(message_id.encode(), digest_size=_KEY_BYTES).digest()


def _entry(key: bytes) -> bytes:
    return key + int(time.time()).to_bytes(_ENTRY_BYTES - _KEY_BYTES)


def _expire(table: dict[bytes, bytes], seconds: int) -> None:
    oldest = time.time() - seconds
    for entry in list(itertools.takewhile(lambda entry: int.from_bytes(entry[_KEY_BYTES:]) < oldest, table.values())):
        del table[entry[:_KEY_BYTES]]


def _pack(table: dict[bytes, bytes]) -> str:
    return base64.b64encode(b"".join(table.values())).decode()


def _unpack(text: str) -> dict[bytes, bytes]:
    data = base64.b64decode(text)
    return {data[at : at + _KEY_BYTES]: data[at : at + _ENTRY_BYTES] for at in range(0, len(data), _ENTRY_BYTES)}
