"""The third rule of time: when absence is silence.

It is when 14 records were to be expected of the stream, or of a segment, and none has come. That shows only as
windows close, so it is also silence when the clock says that none can close.
"""

import math
from dataclasses import dataclass
from typing import Any

from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.belief import AGREEING
from tu_transforms.alarms.events import Event
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.seasons import STEADY, Traffic
from tu_transforms.drift.summary import WindowSummary
from tu_transforms.timestamps import SECOND

SILENT_RECORDS = 14  # The chance that none comes where 14 are expected is one in a million.
_RATE_MEMORY = 0.9
_REGULAR_WINDOWS = 3
_LEAST_TRAFFIC = 0.25  # A few records in a closed hour must not pass for a huge rate.
_SHORTEST_OUTAGE, _LONGEST_OUTAGE = 10, 60  # An outage is waited out for two windows, within so many seconds.
_LEAST_WAIT_SECONDS = 45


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
    surplus: float = 0.0
    """The last window's records without a time that are more than it would hold. They belong to later ones."""

    @property
    def silent_windows(self) -> float:
        """How many empty windows of average traffic are silence."""
        return (SILENT_RECORDS + 2 * self.surplus) / self.rate if self.rate else math.inf

    def due(self, traffic: Traffic) -> int | None:
        """Return the window by whose end the alarm starts unless a record comes; None if it fires, or few ever came."""
        if self.last is None or self.firing or self.seen < AGREEING:
            return None
        return traffic.reaches(self.last + 1, self.silent_windows)

    def go_back(self, index: int) -> bool:
        """Return to before a window, and say so, if it was empty and hardly anything has been judged since."""
        if self.last is None or index > self.last:
            return True
        if self.seen < AGREEING:
            self.last, self.rate, self.seen = None, 0, 0
            return True
        if self.outage is None:
            return False
        before, after = self.outage
        if not before < index < after or self.last - after >= _REGULAR_WINDOWS:
            return False
        self.last = before
        self.outage = None
        return True

    def start(self, writer: AlertWriter, finding: str | None = None, traffic: Traffic = STEADY) -> list[Event]:
        """Start the alarm, unless it fires already. A `finding` says what else than empty windows is the cause."""
        if self.firing:
            return []
        first = None
        expected = self.rate
        if self.last is not None:
            first = traffic.next_open(self.last)
            expected *= traffic.within(first, first)
        usual, facts = _finding(expected)
        alert = writer.firing("silence", None, first, finding or usual, facts)
        self.firing = remembered(alert)
        return [alert]

    def heard(self, window: WindowSummary, writer: AlertWriter, traffic: Traffic = STEADY) -> list[Event]:
        """Take in the next window that has records, which ends the alarm."""
        index = window.index
        empty = 0 if self.last is None else max(index - self.last - 1, 0)
        own = max(traffic.within(index, index), _LEAST_TRAFFIC)
        gap = traffic.within(index - empty, index - 1)
        due = self.due(traffic)
        if self.last is not None and (self.firing or (empty and due is not None and index > due)):
            self.outage = [self.last, index]
            gap = min(gap, _REGULAR_WINDOWS)  # A long outage must not wipe out the usual rate.

        surplus = 0.0
        if self.seen >= AGREEING:
            surplus = min(float(window.overall.untimed), max(window.records - self.rate * own, 0))
        records = window.records - surplus
        if not self.seen or (self.seen < AGREEING and records >= SILENT_RECORDS):  # The first full window sets it.
            self.rate = records / own
        else:
            memory = _RATE_MEMORY ** (own + gap)
            self.rate = memory * self.rate + (1 - memory) * (records + self.surplus) / (own + gap)
        self.surplus = surplus
        self.last = index
        self.seen += window.records

        if not self.firing:
            return []
        alert = writer.resolved("silence", None, index, self.firing, "recovered", empty_windows=empty)
        self.firing = None
        return [alert]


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

    def heard(self, records: int, others: int, busy: float, *, was_silent: bool) -> None:
        """Take in a window with records of the segment, of which so many are valid."""
        gap = 0 if was_silent else self.gap - self.closed
        self.usual_gap = max(self.usual_gap, gap)
        self.gap = self.closed = 0
        self.missed = 0.0
        if records and others:
            weight = max(1 - _RATE_MEMORY, 1 / (self.shared + 1))
            self.rate += weight * (records / max(busy, _LEAST_TRAFFIC) / (1 + gap) - self.rate)
            self.others += weight * (others - self.others)
            self.shared += 1

    def missing(self, index: int, others: int, busy: float) -> tuple[str, dict[str, Any]] | None:
        """Take in a window without the segment. Return the finding and its facts, if that makes it silent."""
        if self.gap == self.closed:
            self.since = index
        self.gap += 1
        self.closed += not busy
        if self.shared < _REGULAR_WINDOWS:
            return None
        self.missed += self.rate * busy * min(others / self.others, 1)  # Little is expected of a window cut short.
        if self.missed < SILENT_RECORDS or self.gap - self.closed <= 2 * self.usual_gap:
            return None
        return _finding(self.rate * busy)


class Stalls:
    """Notices by the wall clock, in seconds, that no window of a live stream can close."""

    def __init__(self, policy: AlarmPolicy, idle_after: float) -> None:
        window = policy.windowing.size / SECOND
        self._outage = idle_after + min(max(2 * window, _SHORTEST_OUTAGE), _LONGEST_OUTAGE)
        self._wait = max(3 * window + policy.lateness / SECOND + idle_after, _LEAST_WAIT_SECONDS)
        if policy.windowing.by_count:
            self._outage = idle_after + _LONGEST_OUTAGE
            self._wait = math.inf
        self._down_since: float | None = None
        self._waiting_since: float | None = None
        self._closed: int | None = None

    def finding(self, now: float, *, unreachable: list[str], has_read: bool, closed: int | None) -> str | None:
        """Take in one round of polls, and say why no window closes, if that has lasted."""
        if closed != self._closed:
            self._closed = closed
            self._waiting_since = self._down_since = None
        if unreachable:
            self._down_since = self._down_since or now
            if now - self._down_since >= self._outage:
                return f"{' and '.join(unreachable)} cannot be read, so no window is judged"
        else:
            self._down_since = None
        if has_read:
            self._waiting_since = self._waiting_since or now
            if now - self._waiting_since >= self._wait:
                return (
                    f"records keep coming, but no window has closed for {now - self._waiting_since:,.0f} seconds, "
                    "since their times stand still or a backlog holds the windows open"
                )
        return None
