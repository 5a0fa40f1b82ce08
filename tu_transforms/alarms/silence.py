"""The third rule of time: when absence is silence.

It is when 14 records were to be expected of the stream, or of a segment, and none has come, or when `Volume` finds far
fewer than usual. That shows only as windows close, so it is also silence when the clock says that none can close.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.belief import AGREEING
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.volume import (
    LEAST_TRAFFIC,
    RATE_MEMORY,
    REGULAR_WINDOWS,
    SILENT_RECORDS,
    THIN,
    Stretch,
    Volume,
)
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.seasons import STEADY, Traffic
from tu_transforms.drift.summary import OTHER_SEGMENTS, WINDOW_STEPS, Summary, WindowSummary
from tu_transforms.drift.tester import WindowTester
from tu_transforms.drift.windowing import Windowing
from tu_transforms.settings import NO_SEGMENT
from tu_transforms.timestamps import SECOND

_SHORTEST_OUTAGE, _LONGEST_OUTAGE = 10, 60  # An outage is waited out for two windows, within so many seconds.
_LEAST_WAIT_SECONDS = 45
_CUT_ERRORS = 2.5
_TREND = 0.04  # Traffic that falls by two fifths within a window moves its centre by this much.


def _centre(window: WindowSummary) -> float:
    return float(window.overall.elapsed) / WINDOW_STEPS / window.records


def _finding(usual: float, records: int = 0) -> tuple[str, dict[str, Any]]:
    against = f"against about {round(usual, 1):,g} a window"
    if not records:
        return f"no record has come, {against}", {"usual_count": usual}
    come = "record has" if records == 1 else "records have"
    return f"only {records:,} {come} come, {against}", {"usual_count": usual, "count": records}


@dataclass
class Silence:
    """How far the whole stream has come, and the alarm for its lack of records."""

    last: int | None = None
    """The index of the last window that had records."""
    volume: Volume = field(default_factory=Volume)
    seen: int = 0
    firing: dict[str, Any] | None = None
    outage: list[int] | None = None
    """The windows on either side of the last outage."""
    surplus: float = 0.0
    """The last window's records without a time that are more than it would hold. They belong to later ones."""
    centre: float = 0.5
    """How far into their window the records usually lie on average."""
    is_accepted: bool = False
    """Whether it is normal that nothing has come since the last window."""

    @property
    def rate(self) -> float:
        return self.volume.rate

    @property
    def silent_windows(self) -> float:
        """How many empty windows of average traffic are silence."""
        return (SILENT_RECORDS + 2 * self.surplus) / self.rate if self.rate else math.inf

    def due(self, season: Traffic, windowing: Windowing) -> int | None:
        """Return the window by whose end the alarm starts unless a record comes; None if it fires, or few ever came."""
        if self.last is None or self.firing or self.is_accepted or self.seen < AGREEING:
            return None
        wait = max(self.silent_windows, self.volume.patience + 1e-6)
        return self.volume.traffic(season, windowing).reaches(self.last + 1, wait)

    def go_back(self, index: int) -> bool:
        """Return to before a window, and say so, if it was empty and hardly anything has been judged since."""
        if self.last is None or index > self.last:
            return True
        if self.seen < AGREEING:
            self.last = None
            self.volume = Volume()
            self.seen = 0
            return True
        if self.outage is None:
            return False
        before, after = self.outage
        if not before < index < after or self.last - after >= REGULAR_WINDOWS:
            return False
        self.last = before
        self.outage = None
        if self.volume.lull:  # The outage was none, whether it seemed to be over or not.
            self.volume.lull = None
        else:
            del self.volume.past[-1:]
        return True

    def start(self, writer: AlertWriter, finding: str | None = None, season: Traffic = STEADY) -> list[Event]:
        """Start the alarm, unless it fires already. A `finding` says what else than empty windows is the cause."""
        if self.firing or self.is_accepted:
            return []
        first = None
        expected = self.rate
        if self.last is not None:
            traffic = self.volume.traffic(season, writer.policy.windowing)
            first = traffic.next_open(self.last)
            expected *= traffic.within(first, first)
        usual, facts = _finding(expected)
        return self._fire(writer, first, finding or usual, facts)

    def heard(
        self, window: WindowSummary, writer: AlertWriter, season: Traffic = STEADY, missed: float = 0, lost: float = 0
    ) -> list[Event]:
        """Take in the next window that has records, which may start the alarm or end it.

        Other alarms account for the records that have `missed` every window meanwhile, and for those that are `lost`
        with the segments whose silence starts in this one.
        """
        windowing = writer.policy.windowing
        index = window.index
        if self.last is not None and index <= self.last:  # It is the rest of a window that an earlier run judged.
            return []
        if self.seen < AGREEING and window.records >= SILENT_RECORDS:  # The first full window sets the rate.
            self.volume = Volume()
            self.last = None
        empty = self._take_gap(index, season, windowing)
        volume = self.volume

        busy = season.within(index, index)
        surplus = 0.0
        if self.seen >= AGREEING:
            surplus = min(float(window.overall.untimed), max(window.records - self.rate * max(busy, LEAST_TRAFFIC), 0))
        records = max(window.records - surplus + self.surplus, 1)
        usual = self.rate * busy
        is_explained = windowing.by_count or missed + lost > THIN * usual
        volume.take(Stretch(index, index, records, is_explained=is_explained), season, windowing)
        if lost > usual / 2 and busy >= LEAST_TRAFFIC:  # From now on the stream is what is left of it.
            volume.rate = records / busy
        is_cut_short = self._is_cut_short(window)
        self.surplus = surplus
        self.last = index
        self.seen += window.records
        self.is_accepted = False

        if self.firing and not (volume.lull and volume.lull.is_silence):
            alert = writer.resolved("silence", None, index, self.firing, "recovered", empty_windows=empty)
            self.firing = None
            return [alert]
        if self.firing or is_cut_short or not volume.lull or not volume.is_silent():
            return []
        volume.lull.is_silence = True
        expected = self.rate * volume.traffic(season, windowing).within(index, index)
        return self._fire(writer, index, *_finding(expected, window.records))

    def accept(self, closed: int | None) -> None:
        """End the alarm, and take the present volume for the usual one. `closed` is the last window that has closed."""
        self.firing = None
        has_stopped = closed != self.last or not (self.volume.lull and self.volume.lull.is_silence)
        if has_stopped:
            self.is_accepted = True
            self.volume.levels = []
        else:
            self.volume.accept()

    def is_unfinished(self, window: WindowSummary) -> bool:
        """Say whether a window's records lie earlier in it than is usual, by more than chance or a trend explains."""
        chance = _CUT_ERRORS / math.sqrt(12 * window.records)
        return _centre(window) < self.centre - max(min(chance, self.centre / 2), _TREND)

    def _take_gap(self, index: int, season: Traffic, windowing: Windowing) -> int:
        """Take in the empty windows before one, and return their number."""
        if self.last is None or index <= self.last + 1:
            return 0
        due = self.due(season, windowing)
        self.volume.take(Stretch(self.last + 1, index - 1), season, windowing)
        is_outage = self.firing or self.is_accepted or (due is not None and index > due)
        if is_outage and self.volume.lull:
            self.volume.lull.is_silence = True
            self.outage = [self.last, index]
        return index - self.last - 1

    def _is_cut_short(self, window: WindowSummary) -> bool:
        """Say whether a window's records lie so early in it that the input may just have ended there."""
        centre = _centre(window)
        is_early = centre < self.centre / 2
        if self.volume.lull is None:
            weight = max(1 - RATE_MEMORY, 1 / max(len(self.volume.levels), 1))
            self.centre += weight * (centre - self.centre)
        return is_early

    def _fire(self, writer: AlertWriter, index: int | None, finding: str, facts: dict[str, Any]) -> list[Event]:
        alert = writer.firing("silence", None, index, finding, facts)
        self.firing = remembered(alert)
        return [alert]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"volume": self.volume.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return dataclasses.replace(cls(**stored), volume=Volume.from_json(stored["volume"]))


