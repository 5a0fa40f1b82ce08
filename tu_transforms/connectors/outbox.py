"""Delivering the alerts and flags of an output folder.

The output files are the queue. Each sink has a thread and a cursor into them, so one that is down costs no memory,
holds nothing up, and goes on where it stopped, also after a restart.
"""

import contextlib
import json
import math
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tu_transforms import retry
from tu_transforms.alarms.events import Event
from tu_transforms.connectors.delivery import Delivery, Route
from tu_transforms.connectors.sink import SinkError
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.scoring.scores import flag_events, read_flagged
from tu_transforms.storage import files

_EVENTS_PER_SEND = {"alerts": 1, "scores": 1000}
_IDLE_SECONDS = 5
_OWN = "."  # Stands for the folder that the cursors are stored in, wherever that is moved or mounted.


class Outbox:
    """The deliveries of one output folder, and those that the run before it left undone."""

    def __init__(self, folder: OutputFolder, name: str, routes: Sequence[Route], earlier: OutputFolder | None) -> None:
        self._folder, self._name = folder, name
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._cursors = folder.read_cursors() or (_inherited(earlier, folder) if earlier else {})
        self._workers = [_SinkWorker(self, route) for route in dict.fromkeys(routes)]
        for route in routes:
            self._cursors.setdefault(route.key, {}).setdefault(_OWN, [0, 0])

    def start(self) -> None:
        if self._workers:
            self._folder.write_cursors(self._cursors)
        for worker in self._workers:
            worker.start()

    def wake(self) -> None:
        """Take note that the output files have grown."""
        for worker in self._workers:
            worker.wake()

    def sinks_up(self) -> dict[str, bool]:
        """Say whether each sink took the last events that it was sent. Sinks of one name are up if all of them are."""
        named = [(str(worker.route.address), worker.delivery.up) for worker in self._workers]
        return {name: all(up for other, up in named if other == name) for name, _ in named}

    def close(self, patience: float) -> list[str]:
        """Wait so many seconds for the deliveries, and return the sinks that are still owed events."""
        self.wake()
        deadline = time.monotonic() + patience
        owed = [c for c in self._workers if not c.idle.wait(max(deadline - time.monotonic(), 0))]
        self._stop.set()
        self.wake()
        for worker in self._workers:
            worker.join(0.1 if worker in owed else 5)
        return [str(worker.route.address) for worker in owed]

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
    """Translate an earlier run's cursors for the run that continues it, whose own folder is written anew."""
    return {
        route: {earlier.path if path == _OWN else path: at for path, at in cursors.items() if path != heir.path}
        for route, cursors in earlier.read_cursors().items()
    }


def deliver(path: str, name: str, routes: Sequence[Route], earlier: OutputFolder | None) -> None:
    """Deliver the events of a finished run, or raise StorageError after a minute of trying."""
    outbox = Outbox(OutputFolder(path), name, routes, earlier)
    outbox.start()
    if owed := outbox.close(retry.PATIENCE_SECONDS):
        raise StorageError(f"The outputs are whole, but {', '.join(owed)} is down. Run the same command to deliver.")


class _SinkWorker(threading.Thread):
    def __init__(self, outbox: Outbox, route: Route) -> None:
        super().__init__(daemon=True)
        self.route, self.idle = route, threading.Event()
        self._outbox, self.delivery = outbox, Delivery(route.address, math.inf, outbox._stop)
        self._news, self._turn = threading.Event(), threading.Lock()

    def wake(self) -> None:
        with self._turn:
            self.idle.clear()
            self._news.set()

    def run(self) -> None:
        with contextlib.closing(self.delivery), contextlib.suppress(SinkError):  # It gives up only when it is stopped.
            while not self._outbox._stop.is_set():
                self._news.clear()
                self.delivery.run(lambda: self._outbox._batches(self.route), self._firing)
                with self._turn:
                    if not self._news.is_set():
                        self.idle.set()
                self._news.wait(_IDLE_SECONDS)

    def _firing(self) -> list[Event]:
        state = self._outbox._folder.read_state() if self.route.stream == "alerts" else None
        return state.reminders() if state else []
