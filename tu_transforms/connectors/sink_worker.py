"""The thread that sends one sink its events, and sees to it that the sink knows which alarms are firing."""

import contextlib
import json
import math
import threading
from collections.abc import Callable

from tu_transforms.alarms.alerts import first_id, withdrawal, without_evidence
from tu_transforms.alarms.events import FIRING, RESOLVED, Event
from tu_transforms.connectors.delivery import Delivery, Route
from tu_transforms.connectors.sink import SinkError
from tu_transforms.output.deliveries import OWN, Deliveries
from tu_transforms.output.folder import OutputFolder
from tu_transforms.scoring.scores import flag_events, read_flagged
from tu_transforms.storage import files

_EVENTS_PER_SEND = {"alerts": 1, "scores": 1000}
_IDLE_SECONDS = 5


def events_in(folder: OutputFolder, stream: str, number: int, skip: int, name: str) -> list[Event]:
    """Return the events of an output file, after the first `skip`."""
    content = files.read(folder.file(stream, number))
    if stream == "scores":
        return flag_events(read_flagged(content).slice(skip), name)
    return [json.loads(line) for line in content.splitlines()[skip:]]


class SinkWorker(threading.Thread):
    """It changes its own part of `sent`, and only while `saving`. It gives up only at `stop`."""

    def __init__(
        self,
        route: Route,
        folder: OutputFolder,
        name: str,
        sent: Deliveries,
        saving: Callable[[], contextlib.AbstractContextManager[object]],
        stop: threading.Event,
    ) -> None:
        super().__init__(daemon=True)
        self.route, self.delivery, self.idle = route, Delivery(route.address, math.inf, stop), threading.Event()
        self._folder, self._monitor, self._sent, self._saving, self._stopping = folder, name, sent, saving, stop
        self._cursors, self._news, self._turn = sent.cursors[route.key], threading.Event(), threading.Lock()

    def wake(self) -> None:
        with self._turn:
            self.idle.clear()
            self._news.set()

    def run(self) -> None:
        with contextlib.closing(self.delivery), contextlib.suppress(SinkError):
            while not self._stopping.is_set():
                self._news.clear()
                self.delivery.patiently(self._catch_up)
                with self._turn:
                    if not self._news.is_set():
                        self.idle.set()
                self._news.wait(_IDLE_SECONDS)

    def _catch_up(self) -> None:
        firing = self._firing() if self.route.stream == "alerts" and self.delivery.is_reminder_due else None
        for path in list(self._cursors):
            self._send_files(path)
        if firing is not None and firing == self._firing():  # Then the files said all that the state knows.
            self._reconcile(firing)
            self.delivery.remind(firing)

    def _firing(self) -> list[Event] | None:
        state = self._folder.read_state()
        if not state or not state.monitor or self._folder.is_committing(state):
            return None
        return list(filter(self.route.takes, state.reminders()))

    def _send_files(self, path: str) -> None:
        """Send what follows the cursor into one folder. Files that were deleted are passed over."""
        folder, stream = self._folder if path == OWN else OutputFolder(path), self.route.stream
        (first, sent), step = self._cursors[path], _EVENTS_PER_SEND[stream]
        for number in (number for number in folder.numbers(stream) if number >= first):
            sent = sent if number == first else 0
            events = events_in(folder, stream, number, sent, self._monitor)
            for start in range(0, len(events), step):
                self._send(events[start : start + step])
                with self._saving():
                    self._cursors[path] = [number, sent + min(start + step, len(events))]
            if self._cursors[path][0] < number:
                with self._saving():
                    self._cursors[path] = [number, 0]
        if path != OWN:
            with self._saving():
                del self._cursors[path]

    def _send(self, events: list[Event]) -> None:
        event, told = events[0], self._sent.firing.get(self.route.key)
        earlier = (told or {}).get(event["subject"])
        if not self.route.takes(event) and not (earlier and event["type"] == RESOLVED):
            return
        if earlier and event["type"] == FIRING and first_id(earlier) != first_id(event):
            self._send([withdrawal(earlier)])
        if self.delivery.send(events) and told is not None and event["type"] in (FIRING, RESOLVED):
            with self._saving():
                if event["type"] == FIRING:
                    told[event["subject"]] = without_evidence(event)
                elif earlier and first_id(earlier) == first_id(event):
                    del told[event["subject"]]

    def _reconcile(self, firing: list[Event]) -> None:
        """Make up for alerts that the sink never got: they were deleted, refused, replaced, or before its time."""
        if self.route.key not in self._sent.firing:  # A record of version 1, whose sink has had all the files.
            with self._saving():
                self._sent.firing[self.route.key] = {alert["subject"]: alert for alert in firing}
        told, ids = self._sent.firing[self.route.key], {alert["id"] for alert in firing}
        for alert in [alert for alert in told.values() if alert["id"] not in ids]:
            self._send([withdrawal(alert)])
        for alert in [alert for alert in firing if alert["subject"] not in told]:
            self._send([alert])
