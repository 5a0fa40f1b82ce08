"""All that a `WindowedMonitor` remembers, and its form in JSON."""

import collections
import math
from dataclasses import dataclass, field
from typing import Any, Self

from tu_transforms.alarms import events
from tu_transforms.alarms.rows import Judged
from tu_transforms.alarms.segment import SegmentAlarms
from tu_transforms.alarms.silence import Silence
from tu_transforms.drift.slow_drift import RecentWindows
from tu_transforms.drift.summary import UNPLACED, Summary, WindowSummary
from tu_transforms.drift.windowing import Windowing

Firing = tuple[str, str | None, dict[str, Any]]
"""An alarm's kind and segment, and what it keeps of the alert that started it."""


@dataclass
class MonitorState:
    """The open windows and the alarms of one stream."""

    closed: int | None = None
    """The index of the last window that has closed, with or without records."""
    open: dict[int, WindowSummary] = field(default_factory=dict)
    silence: Silence = field(default_factory=Silence)
    segments: dict[str | None, SegmentAlarms] = field(default_factory=dict)
    """None stands for the whole stream."""
    unplaced: WindowSummary = field(default_factory=lambda: WindowSummary(UNPLACED))
    """What has missed every window since the last one was judged."""
    mark: str = ""
    """That of the last window that was judged."""
    totals: collections.Counter[str] = field(default_factory=collections.Counter)
    owed: Judged = field(default_factory=lambda: Judged([], []))
    """What a hand-over from another run left to be written. It comes out with the first result, and is not stored."""

    def firing(self) -> list[Firing]:
        found: list[Firing] = [("silence", None, self.silence.firing)] if self.silence.firing else []
        for segment, alarms in self.segments.items():
            found += [(kind, segment, alarm.firing) for kind, alarm in alarms.alarms.items() if alarm.firing]
        return found

    def hand_over(self, first: float = -math.inf) -> None:
        """Leave the open windows from `first` on to another reference, which cannot read their sums."""
        self.open |= {index: window.for_another_reference() for index, window in self.open.items() if index >= first}

    def forget_recent(self) -> None:
        """Drop the sums of judged windows, as another reference takes over. The alarms stay."""
        for alarms in self.segments.values():
            alarms.drift, alarms.gathered = RecentWindows(), Summary()

    def next_ordinal(self, windowing: Windowing) -> int:
        """In count windows, return the place of the next record."""
        waiting = sum(window.overall.records for window in self.open.values())
        return waiting + (0 if self.closed is None else windowing.end(self.closed))

    def to_json(self) -> dict[str, Any]:
        alarms: dict[str, Any] = {
            "last": self.silence.last,
            "rate": self.silence.rate,
            "seen": self.silence.seen,
            "silence": self.silence.firing,
            "tracks": [[segment, alarms.to_json()] for segment, alarms in self.segments.items()],
            "firing": [events.subject(kind, segment) for kind, segment, _ in self.firing()],
        }
        windows = [window.to_json() for window in self.open.values()]
        alarms |= {"unplaced": self.unplaced.to_json(), "mark": self.mark, "outage": self.silence.outage}
        return {"totals": dict(self.totals), "watch": alarms, "closed": self.closed, "open": windows}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Undo `to_json`. A cluster's state of version 1 has its totals under `watch`."""
        alarms = stored["watch"]
        return cls(
            closed=stored["closed"],
            open={window["index"]: WindowSummary.from_json(window) for window in stored["open"]},
            silence=Silence(alarms["last"], alarms["rate"], alarms["seen"], alarms["silence"], alarms.get("outage")),
            segments={segment: SegmentAlarms.from_json(found) for segment, found in alarms["tracks"]},
            unplaced=WindowSummary.from_json(alarms["unplaced"]) if "unplaced" in alarms else WindowSummary(UNPLACED),
            mark=alarms.get("mark", ""),
            totals=collections.Counter(stored.get("totals", alarms.get("totals"))),
        )
