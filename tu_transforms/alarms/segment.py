"""The alarms of the whole stream, or of one segment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tu_transforms.alarms import evidence
from tu_transforms.alarms.acceptance import Losses
from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.silence import Absence
from tu_transforms.alarms.verdict import KINDS, Signs, Verdict
from tu_transforms.drift.summary import MIN_RECORDS, Summary, WindowSummary
from tu_transforms.settings import CRITICAL

ALARM_KINDS = (*KINDS, "silence")
_WINDOWS_RUNNING = 2
_MEMORY = 0.9
_MIN_RECENT_WINDOWS = 5


class Context(NamedTuple):
    """What all the alarms of one window share."""

    writer: AlertWriter
    verdicts: Mapping[str | None, Verdict]
    """Those of all segments, which the whole stream's alerts name."""


@dataclass
class Alarm:
    """Starts on one overwhelming window or two bad ones running, and ends after two calm ones running."""

    firing: dict[str, Any] | None = None
    """While it fires: what `alerts.remembered` keeps of its latest alert."""
    streak: int = 0

    def step(self, signs: Signs) -> bool:
        """Take in a judged window, and say whether the alarm starts or ends. The caller then sets `firing`."""
        speaks_for_change = signs.calm if self.firing else signs.bad
        self.streak = self.streak + 1 if speaks_for_change else 0
        changes = self.streak >= _WINDOWS_RUNNING or (signs.overwhelming and not self.firing)
        if changes:
            self.streak = 0
        return changes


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
    alarms: dict[str, Alarm] = field(default_factory=lambda: {kind: Alarm() for kind in ALARM_KINDS})
    recent: RecentWindows = field(default_factory=RecentWindows)
    absence: Absence = field(default_factory=Absence)
    losses: Losses = field(default_factory=Losses)
    gathered: Summary = field(default_factory=Summary)
    """The windows that were too small to judge, which are judged together once they have enough records."""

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
        if kind == "invalid":
            verdict = self.losses.weigh(verdict)
        signs = verdict.signs(kind)
        if signs is None:
            return []
        changes = alarm.step(signs)
        if not alarm.firing:
            return [self._fire(kind, context, verdict)] if changes else []
        if changes:
            return [self._resolve(kind, context.writer, verdict.segment, verdict.index, tests=verdict.tests())]
        if signs.bad and _is_worse(kind, verdict, alarm.firing):
            return [self._fire(kind, context, verdict)]
        return []

    def start_invalid(self, context: Context, verdict: Verdict) -> list[Event]:
        """Start the `invalid` alarm between two windows, unless it fires already."""
        verdict = self.losses.weigh(verdict)
        signs = verdict.signs("invalid")
        if self.losses.is_accepted and not (signs and signs.bad):
            return []
        self.alarms["invalid"].streak = 0
        return [] if self.alarms["invalid"].firing else [self._fire("invalid", context, verdict)]

    def step_silence(
        self, context: Context, segment: str, window: WindowSummary, parts: Mapping[str | None, Summary]
    ) -> list[Event]:
        """Take in a segment's number of records. If it has none at all, it has no invalid one either."""
        writer = context.writer
        alerts = []
        invalid = self.alarms["invalid"]
        if segment not in parts and invalid.firing and invalid.step(Signs(overwhelming=False, bad=False, calm=True)):
            alerts.append(self._resolve("invalid", writer, segment, window.index))
        silence = self.alarms["silence"]
        empty = self.absence.gap
        found = self.absence.take(segment, window, parts, context.verdicts[None].tester)
        if silence.firing and not self.absence.is_silence:
            alerts.append(self._resolve("silence", writer, segment, window.index, empty_windows=empty))
        elif found and not silence.firing:
            alerts.append(writer.firing("silence", segment, *found))
            silence.firing = remembered(alerts[-1])
        return alerts

    def accept(self, key: str) -> None:
        """End an alarm, and take what raised it for normal from now on."""
        self.alarms[key] = Alarm()
        if key == "silence":
            self.absence.volume.accept()
        elif key == "invalid":
            self.losses.accept()

    def _fire(self, kind: str, context: Context, verdict: Verdict) -> Event:
        alarm = self.alarms[kind]
        others = context.verdicts if verdict.segment is None else {}
        before = self.recent.total if kind == "shift" else Summary()
        finding, facts = evidence.of(kind, verdict, others, before)
        alert = context.writer.firing(kind, verdict.segment, verdict.index, finding, facts, alarm.firing)
        alarm.firing = remembered(alert, alarm.firing)
        return alert

    def _resolve(self, kind: str, writer: AlertWriter, segment: str | None, index: int | None, **facts: Any) -> Event:
        alarm = self.alarms[kind]
        assert alarm.firing
        alert = writer.resolved(kind, segment, index, alarm.firing, "recovered", **facts)
        alarm.firing = None
        return alert

    def to_json(self) -> dict[str, Any]:
        return {
            "seen": self.seen,
            "alarms": {kind: dict(vars(alarm)) for kind, alarm in self.alarms.items()},
            "recent": vars(self.recent) | {"total": self.recent.total.to_json()},
            "absence": self.absence.to_json(),
            "losses": dict(vars(self.losses)),
            "gathered": self.gathered.to_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SegmentAlarms":
        recent = stored["recent"] | {"total": Summary.from_json(stored["recent"]["total"])}
        return cls(
            seen=stored["seen"],
            alarms={kind: Alarm(**stored["alarms"].get(kind, {})) for kind in ALARM_KINDS},
            recent=RecentWindows(**recent),
            absence=Absence.from_json(stored["absence"]),
            losses=Losses(**stored["losses"]),
            gathered=Summary.from_json(stored["gathered"]),
        )


def _is_worse(kind: str, verdict: Verdict, firing: dict[str, Any]) -> bool:
    """An alarm is worse if it has turned critical, or if a column that it has not named is now the cause."""
    if verdict.impact.severity(kind) != CRITICAL:
        return False
    cause = verdict.impact.critical_column
    return firing["severity"] != CRITICAL or (cause is not None and cause not in firing["named"])
