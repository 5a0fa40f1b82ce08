"""The silence alarm: windows close without a record, where many were to be expected."""

import math
from dataclasses import dataclass
from typing import Any

from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event

_RATE_MEMORY = 0.9
_SILENT_RECORDS = 14  # The chance that none comes where 14 are expected is one in a million.


@dataclass
class Silence:
    """The usual number of records in a window, and the alarm for their absence."""

    last: int | None = None
    """The index of the last window that had records."""
    rate: float = 0.0
    seen: int = 0
    firing: dict[str, Any] | None = None

    @property
    def due(self) -> int | None:
        """The window by whose end the alarm starts unless a record comes. None if it fires, or too few ever came."""
        if self.last is None or self.firing or self.seen < _SILENT_RECORDS:
            return None
        return self.last + max(1, math.ceil(_SILENT_RECORDS / self.rate - 1e-9))

    def empty_through(self, index: int, writer: AlertWriter) -> list[Event]:
        """Take note that the windows after `last`, up to that one, have closed without a record."""
        if self.last is None or self.due is None or index < self.due:
            return []
        finding = f"no record has come, against about {round(self.rate, 1):,g} a window"
        alert = writer.firing("silence", None, self.last + 1, finding, {"usual_count": self.rate})
        self.firing = remembered(alert)
        return [alert]

    def heard(self, index: int, records: int, writer: AlertWriter) -> list[Event]:
        """Take in the next window that has records. A gap before it starts the alarm, and the window ends it."""
        alerts, empty = self.empty_through(index - 1, writer), 0 if self.last is None else index - self.last - 1
        if self.firing:
            alerts.append(writer.resolved("silence", None, index, self.firing, "recovered", {"empty_windows": empty}))
            self.firing = None
        # An outage counts as at most three empty windows, so that a long one does not wipe out the usual rate.
        elapsed, memory = 1 + (min(empty, 3) if alerts else empty), _RATE_MEMORY
        if self.seen < _SILENT_RECORDS <= records or not self.seen:  # The first full window sets the rate by itself.
            memory, elapsed = 0, 1
        self.rate = self.rate * memory**elapsed + (1 - memory**elapsed) * records / elapsed
        self.last, self.seen = index, self.seen + records
        return alerts
