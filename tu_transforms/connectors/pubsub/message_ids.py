"""The ids of the messages that were read, kept to drop a second delivery."""

import base64
import hashlib
import itertools
import time
from collections.abc import Iterable, Mapping

HORIZON_SECONDS = 600
HORIZON_MESSAGES = 100_000
_RETENTION_SECONDS = 31 * 86_400  # Pub/Sub keeps no message for longer.
_KEY_BYTES, _ENTRY_BYTES = 8, 12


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
