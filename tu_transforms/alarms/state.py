"""All that a `Judge` remembers, and its form in JSON."""

import collections
import copy
import math
from dataclasses import dataclass, field
from typing import Any, Self

from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.belief import Reach
from tu_transforms.alarms.groups import GroupAlarms
from tu_transforms.alarms.labels import LabelAlarms
from tu_transforms.alarms.past import Past, Stretch
from tu_transforms.alarms.rows import Judged, window_rows
from tu_transforms.alarms.segment import RecentWindows, SegmentAlarms
from tu_transforms.alarms.silence import Silence
from tu_transforms.alarms.skew import Skew
from tu_transforms.drift.summary import UNPLACED, Summary, WindowSummary
from tu_transforms.drift.tester import WindowTester
from tu_transforms.drift.windowing import Windowing

Firing = tuple[str, str | None, dict[str, Any]]
"""An alarm's kind and segment, and what it keeps of the alert that started it."""


@dataclass
class MonitorState:
    """The open windows and the alarms of one stream."""

    reference_id: str = ""
    """The reference that judged the last window."""
    columns: list[dict[str, Any]] = field(default_factory=list)
    """Its columns, as `Signals.described` gives them."""
    closed: int | None = None
    """The index of the last window that has closed, with or without records."""
    unsealed: int = 0
    """How many of the last closed windows take further records, since it was the end of an input that closed them."""
    past: Past = field(default_factory=Past)
    open: dict[int, WindowSummary] = field(default_factory=dict)
    silence: Silence = field(default_factory=Silence)
    segments: dict[str | None, SegmentAlarms] = field(default_factory=dict)
    """None stands for the whole stream."""
    groups: GroupAlarms = field(default_factory=GroupAlarms)
    skew: Skew = field(default_factory=Skew)
    labels: LabelAlarms = field(default_factory=LabelAlarms)
    unplaced: WindowSummary = field(default_factory=lambda: WindowSummary(UNPLACED))
    """What has missed every window since the last one was judged."""
    mark: str = ""
    """That of the last window that was judged."""
    totals: collections.Counter[str] = field(default_factory=collections.Counter)
    owed: Judged = field(default_factory=lambda: Judged([], []))
    """What a hand-over from another run left to be written. It comes out with the first result, and is not stored."""

    @property
    def sealed(self) -> int | None:
        """The last window whose records are late."""
        return None if self.closed is None else self.closed - self.unsealed

    def is_sealed(self, index: int) -> bool:
        """Say whether the records of that window are late."""
        return self.sealed is not None and index <= self.sealed

    def unseal(self, after: int) -> None:
        """Let the closed windows after that one take further records."""
        self.unsealed = 0 if self.closed is None else max(self.closed - after, 0)

    def go_back(self, last: int | None) -> None:
        """Take a window, or none, for the last that has had records and that has closed."""
        self.closed = self.silence.last = last
        self.unsealed = 0
        self.past.forget_after(last)
        self.silence.volume.lull = None

    def firing(self) -> list[Firing]:
        found: list[Firing] = [("silence", None, self.silence.firing)] if self.silence.firing else []
        for segment, alarms in self.segments.items():
            found += [(kind, segment, firing) for kind, firing in alarms.firing()]
        found += [("shift", None, firing) for firing in self.groups.firing.values()]
        found += [("skew", None, self.skew.firing)] if self.skew.firing else []
        return found + self.labels.firing()

    def reach(self, windowing: Windowing) -> Reach:
        return Reach(windowing, self.silence.last, self.silence.silent_windows)

    def use_reference(self, tester: WindowTester) -> None:
        """Drop the sums of judged windows if another reference made them. The alarms and the columns' shapes stay."""
        calibration = tester.calibration
        if calibration.reference_id != self.reference_id:
            self.groups.forget()
            for segment, alarms in self.segments.items():
                alarms.recent = RecentWindows()
                alarms.gathered = Summary()
                if memory := alarms.shifts.memory:
                    fresh = tester.norm(segment).memory
                    alarms.shifts.memory = memory.for_signals(calibration.signals, self.columns, fresh)
        self.reference_id = calibration.reference_id
        self.columns = calibration.signals.described()

    def next_ordinal(self, windowing: Windowing) -> int:
        """In count windows, return the place of the next record."""
        waiting = sum(window.records for window in self.open.values())
        return waiting + (0 if self.closed is None else windowing.end(self.closed))

    def superseded(self, writer: AlertWriter, *, same_stream: bool, cause: str) -> "MonitorState":
        """Return the state after ending the alarms, and writing the open windows without a verdict.

        `writer` is the earlier run's. With the `same_stream`, which means the same name and window length, the
        silence alarm and the place in time carry over.
        """
        windowing = writer.policy.windowing
        kept = MonitorState(totals=self.totals, owed=copy.deepcopy(self.owed))
        for kind, segment, firing in self.firing():
            if same_stream and (kind, segment) == ("silence", None):
                continue
            index = self.silence.last
            if index is not None and kind == "silence":
                index += 1
            kept.owed.alerts.append(writer.resolved(kind, segment, index, firing, cause))
        for window in self.open.values():
            kept.owed.rows.extend(window_rows(window, windowing, writer.reference_id))
        if same_stream:
            kept.closed = self.closed
            kept.unsealed = self.unsealed
            kept.past = copy.deepcopy(self.past)
            kept.silence = copy.deepcopy(self.silence)
            kept.mark = self.mark
            for index in sorted(self.open):  # These windows are not judged, but neither were they silent.
                if self.reach(windowing).believes(index, self.open):
                    kept.owed.alerts.extend(kept.silence.heard(self.open[index], writer, missed=math.inf))
        return kept

    def to_json(self) -> dict[str, Any]:
        return {
            "reference_id": self.reference_id,
            "columns": self.columns,
            "closed": self.closed,
            "unsealed": self.unsealed,
            "past": [list(stretch) for stretch in self.past.stretches],
            "open": [window.to_json() for window in self.open.values()],
            "silence": self.silence.to_json(),
            "segments": [[segment, alarms.to_json()] for segment, alarms in self.segments.items()],
            "groups": self.groups.to_json(),
            "skew": dict(vars(self.skew)),
            "labels": self.labels.to_json(),
            "unplaced": self.unplaced.to_json(),
            "mark": self.mark,
            "totals": dict(self.totals),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            reference_id=stored["reference_id"],
            columns=stored["columns"],
            closed=stored["closed"],
            unsealed=stored["unsealed"],
            past=Past([Stretch(*stretch) for stretch in stored["past"]]),
            open={window["index"]: WindowSummary.from_json(window) for window in stored["open"]},
            silence=Silence.from_json(stored["silence"]),
            segments={segment: SegmentAlarms.from_json(found) for segment, found in stored["segments"]},
            groups=GroupAlarms.from_json(stored["groups"]),
            skew=Skew(**stored["skew"]),
            labels=LabelAlarms.from_json(stored["labels"]),
            unplaced=WindowSummary.from_json(stored["unplaced"]),
            mark=stored["mark"],
            totals=collections.Counter(stored["totals"]),
        )
