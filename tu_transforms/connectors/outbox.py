"""Delivering the alerts and flags of an output folder.

The output files are the queue. Each sink has a thread and a cursor into them, so one that is down costs no memory,
holds nothing up, and goes on where it stopped, also after a restart.
"""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence

from tu_transforms import retry
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.sink_worker import SinkWorker, events_in
from tu_transforms.errors import StorageError
from tu_transforms.output.deliveries import OWN
from tu_transforms.output.folder import OutputFolder


class Outbox:
    """The deliveries of one output folder, and those that the run before it left undone.

    With `from_now`, a new sink gets none of the events that the folder already holds, but only the alarms that fire.
    """

    def __init__(
        self,
        folder: OutputFolder,
        name: str,
        routes: Sequence[Route],
        earlier: OutputFolder | None,
        from_now: bool = False,
    ) -> None:
        self._folder, self._lock, self._stop = folder, threading.Lock(), threading.Event()
        self._sent = sent = folder.read_deliveries()
        if earlier and not sent.cursors:
            self._sent = earlier.read_deliveries().inherited(earlier.path, folder.path)
            self._sent.firing |= sent.firing
        new = [route for route in routes if from_now and OWN not in self._sent.cursors.get(route.key, {})]
        self._sent.use({route.key: _end(folder, route.stream, name) if route in new else [0, 0] for route in routes})
        self._workers = [
            SinkWorker(route, folder, name, self._sent, self._saving, self._stop) for route in dict.fromkeys(routes)
        ]

    def start(self) -> None:
        if self._sent.cursors:
            self._folder.write_deliveries(self._sent)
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
        """Wait so many seconds for the deliveries, and return the sinks that are still owed events or refuse them."""
        self.wake()
        deadline = time.monotonic() + patience
        owed = [worker for worker in self._workers if not worker.idle.wait(max(deadline - time.monotonic(), 0))]
        failed = [str(worker.route.address) for worker in self._workers if worker in owed or not worker.delivery.up]
        self._stop.set()
        self.wake()
        for worker in self._workers:
            worker.join(0.1 if worker in owed else 5)
        return failed

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        with self._lock:
            yield
            if not self._stop.is_set():  # Else the folder may be another monitor's by now.
                self._folder.write_deliveries(self._sent)


def _end(folder: OutputFolder, stream: str, name: str) -> list[int]:
    numbers = folder.numbers(stream)
    return [numbers[-1], len(events_in(folder, stream, numbers[-1], 0, name))] if numbers else [0, 0]


def deliver(path: str, name: str, routes: Sequence[Route], earlier: OutputFolder | None) -> None:
    """Deliver the events of a finished run, or raise StorageError after a minute of trying."""
    outbox = Outbox(OutputFolder(path), name, routes, earlier)
    outbox.start()
    if failed := outbox.close(retry.PATIENCE_SECONDS):
        raise StorageError(
            f"The outputs are whole, but {', '.join(failed)} is down or refuses. Run the same command to deliver."
        )
