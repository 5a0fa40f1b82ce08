"""Delivery from a streaming job. What a sink does not take waits in the output folder, and the job goes on."""

import contextlib
import json
import threading
import time
import uuid

from tu_transforms.alarms.events import Event
from tu_transforms.connectors.delivery import Delivery, Route
from tu_transforms.connectors.sink import SinkError
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage import files
from tu_transforms.storage.versions import json_lines

_RETRY_SECONDS = 5


class Backlog:
    """Sends one route's events in order: at once if it can, and else from files, by a thread that keeps trying."""

    def __init__(self, route: Route, folder: OutputFolder) -> None:
        self._route, self._path = route, folder.owed(route.key)
        self._delivery, self._lock, self._closing = Delivery(route.address, 0), threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._is_first = True

    def send(self, events: list[Event], firing: list[Event]) -> None:
        """Return once the events have arrived or are stored. `firing` is for a sink that forgets."""
        events, firing = (list(filter(self._route.takes, found)) for found in (events, firing))
        with self._lock:
            # Files may be left from before a restart. Only the worker that is given the events may send them.
            is_owed = bool(self._thread or (self._is_first and files.match(self._path)))
            self._is_first = False
            if not is_owed:
                with contextlib.suppress(SinkError):
                    self._delivery.send(events)
                    events = []
                    if self._delivery.is_reminder_due:
                        self._delivery.remind(firing)
            if events:
                name = f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}.jsonl"
                files.write(files.join(self._path, name), json_lines(events))
            if (events or is_owed) and not self._thread:
                self._thread = threading.Thread(target=self._catch_up, daemon=True)
                self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if thread := self._thread:
            thread.join()
        self._delivery.close()

    def _catch_up(self) -> None:
        while self._thread and not self._closing.is_set():
            try:
                with self._lock:
                    if not (waiting := files.match(self._path)):
                        self._thread = None
                        return
                for entry in (entry for entry in waiting if not self._closing.is_set()):
                    self._delivery.send([json.loads(line) for line in files.read(entry.path).splitlines()])
                    files.remove(entry.path)
            except (SinkError, StorageError, OSError):  # Another worker may have sent and removed a file of flags.
                self._closing.wait(_RETRY_SECONDS)