@dataclass
class Absence:
    """How many records a segment has beside the others.

    Less is asked of it when the others have less, so a silence of the whole stream is not also one of each segment.
    """

    volume: Volume = field(default_factory=Volume)
    others: float = 0.0
    """Their usual records in a window of average traffic."""
    gap: int = 0
    """The windows in a row that had records, but none of the segment's."""

    @property
    def is_silence(self) -> bool:
        return bool(self.volume.lull and self.volume.lull.is_silence)

    def take(
        self, segment: str, window: WindowSummary, parts: Mapping[str | None, Summary], tester: WindowTester
    ) -> tuple[int, str, dict[str, Any]] | None:
        """Take in a window and its `parts`. If a silence starts, return its window, its finding and its facts."""
        index = window.index
        volume = self.volume
        own = parts.get(segment, Summary())
        records = int(own.records)
        self.gap = 0 if records else self.gap + 1
        is_all_invalid = records and records == own.invalid
        if segment in (NO_SEGMENT, OTHER_SEGMENTS) or (is_all_invalid and not volume.is_known):
            return None

        unreadable = parts[NO_SEGMENT].invalid if NO_SEGMENT in parts else 0
        others = float(window.records - records - unreadable)
        stream_busy = tester.norm(None).traffic.within(index, index)
        scale = min(others / max(self.others * stream_busy, 1e-9), 1)
        season = tester.norm(segment).traffic
        windowing = tester.policy.windowing
        volume.take(Stretch(index, index, records, scale), season, windowing)
        lull = volume.lull
        if lull is None and stream_busy >= LEAST_TRAFFIC:
            weight = max(1 - RATE_MEMORY**stream_busy, 1 / max(len(volume.levels), 1))
            self.others += weight * (others / stream_busy - self.others)

        if lull is None or lull.is_silence or not volume.is_silent():
            return None
        lull.is_silence = True
        expected = volume.rate * volume.traffic(season, windowing).within(index, index)
        since = None if lull.shortfall.records else lull.shortfall.since
        return index if since is None else since, *_finding(expected, records)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"volume": self.volume.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return dataclasses.replace(cls(**stored), volume=Volume.from_json(stored["volume"]))


