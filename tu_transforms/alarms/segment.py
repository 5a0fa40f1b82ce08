"""The alarms of the whole stream, or of one segment."""

from dataclasses import dataclass, field
from typing import Any

from tu_transforms.alarms.alarm import Alarm, Context
from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.shifts import Shifts
from tu_transforms.alarms.silence import Absence
from tu_transforms.alarms.verdict import KINDS, Signs, Verdict
from tu_transforms.drift.summary import MIN_RECORDS, Summary
from tu_transforms.settings import CRITICAL

ALARM_KINDS = (*KINDS, "silence")
_SINGLE = [kind for kind in ALARM_KINDS if kind != "shift"]
_MEMORY = 0.9
_MIN_RECENT_WINDOWS = 5


@dataclass
class RecentWindows:
    """Calm windows, each weighing 0.9 times as much as the next. They show drift that is too weak for any one.

    A CUSUM of the windows' p-values would not do. They share one calibration set, so its error would add up.
    """

    total: Summary = field(default_factory=Summary)
    squared_weights: float = 0
    windows: int = 0

    def add(self, summary: Summary) -> Summary:
        """Take in a window, and return the summary of as many plain records as have the same variance as all."""
        self.total = self.total.scaled(_MEMORY) + summary.scaled(1)
        self.squared_weights = self.squared_weights * _MEMORY**2 + summary.count
        self.windows += 1
        if self.windows < _MIN_RECENT_WINDOWS or not self.squared_weights:
            return Summary()
        return self.total.scaled(self.total.count / self.squared_weights) + Summary(examples=summary.examples.quoted())


@dataclass
class SegmentAlarms:
    """An alarm of each kind, and what their tests remember of earlier windows."""

    seen: int = 0
    alarms: dict[str, Alarm] = field(default_factory=lambda: {kind: Alarm() for kind in _SINGLE})
    shifts: Shifts = field(default_factory=Shifts)
    recent: RecentWindows = field(default_factory=RecentWindows)
    absence: Absence = field(default_factory=Absence)
    gathered: Summary = field(default_factory=Summary)
    """The windows that were too small to judge, which are judged together once they have enough records."""

    def firing(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the kind of each alarm that fires, and what it keeps of its latest alert."""
        alarms = [*self.alarms.items(), *(("shift", alarm) for alarm in self.shifts.alarms.values())]
        return [(kind, alarm.firing) for kind, alarm in alarms if alarm.firing]

    def gather(self, summary: Summary) -> Summary:
        """Return what to judge now: a window, or several small ones together, or an empty summary."""
        if summary.records < MIN_RECORDS:
            summary = self.gathered + summary
        if summary.records < MIN_RECORDS:
            self.gathered = summary
            return Summary()
        self.gathered = Summary()
        return summary

    def step(self, kind: str, context: Context, verdict: Verdict) -> list[Event]:
        """Move one alarm on by the next verdict, and return its alert if there is one."""
        alarm = self.alarms[kind]
        signs = verdict.signs(kind)
        if signs is None:
            return []
        return alarm.follow(kind, context, verdict, signs, verdict.impact, verdict.impact.severity(kind))

    def start_invalid(self, context: Context, verdict: Verdict) -> list[Event]:
        """Start the `invalid` alarm between two windows, unless it fires already."""
        alarm = self.alarms["invalid"]
        alarm.streak = 0
        return [] if alarm.firing else [alarm.fire("invalid", context, verdict, verdict.impact, CRITICAL)]

    def heard(
        self, writer: AlertWriter, segment: str, index: int, records: int, others: int, busy: float
    ) -> list[Event]:
        """Take in a window that has records of the segment, of which `records` are valid."""
        alerts = []
        if self.alarms["silence"].firing:
            alerts.append(
                self.alarms["silence"].resolve("silence", writer, segment, index, empty_windows=self.absence.gap)
            )
        self.absence.heard(records, others, busy, was_silent=bool(alerts))
        return alerts

    def missing(self, writer: AlertWriter, segment: str, index: int, others: int, busy: float) -> list[Event]:
        """Take in a window with no record of the segment at all, and so with no invalid one either."""
        alerts = []
        invalid = self.alarms["invalid"]
        if invalid.firing and invalid.step(Signs(overwhelming=False, bad=False, calm=True)):
            alerts.append(invalid.resolve("invalid", writer, segment, index))
        silence = self.alarms["silence"]
        found = self.absence.missing(index, others, busy)
        if found and not silence.firing:
            alerts.append(writer.firing("silence", segment, self.absence.since, *found))
            silence.firing = remembered(alerts[-1])
        return alerts

    def to_json(self) -> dict[str, Any]:
        return {
            "seen": self.seen,
            "alarms": {kind: dict(vars(alarm)) for kind, alarm in self.alarms.items()},
            "shifts": self.shifts.to_json(),
            "recent": vars(self.recent) | {"total": self.recent.total.to_json()},
            "absence": dict(vars(self.absence)),
            "gathered": self.gathered.to_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SegmentAlarms":
        recent = stored["recent"] | {"total": Summary.from_json(stored["recent"]["total"])}
        return cls(
            seen=stored["seen"],
            alarms={kind: Alarm(**stored["alarms"].get(kind, {})) for kind in _SINGLE},
            shifts=Shifts.from_json(stored["shifts"]),
            recent=RecentWindows(**recent),
            absence=Absence(**stored["absence"]),
            gathered=Summary.from_json(stored["gathered"]),
        )
