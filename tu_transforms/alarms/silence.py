"""The silence alarm: windows close without a record of the stream, or of a segment, where many were to be expected."""

from dataclasses import dataclass
from typing import Any

from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.drift.seasons import STEADY, Traffic

SILENT_RECORDS = 14  # The chance that none comes where 14 are expected is one in a million.
FEW = 25
"""Fewer records than this may all have wrong clocks, and so say nothing about where the stream is."""
_RATE_MEMORY = 0.9
_REGULAR_WINDOWS = 3
_LEAST_TRAFFIC = 0.25  # A few records in a closed hour must not pass for a huge rate.


def _finding(rate: float) -> tuple[str, dict[str, Any]]:
    return f"no record has come, against about {round(rate, 1):,g} a window", {"usual_count": rate}


@dataclass
class Silence:
    """The usual number of records in a window of average traffic, and the alarm for their absence."""

    last: int | None = None
    """The index of the last window that had records."""
    rate: float = 0.0
    seen: int = 0
    firing: dict[str, Any] | None = None
    outage: list[int] | None = None
    """The windows on either side of the last outage."""

    def due(self, traffic: Traffic) -> int | None:
        """Return the window by whose end the alarm starts unless a record comes; None if it fires, or few ever came."""
        if self.last is None or self.firing or self.seen < FEW:
            return None
        return traffic.reaches(self.last + 1, SILENT_RECORDS / self.rate)

    def go_back(self, index: int) -> bool:
        """Return to before a window, and say so, if it was empty and hardly anything has been judged since."""
        if self.last is None or index > self.last:
            return True
        if self.seen < FEW:
            self.last, self.rate, self.seen = None, 0, 0
        elif self.outage and self.outage[0] < index < self.outage[1] > self.last - _REGULAR_WINDOWS:
            self.last, self.outage = self.outage[0], None
        else:
            return False
        return True

    def start(self, writer: AlertWriter, finding: str | None = None, traffic: Traffic = STEADY) -> list[Event]:
        """Start the alarm, unless it fires already. A `finding` says what else than empty windows is the cause."""
        if self.firing:
            return []
        first = None if self.last is None else traffic.reaches(self.last + 1, 1e-6)  # Closed hours are no silence.
        usual, facts = _finding(self.rate * (1 if first is None else traffic.within(first, first)))
        alert = writer.firing("silence", None, first, finding or usual, facts)
        self.firing = remembered(alert)
        return [alert]

    def heard(self, index: int, records: int, writer: AlertWriter, traffic: Traffic = STEADY) -> list[Event]:
        """Take in the next window that has records, which ends the alarm."""
        alerts, empty = [], 0 if self.last is None else max(index - self.last - 1, 0)
        # An outage counts as at most three empty windows, so that a long one does not wipe out the usual rate.
        is_outage = self.firing or (empty and (due := self.due(traffic)) is not None and index > due)
        own, gap = max(traffic.within(index, index), _LEAST_TRAFFIC), traffic.within(index - empty, index - 1)
        elapsed, memory = own + (min(gap, 3) if is_outage else gap), _RATE_MEMORY
        if is_outage and self.last is not None:
            self.outage = [self.last, index]
        if self.firing:
            alerts.append(writer.resolved("silence", None, index, self.firing, "recovered", empty_windows=empty))
            self.firing = None
        if (self.seen < FEW and records >= SILENT_RECORDS) or not self.seen:  # The first full window sets the rate.
            memory, elapsed = 0, own
        self.rate = self.rate * memory**elapsed + (1 - memory**elapsed) * records / elapsed
        self.last, self.seen = index, self.seen + records
        return alerts


@dataclass
class Absence:
    """How many records a segment usually has beside the others, and for how long it has had none.

    `busy` is the segment's usual traffic in a window, where an average one has 1.

    It counts only windows that have records, so a silence of the whole stream is not also one of each segment.
    """

    rate: float = 0.0
    others: float = 0.0
    shared: int = 0
    """The windows in which the segment had valid records, and others had some too."""
    since: int = 0
    gap: int = 0
    missed: float = 0.0
    usual_gap: int = 0
    """The longest gap that raised no alarm. A segment that comes in bursts has such gaps from the start."""
    closed: int = 0
    """The windows of the gap in which the season brings none of its records."""

    def heard(self, records: int, others: int, busy: float, *, was_silent: bool) -> int:
        """Take in a window with valid records of the segment, and return how many before it had none."""
        whole, gap = self.gap, self.gap - self.closed
        self.gap, self.closed, self.missed = 0, 0, 0.0
        if not was_silent:
            self.usual_gap = max(self.usual_gap, gap)
        if others:
            weight = max(1 - _RATE_MEMORY, 1 / (self.shared + 1))
            self.rate += weight * (records / max(busy, _LEAST_TRAFFIC) / (1 if was_silent else 1 + gap) - self.rate)
            self.others += weight * (others - self.others)
            self.shared += 1
        return whole

    def missing(self, index: int, others: int, busy: float) -> tuple[str, dict[str, Any]] | None:
        """Take in a window without the segment. Return the finding and its facts, if that makes it silent."""
        self.since, self.gap = self.since if self.gap > self.closed else index, self.gap + 1
        self.closed += not busy
        if self.shared < _REGULAR_WINDOWS:
            return None
        self.missed += self.rate * busy * min(others / self.others, 1)  # Little is expected of a window cut short.
        is_long = self.missed >= SILENT_RECORDS and self.gap - self.closed > 2 * self.usual_gap
        return _finding(self.rate * busy) if is_long else None
