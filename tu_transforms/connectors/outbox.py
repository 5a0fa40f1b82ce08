"""Delivering the alerts and flags of an output folder, in every way of running.

The output files are the queue. Each sink has a thread and a cursor into them, so one that is down costs no memory,
holds nothing up, and goes on where it stopped, also after a restart.
"""

import math
import threading
import time
from collections.abc import Sequence

from tu_transforms import retry
from tu_transforms.connectors.delivery import POLL_SECONDS, Delivery, Ledger, Route
from tu_transforms.errors import StorageError
from tu_transforms.output.deliveries import OWN, Cursor, Deliveries
from tu_transforms.output.folder import OutputFolder, listing
from tu_transforms.storage.lock import FolderInUse, locked

_LAST_SECONDS = 10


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
        sent = _sent_so_far(folder, earlier)
        self._ledger = Ledger(folder, name, sent)
        starts = {route.key: Cursor() for route in routes}
        for route in routes:
            if from_now and OWN not in sent.cursors.get(route.key, {}):
                starts[route.key] = self._end_of(route.stream)
        sent.use(starts)
        self._deliveries = [Delivery(route, self._ledger) for route in dict.fromkeys(routes)]

    def start(self) -> None:
        if self._ledger.sent.cursors:
            self._ledger.folder.write_deliveries(self._ledger.sent)
        for delivery in self._deliveries:
            delivery.start()

    def wake(self) -> None:
        """Take note that the output files have grown. This never waits for a sink."""
        for delivery in self._deliveries:
            delivery.wake()

    def sinks_up(self) -> dict[str, bool]:
        """Say whether each sink has taken the events that it was sent. Sinks of one name are up if all of them are."""
        up: dict[str, bool] = {}
        for delivery in self._deliveries:
            name = str(delivery.route.address)
            up[name] = up.get(name, True) and delivery.is_up
        return up

    def close(self, patience: float) -> list[str]:
        """Wait so many seconds for the deliveries, and return the sinks that are still owed events or refuse them."""
        self.wake()
        deadline = time.monotonic() + patience
        owed = [one for one in self._deliveries if not one.idle.wait(max(deadline - time.monotonic(), 0))]
        failed = [str(one.route.address) for one in self._deliveries if one in owed or not one.is_up]
        self._ledger.stop.set()
        self.wake()
        for delivery in self._deliveries:
            delivery.join(0.1 if delivery in owed else 5)
        return failed

    def _end_of(self, stream: str) -> Cursor:
        entries = listing(self._ledger.folder.stream(stream))
        newest = Cursor.newest(entries)
        return Cursor({name: len(self._ledger.events_in(entries[name].path)) for name in newest})


def _sent_so_far(folder: OutputFolder, earlier: OutputFolder | None) -> Deliveries:
    own = folder.read_deliveries()
    if own.cursors or earlier is None:
        return own
    sent = earlier.read_deliveries().inherited(earlier.path, folder.path)
    sent.firing |= own.firing
    return sent


def deliver(path: str, name: str, routes: Sequence[Route], earlier: OutputFolder | None) -> None:
    """Deliver the events of a finished run, or raise StorageError after a minute of trying."""
    outbox = Outbox(OutputFolder(path), name, routes, earlier)
    outbox.start()
    if failed := outbox.close(retry.PATIENCE_SECONDS):
        raise StorageError(
            f"The outputs are whole, but {', '.join(failed)} is down or refuses. Run the same command to deliver."
        )


def take_over(folder: OutputFolder, routes: Sequence[Route], earlier: OutputFolder | None) -> None:
    """Record in a new job's output that its sinks are owed all of it, and what the run before it left undone."""
    sent = _sent_so_far(folder, earlier)
    sent.use({route.key: Cursor() for route in routes})
    folder.write_deliveries(sent)


class Courier(threading.Thread):
    """Runs the outbox of a cluster's job, and raises nothing.

    A runner may keep several copies of a step alive. Only the courier that holds the folder's lock delivers, and the
    others stand by.
    """

    def __init__(self, folder: OutputFolder, name: str, routes: Sequence[Route]) -> None:
        super().__init__(daemon=True)
        self._folder = folder
        self._monitor_name = name
        self._routes = routes
        self._outbox: Outbox | None = None
        self._closing = threading.Event()
        self._gives_up_at = math.inf

    def wake(self) -> None:
        if self._outbox:
            self._outbox.wake()

    def close(self) -> None:
        """Give the sinks a few seconds for what is left, whichever courier sends it."""
        self._gives_up_at = time.monotonic() + _LAST_SECONDS
        self._closing.set()
        self.join()

    def run(self) -> None:
        outages = retry.OutageLog()
        while True:
            try:
                self._deliver()
                return
            except FolderInUse:
                pass
            except Exception as error:  # Each file system has errors of its own.
                outages.warn("outbox", f"Cannot deliver the events in {self._folder.path}, and will try again: {error}")
            if time.monotonic() >= self._gives_up_at:
                return
            time.sleep(POLL_SECONDS)

    def _deliver(self) -> None:
        with locked(self._folder.path) as check_lock:
            outbox = Outbox(self._folder, self._monitor_name, self._routes, None, from_now=True)
            outbox.start()
            self._outbox = outbox
            patience = 0
            try:
                while not self._closing.wait(POLL_SECONDS):
                    check_lock()
                patience = _LAST_SECONDS
            finally:
                outbox.close(patience)
