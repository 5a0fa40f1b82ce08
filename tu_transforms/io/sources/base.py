"""What the monitor asks of a source that never ends."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tu_transforms.records.chunk import Chunk


class Backlog(enum.Enum):
    """What a partition may still hold, beyond what it has delivered."""

    NONE = enum.auto()
    """The source has just confirmed that there is nothing more."""
    ORDERED = enum.auto()
    """More, roughly in order of time; or it is not known, since the source cannot be reached."""
    UNORDERED = enum.auto()
    """More, of any age, so what has come so far says nothing about how complete a window is."""


@dataclass(frozen=True)
class Poll:
    """The result of one poll. `backlog` names every partition of the source, as it stands after these chunks."""

    chunks: list[tuple[str, Chunk]]
    """Each with its partition."""
    backlog: Mapping[str, Backlog]
    lag: Mapping[str, int] = field(default_factory=dict)
    """How many records or files wait in each partition, where that is known."""
    reachable: bool = True


class Source(Protocol):
    """A source, opened at the `positions` that an earlier one gave. One thread uses it."""

    def poll(self, timeout: float, paused: Collection[str] = ()) -> Poll:
        """Wait up to `timeout` seconds, and return a bounded number of records, none from a paused partition.

        An outage is logged and waited out, never raised.
        """

    def positions(self) -> dict[str, Any]:
        """Return, as plain values, the place just after all that `poll` has returned."""

    def committed(self) -> None:
        """Take note that the last `positions` are safely stored, so that their messages may be acknowledged."""

    def close(self) -> None:
        """Let go of the source, acknowledging nothing more."""
