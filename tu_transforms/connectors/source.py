"""What the monitor asks of a source that never ends."""

import contextlib
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tu_transforms.alarms.watermark import Backlog
from tu_transforms.errors import SettingsError
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.times import parse_time
from tu_transforms.timestamps import NO_TIME


@dataclass(frozen=True)
class Poll:
    """The result of one poll. `backlog` names every partition of the source, as it stands after these chunks."""

    chunks: list[tuple[str, Chunk]]
    """Each with its partition."""
    backlog: Mapping[str, Backlog]
    lag: Mapping[str, int] = field(default_factory=dict)
    """How many records or files wait in each partition, where that is known."""
    reachable: bool = True
    earliest: Mapping[str, float] = field(default_factory=dict)
    """The earliest time among the records that wait in each partition, where that is known."""
    unread: Sequence[str] = ()
    """For each file that has just been given up on, the reason."""
    lost: Sequence[tuple[int, str]] = ()
    """How many records the source has just been found to have deleted unread, and which."""


class Source(Protocol):
    """A source, opened at the `positions` that an earlier one gave. One thread uses it."""

    identity: str | None = None
    """What the outside system calls it, whichever address leads there, if that is known."""

    def poll(self, timeout: float, paused: Collection[str] = ()) -> Poll:
        """Wait up to `timeout` seconds, and return a bounded number of records, none from a paused partition.

        An outage is logged and waited out, never raised.
        """

    def positions(self) -> dict[str, Any]:
        """Return, as plain values, the place just after all that `poll` has returned."""

    def committed(self) -> None:
        """Take note that the last `positions` are safely stored, so that their messages may be acknowledged."""
        return None

    def close(self) -> None:
        """Let go of the source, acknowledging nothing more."""


def parse_start(start: str) -> int | None:
    """Return the time that `start` stands for, in microseconds: None for `earliest`, and now for `latest`."""
    if start == "earliest":
        return None
    if start == "latest":
        return time.time_ns() // 1000
    with contextlib.suppress(ValueError, OverflowError):
        if (moment := parse_time(start)) != NO_TIME:
            return moment
    raise SettingsError(f"`start` is earliest, latest or a time such as 2025-03-01T12:00:00Z, not {start!r}.")


def own_positions(positions: dict[str, Any] | None, source: str) -> dict[str, Any]:
    """Return the stored positions if they are this source's, and else none."""
    if positions and positions.get("source") != source:
        message = "The stored positions are those of %s, so %s is read from `start`."
        logging.getLogger(__name__).warning(message, positions.get("source"), source)
        return {}
    return positions or {}
