"""Telling the sinks that the output cannot be written. Their usual way leads through that output."""

import contextlib
import math
import threading
import time

from tu_transforms import retry
from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.opening import open_sink
from tu_transforms.output.state import RunState
from tu_transforms.runs.config import RunConfig
from tu_transforms.timestamps import SECOND

_CAUSE = "output"
_PATIENCE_SECONDS = 10
_REMIND_SECONDS = 60


class OutputOutage:
    """The alarm `silence/output`. Its resolution is saved and sent as any alert is, once the output works again."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._log = retry.OutageLog()
        self._since = math.inf
        self._over = threading.Event()
        self._senders: list[threading.Thread] = []
        self._resolution: Event | None = None

    def failed(self, error: BaseException | None, state: RunState) -> None:
        """Take note of an attempt to save that has failed."""
        self._log.failed(error)
        now = time.time()
        self._since = min(self._since, now)
        if self._resolution or now - self._since < _PATIENCE_SECONDS:
            return
        policy = self._config.policy
        writer = AlertWriter(policy, state.run.reference_id, str(self._since))
        index = None if policy.windowing.by_count else int(now * SECOND) // policy.windowing.size - 1
        finding = f"the output cannot be written, so no result is saved and no other alert is sent: {error}"
        alert = writer.firing("silence", None, index, finding.rstrip("."), {"cause": _CAUSE})
        self._resolution = writer.resolved("silence", None, index, remembered(alert), "recovered")
        routes = [route for route in self._config.routes if route.stream == "alerts"]
        self._senders = [threading.Thread(target=self._tell, args=[route, alert], daemon=True) for route in routes]
        for sender in self._senders:
            sender.start()

    def end(self) -> list[Event]:
        """Take note that saving works, and return the resolution if the alarm had started."""
        self._over.set()
        for sender in self._senders:
            sender.join()
        resolution = self._resolution
        self._since = math.inf
        self._over.clear()
        self._senders = []
        self._resolution = None
        return [resolution] if resolution else []

    def _tell(self, route: Route, alert: Event) -> None:
        attempts = retry.attempts(Exception, math.inf, cancel=self._over)
        with contextlib.suppress(Exception), contextlib.closing(attempts.copy()(open_sink, route.address)) as sink:
            attempts.copy()(sink.send, [alert])
            while sink.forgets and not self._over.wait(_REMIND_SECONDS):
                attempts.copy()(sink.remind, [alert])