class Stalls:
    """Notices by the wall clock, in seconds, that no window of a live stream can close."""

    def __init__(self, policy: AlarmPolicy, idle_after: float, stored: Mapping[str, Any] | None = None) -> None:
        stored = stored or {}
        window = policy.windowing.size / SECOND
        self._outage = idle_after + min(max(2 * window, _SHORTEST_OUTAGE), _LONGEST_OUTAGE)
        self._wait = max(3 * window + policy.lateness / SECOND + idle_after, _LEAST_WAIT_SECONDS)
        if policy.windowing.by_count:
            self._outage = idle_after + _LONGEST_OUTAGE
            self._wait = math.inf
        self._down_since: float | None = stored.get("down_since")
        self._waiting_since: float | None = stored.get("waiting_since")
        self._closed: int | None = stored.get("closed")

    def to_json(self) -> dict[str, Any]:
        return {"down_since": self._down_since, "waiting_since": self._waiting_since, "closed": self._closed}

    def finding(
        self, now: float, *, unreachable: list[str], has_read: bool | None, closed: int | None, rhythm: float = 0
    ) -> str | None:
        """Take in one round of polls, and say why no window closes, if that has lasted longer than the `rhythm`.

        `has_read` is None where the runner reads the source, and tells neither of records nor of outages.
        """
        if closed != self._closed:
            self._closed = closed
            self._waiting_since = self._down_since = None
        if unreachable:
            self._down_since = self._down_since or now
            if now - self._down_since >= self._outage:
                return f"{' and '.join(unreachable)} cannot be read, so no window is judged"
        else:
            self._down_since = None
        if has_read is False:
            return None
        self._waiting_since = self._waiting_since or now
        if now - self._waiting_since < max(self._wait, rhythm):
            return None
        stalled = f"no window has closed for {now - self._waiting_since:,.0f} seconds"
        if has_read is None:
            return f"{stalled}, since no message has come, the source cannot be read or a backlog holds them open"
        return f"records keep coming, but {stalled}, since their times stand still or a backlog holds the windows open"
