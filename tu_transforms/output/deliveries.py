"""What each sink has been sent: the content of `_delivered.json`."""

import copy
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypedDict

from tu_transforms.alarms.events import Event
from tu_transforms.storage import files

OWN = "."
"""Stands for a route's queue in the output that the record is stored in, wherever that is moved or mounted."""

_CLUSTER_SCORES = re.compile(r"(?P<series>.*-)(?P<number>\d{9})\.parquet")


class Cursor(dict[str, int]):
    """A sink's place in a queue, which is a folder of files. It maps names to how many of their events were sent.

    It holds the newest file that was begun, which may still grow. The files before that one are done. A cluster writes
    its scores side by side, so it also holds those that were overtaken, and the newest of each shard's series.
    """

    @staticmethod
    def newest(names: Iterable[str]) -> list[str]:
        """Return the newest file of each series."""
        return list({_series(name): name for name in sorted(names, key=_rank)}.values())

    def unsent(self, names: Iterable[str]) -> list[str]:
        """Return the files that may hold unsent events, in order."""
        reached = {_series(name): _rank(name) for name in self.newest(self)}
        found = (name for name in names if name in self or _rank(name) > reached.get(_series(name), []))
        return sorted(found, key=_rank)

    def begin(self, name: str) -> None:
        if name in self:
            return
        previous = self._newest_beside(name)
        self.pop(previous, None)
        self.update(dict.fromkeys([*_overtaken(previous, name), name], 0))

    def finish(self, name: str) -> None:
        if name != self._newest_beside(name):
            del self[name]

    def _newest_beside(self, name: str) -> str:
        return max((other for other in self if _series(other) == _series(name)), key=_rank, default="")


def _rank(name: str) -> list[int]:
    """Order files by the numbers in their names, which count them or give their time."""
    return [int(digits) for digits in re.findall(r"\d+", name)]


def _series(name: str) -> str:
    found = _CLUSTER_SCORES.fullmatch(name)
    return found["series"] if found else ""


def _overtaken(previous: str, name: str) -> list[str]:
    """Return the files that a cluster has yet to write between two of a series."""
    found = _CLUSTER_SCORES.fullmatch(name)
    if not found:
        return []
    first = _rank(previous)[-1] + 1 if previous else 0
    return [f"{found['series']}{number:09d}.parquet" for number in range(first, int(found["number"]))]


def stream_of(route: str) -> str:
    return route.partition("-")[0]


class Kept(TypedDict):
    """An alert that a sink has refused, or that waits behind one."""

    alert: Event
    since: float
    """In seconds since 1970."""


@dataclass
class Deliveries:
    """Everything is by the key of a route."""

    cursors: dict[str, dict[str, Cursor]] = field(default_factory=dict)
    """By the path of the queue, the oldest first."""
    firing: dict[str, dict[str, Event]] = field(default_factory=dict)
    """By subject: the alerts that the sink has had no resolution of."""
    in_use: list[str] | None = None
    """The routes of the last run. None stands for all."""
    refused: dict[str, dict[str, list[Kept]]] = field(default_factory=dict)
    """By subject, the oldest first: the alerts that the cursor has passed and the sink has yet to take."""

    def inherited(self, earlier: str, heir: str) -> "Deliveries":
        """Return the record of the output `earlier` for the run that continues it, whose own output is written anew."""
        heirs = Deliveries(firing=self.firing, in_use=self.in_use, refused=self.refused)
        for route, queues in self.cursors.items():
            kept = {path: cursor for path, cursor in queues.items() if posixpath.dirname(path) != heir}
            if OWN in kept:
                kept[files.join(earlier, stream_of(route))] = kept.pop(OWN)
            heirs.cursors[route] = kept
        return heirs

    def use(self, starts: dict[str, Cursor]) -> None:
        """Choose the routes of this run, each with the cursor at which it starts if it is new.

        A new route that takes the place of another, as when a token is rotated, goes on where that one stopped.
        """
        used_last = [route for route in self.cursors if self.in_use is None or route in self.in_use]
        dropped = {stream_of(route): route for route in reversed(used_last) if route not in starts}
        for route, start in starts.items():
            if route not in self.cursors:
                replaced = dropped.get(stream_of(route), "")
                self.cursors[route] = copy.deepcopy(self.cursors.get(replaced, {}))
                self.refused[route] = copy.deepcopy(self.refused.get(replaced, {}))
            self.firing.setdefault(route, {})
            self.refused.setdefault(route, {})
            self.cursors[route].setdefault(OWN, start)
        self.in_use = list(starts)
