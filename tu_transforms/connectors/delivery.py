"""Sending one sink its events, in order and at least once, and seeing to it that it knows which alarms are firing."""

import contextlib
import copy
import hashlib
import json
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from tu_transforms import retry
from tu_transforms.alarms.alerts import first_id, withdrawal
from tu_transforms.alarms.events import FIRING, RESOLVED, Event, severity
from tu_transforms.connectors import incidents
from tu_transforms.connectors.addresses import Address, WebhookAddress
from tu_transforms.connectors.opening import open_sink
from tu_transforms.connectors.pagerduty import PagerDutySink
from tu_transforms.connectors.refusals import Refusals
from tu_transforms.connectors.sink import Refused, SinkError
from tu_transforms.errors import SettingsError
from tu_transforms.output.deliveries import OWN, Cursor, Deliveries
from tu_transforms.output.folder import OutputFolder, listing
from tu_transforms.scoring.scores import flag_events, read_flagged
from tu_transforms.settings import CRITICAL, WARNING
from tu_transforms.storage import files

POLL_SECONDS = 5
_REMIND_SECONDS = 60
_REFUSED_SECONDS = 5  # An alert that is refused for this long is set aside, so that it holds up no other alarm.
_RETRY_SECONDS = 15
_FLAGS_PER_SEND = 1000
_LOG = logging.getLogger(__name__)
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Route:
    """Sends the stream `alerts`, or the flagged rows of `scores`, to an address."""

    stream: str
    address: Address
    min_severity: str = WARNING

    def __post_init__(self) -> None:
        if self.stream == "scores" and isinstance(self.address, WebhookAddress):
            raise SettingsError("A webhook takes alerts only. Send `flags` to Kafka, Pub/Sub or files.")

    def takes(self, event: Event) -> bool:
        return self.min_severity == WARNING or severity(event["data"]) == CRITICAL

    @property
    def key(self) -> str:
        """Names the route in stored files, without its secrets."""
        whole = self.address.url if isinstance(self.address, WebhookAddress) else str(self.address)
        return f"{self.stream}-{hashlib.sha256(whole.encode()).hexdigest()[:16]}"


