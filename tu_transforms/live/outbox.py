"""Delivering alerts and flags, at least once.

The output files are the queue. Each sink has a thread and a cursor into them, so one that is down costs no memory,
holds nothing up, and goes on where it stopped, also after a restart.
"""

import hashlib
import json
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tu_transforms.detect.events import FIRING, Event
from tu_transforms.errors import SettingsError, StorageError
from tu_transforms.io import files
from tu_transforms.io.addresses import Address, WebhookAddress
from tu_transforms.io.flagged import flag_events, read_flagged
from tu_transforms.io.outputs import OutputFolder
from tu_transforms.io.sinks.open import open_sink

_EVENTS_PER_SEND = {"alerts": 1, "scores": 1000}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_REMIND_SECONDS = _BOUNDED_PATIENCE = 60
_OWN = "."  # Stands for the folder that the cursors are stored in, wherever that is moved or mounted.
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    """Sends the stream `alerts`, or the flagged rows of `scores`, to an address."""

    stream: str
    address: Address

    def __post_init__(self) -> None:
        if self.stream == "scores" and isinstance(self.address, WebhookAddress):
            raise SettingsError("A webhook takes alerts only. Send --flags to Kafka, Pub/Sub or files.")

    @property
    def key(self) -> str:
        """Names the route in stored files, without its secrets."""
        whole = self.address.url if isinstance(self.address, WebhookAddress) else str(self.address)
        return f"{self.stream}-{hashlib.sha256(whole.encode()).hexdigest()[:16]}"


class Outbox:
    """The deliveries of one output folder, and those that the run before it left undone."""

    def __init__(self, folder: OutputFolder, name: str, routes: Sequence[Route], earlier: OutputFolder | None) -> None:
        self._folder, self._name = folder, name
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._cursors = folder.read_cursors() or (_inherited(earlier, folder) if earlier else {})
        self._couriers = [_Courier(self, route) for route in dict.fromkeys(routes)]
        for route in routes:
            self._cursors.setdefault(route.key, {}).setdefault(_OWN, [0, 0])

    def start(self) -> None:
        """Begin to deliver."""
        if self._couriers:
            self._folder.write_cursors(self._cursors)
        for courier in self._couriers:
            courier.start()

    def wake(self) -> None:
        """Take note that the output files have grown."""
        for courier in self._couriers:
            courier.wake()

    def sinks_up(self) -> dict[str, bool]:
        """Say whether each sink took the last events that it was sent. Sinks of one name are up if all of them are."""
        named = [(str(courier.route.address), courier.up) for courier in self._couriers]
        return {name: all(up for other, up in named if other == name) for name, _ in named}

    def close(self, patience: float) -> list[str]:
        """Wait so many seconds for the deliveries, and return the sinks that are still owed events."""
        self.wake()
        deadline = time.monotonic() + patience
        owed = [c for c in self._couriers if not c.idle.wait(max(deadline - time.monotonic(), 0))]
        self._stop.set()
        self.wake()
        for courier in self._couriers:
            courier.join(0.1 if courier in owed else 5)
        return [str(courier.route.address) for courier in owed]

    def _batches(self, route: Route) -> Iterator[list[Event]]:
        """Yield what a route is owed. Taking the next batch records that the last one has arrived."""
        for path, (number, sent) in list(self._cursors[route.key].items()):
            folder, step = self._folder if path == _OWN else OutputFolder(path), _EVENTS_PER_SEND[route.stream]
            while files.exists(file := folder.file(route.stream, number)):
                is_complete = files.exists(folder.file(route.stream, number + 1))
                events = self._events(route.stream, file, sent)
                for start in range(0, len(events), step):
                    yield events[start : start + step]
                    self._record(route, path, [number, sent + min(start + step, len(events))])
                if not is_complete:
                    break
                number, sent = number + 1, 0
                self._record(route, path, [number, sent])
            if path != _OWN:
                self._record(route, path, None)

    def _events(self, stream: str, file: str, skip: int) -> list[Event]:
        if stream == "scores":
            return flag_events(read_flagged(files.read(file)).slice(skip), self._name)
        return [json.loads(line) for line in files.read(file).splitlines()[skip:]]

    def _record(self, route: Route, path: str, cursor: list[int] | None) -> None:
        with self._lock:
            if self._stop.is_set():  # The folder may be another monitor's by now.
                return
            self._cursors[route.key][path] = cursor
            if cursor is None:
                del self._cursors[route.key][path]
            self._folder.write_cursors(self._cursors)


def _inherited(earlier: OutputFolder, heir: OutputFolder) -> dict[str, Any]:
    """Return an earlier run's cursors as its heir stores them. One into the heir's folder is of files now replaced."""
    return {
        route: {earlier.path if path == _OWN else path: at for path, at in cursors.items() if path != heir.path}
        for route, cursors in earlier.read_cursors().items()
    }


def deliver(path: str, name: str, routes: Sequence[Route], earlier: OutputFolder | None) -> None:
    """Deliver the events of a finished run, or raise StorageError after a minute of trying."""
    outbox = Outbox(OutputFolder(path), name, routes, earlier)
    outbox.start()
    if owed := outbox.close(_BOUNDED_PATIENCE):
        raise StorageError(f"The outputs are whole, but {', '.join(owed)} is down. Run the same command to deliver.")


class _Courier(threading.Thread):
    def __init__(self, outbox: Outbox, route: Route) -> None:
        super().__init__(daemon=True)
        self.route, self.up, self.idle = route, True, threading.Event()
        self._outbox, self._sink = outbox, open_sink(route.address)
        self._news, self._turn = threading.Event(), threading.Lock()
        self._firing: dict[str, Event] = {}

    def wake(self) -> None:
        with self._turn:
            self.idle.clear()
            self._news.set()

    def run(self) -> None:
        stop, pause, reminded = self._outbox._stop, _FIRST_PAUSE, time.monotonic()
        knows_firing = self.route.stream != "alerts"
        while not stop.is_set():
            self._news.clear()
            try:
                if not knows_firing:
                    self._note(list(self._outbox._folder.rows("alerts")))
                    knows_firing = True
                for events in self._outbox._batches(self.route):
                    self._sink.send(events)
                    self._note(events)
                if time.monotonic() - reminded >= _REMIND_SECONDS:
                    self._sink.remind(list(self._firing.values()))
                    reminded = time.monotonic()
            except Exception as error:  # Whatever went wrong, a thread that ended would lose alerts unseen.
                if self.up:
                    _LOG.warning("Cannot deliver to %s, and will keep trying: %s", self.route.address, error)
                self.up = False
                stop.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            self.up, pause = True, _FIRST_PAUSE
            with self._turn:
                if not self._news.is_set():
                    self.idle.set()
            self._news.wait(_REMIND_SECONDS)
        self._sink.close()

    def _note(self, events: list[dict[str, Any]]) -> None:
        for event in events if self.route.stream == "alerts" else ():
            if event["type"] == FIRING:
                self._firing[event["subject"]] = event
            else:
                self._firing.pop(event["subject"], None)