@dataclass
class Ledger:
    """What the deliveries of one output share."""

    folder: OutputFolder
    monitor_name: str
    sent: Deliveries
    stop: threading.Event = field(default_factory=threading.Event)
    _saved: Deliveries | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Let one thread change `sent`, and then save it."""
        with self._lock:
            yield
            # After a stop, the folder may be another monitor's.
            if self.sent != self._saved and not self.stop.is_set():
                self.folder.write_deliveries(self.sent)
                self._saved = copy.deepcopy(self.sent)

    def events_in(self, path: str, skip: int = 0) -> list[Event]:
        """Return the events of an output file, after the first `skip`."""
        content = files.read(path)
        if path.endswith(".parquet"):
            return flag_events(read_flagged(content).slice(skip), self.monitor_name)
        return [json.loads(line) for line in content.splitlines()[skip:]]


class Delivery(threading.Thread):
    """The thread of one route. It gives up only when the ledger says stop."""

    def __init__(self, route: Route, ledger: Ledger) -> None:
        super().__init__(daemon=True)
        self.route = route
        self.idle = threading.Event()
        self._ledger = ledger
        self._cursors = ledger.sent.cursors[route.key]
        self._told = ledger.sent.firing[route.key]
        self._kept = ledger.sent.refused[route.key]
        self._alerts = Refusals(str(route.address), self._kept, self._offer_alert, ledger.changing)
        self._sink = open_sink(route.address)
        # Reading the events may fail too, in any way that a file system can. Only a stop ends the attempts.
        self._attempts = retry.attempts(Exception, math.inf, cancel=ledger.stop, on_failure=self._failed)
        self._news = threading.Event()
        self._waking = threading.Lock()
        self._finished: dict[str, files.Entry] = {}
        self._reminded_at = -math.inf
        self._retried_at = -math.inf
        self._outages = retry.OutageLog()
        self._is_failing = False
        self._refuses_reminders = False

    @property
    def is_up(self) -> bool:
        return not (self._is_failing or self._kept or self._refuses_reminders)

    def wake(self) -> None:
        with self._waking:
            self.idle.clear()
            self._news.set()

    def run(self) -> None:
        with contextlib.closing(self._sink), contextlib.suppress(Exception):
            while not self._ledger.stop.is_set():
                self._news.clear()
                self._patiently(self._catch_up)
                with self._waking:
                    if not self._news.is_set():
                        self.idle.set()
                self._news.wait(POLL_SECONDS)

    def _patiently(self, work: Callable[..., _Result], *arguments: object) -> _Result:
        """Repeat some work until it succeeds. Meanwhile the sink counts as down."""
        result = self._attempts.copy()(work, *arguments)
        self._is_failing = False
        return result

    def _failed(self, error: BaseException | None) -> None:
        if not self._is_failing and not self._ledger.stop.is_set():
            _LOG.warning("Cannot deliver to %s, and will keep trying: %s", self.route.address, error)
        self._is_failing = True

    def _catch_up(self) -> None:
        folder = self._ledger.folder
        is_reminder_due = self.route.stream == "alerts" and time.monotonic() - self._reminded_at >= _REMIND_SECONDS
        firing = folder.firing() if is_reminder_due else None
        if time.monotonic() - self._retried_at >= _RETRY_SECONDS:
            self._alerts.retry()
            self._retried_at = time.monotonic()
        for path in [path for path in self._cursors if path != OWN]:
            self._send_queue(path, self._cursors[path])
            with self._ledger.changing():
                del self._cursors[path]
        self._send_queue(folder.stream(self.route.stream), self._cursors[OWN])
        if firing is not None and firing == folder.firing():  # Then the files said all that the state knows.
            self._reconcile(list(filter(self.route.takes, firing)))
            self._reminded_at = time.monotonic()

    def _send_queue(self, path: str, cursor: Cursor) -> None:
        """Send what follows a cursor. Files that were deleted are passed over."""
        entries = listing(path)
        for name in cursor.unsent(entries):
            if self._finished.get(name) != entries[name]:
                self._send_file(entries[name].path, name, cursor)
        self._finished = {name: entries[name] for name in cursor if name in entries}

    def _send_file(self, path: str, name: str, cursor: Cursor) -> None:
        events = self._ledger.events_in(path, cursor.get(name, 0))
        with self._ledger.changing():
            cursor.begin(name)
        if self.route.stream == "alerts":
            for alert in events:
                self._send_alert(alert)
                with self._ledger.changing():
                    cursor[name] += 1
        else:
            for start in range(0, len(events), _FLAGS_PER_SEND):
                self._patiently(self._unless_stopped, self._sink.send, events[start : start + _FLAGS_PER_SEND])
            # Flags count only once all have gone, since a cluster may write their file again in another order.
            with self._ledger.changing():
                cursor[name] += len(events)
        with self._ledger.changing():
            cursor.finish(name)

    def _send_alert(self, alert: Event) -> None:
        ends_known = alert["type"] == RESOLVED and alert["subject"] in self._told
        if ends_known or self.route.takes(alert):
            self._alerts.send(alert)

    def _offer_alert(self, alert: Event) -> bool:
        """Say whether the sink takes an alert."""
        known = self._told.get(alert["subject"])
        if known and alert["type"] == FIRING and first_id(known) != first_id(alert):
            self._offer_alert(withdrawal(known))
        if not self._patiently(self._is_taken, self._tell, [alert]):
            return False
        with self._ledger.changing():
            incidents.note(self._told, alert)
        return True

    def _tell(self, alerts: list[Event]) -> None:
        if isinstance(self._sink, PagerDutySink):  # Only the stored record knows the alarms of earlier runs.
            self._sink.page(alerts[0], self._told)
        else:
            self._sink.send(alerts)

    def _reconcile(self, firing: list[Event]) -> None:
        """Make up for alerts that the sink never got: they were deleted, given up, replaced, or before its time."""
        ids = {alert["id"] for alert in firing}
        for alert in list(self._told.values()):
            if alert["id"] not in ids and alert["subject"] not in self._kept:
                self._send_alert(withdrawal(alert))
        for alert in firing:
            if alert["subject"] not in self._told and alert["subject"] not in self._kept:
                self._send_alert(alert)
        is_needed = bool(firing) and self._sink.forgets
        self._refuses_reminders = is_needed and not self._patiently(self._is_taken, self._sink.remind, firing)

    def _is_taken(self, send: Callable[[list[Event]], None], alerts: list[Event]) -> bool:
        """Send some alerts, and return False if the sink keeps refusing them. Any other failure is raised."""
        patience = 0 if self._kept or self._refuses_reminders else _REFUSED_SECONDS
        try:
            retry.attempts(Refused, patience)(self._unless_stopped, send, alerts)
        except Refused as error:
            text = f"{self.route.address} refuses the alert {alerts[0]['id']} ({error}). It will be tried again."
            self._outages.warn("refused", text)
            return False
        return True

    def _unless_stopped(self, send: Callable[[list[Event]], None], events: list[Event]) -> None:
        if self._ledger.stop.is_set():
            raise SinkError("the monitor is stopping")
        send(events)
