"""The alarms of the whole stream, or of one segment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tu_transforms.alarms import reaction
from tu_transforms.alarms.acceptance import Losses
from tu_transforms.alarms.alarm import Alarm, Context
from tu_transforms.alarms.alerts import remembered
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.shifts import Shifts
from tu_transforms.alarms.silence import Absence
from tu_transforms.alarms.verdict import KINDS, Signs, Verdict, verdicts
from tu_transforms.drift.shapes import CLASSES
from tu_transforms.drift.summary import Summary, WindowSummary
from tu_transforms.settings import CRITICAL, WARNING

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
    losses: Losses = field(default_factory=Losses)
    gathered: Summary = field(default_factory=Summary)
    """The windows that were too small to judge, which are judged together once they have enough records."""

    def firing(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the kind of each alarm that fires, and what it keeps of its latest alert."""
        alarms = [*self.alarms.items(), *(("shift", alarm) for alarm in self.shifts.alarms.values())]
        return [(kind, alarm.firing) for kind, alarm in alarms if alarm.firing]

    def gather(self, summary: Summary) -> Summary:
        """Return what to judge now: a window, or several small ones together, or an empty summary."""
        if not summary.is_enough:
            summary = self.gathered + summary
        if not summary.is_enough:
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
        if kind == "class_mix" and verdict.changes and verdict.changes.is_new[CLASSES]:
            alarm.is_accepted = False
        if not (alarm.is_on or alarm.streak or signs.bad or signs.overwhelming):
            return []
        is_weather = kind == "class_mix" and verdict.has_weather
        severity = verdict.impact.severity_of_drift() if is_weather else verdict.impact.severity(kind)
        if kind == "slow_drift" and reaction.is_another_mix(verdict):
            severity = WARNING
        return alarm.follow(kind, context, verdict, signs, verdict.impact, severity)

    def start_invalid(self, context: Context, verdict: Verdict, is_news: bool = False) -> list[Event]:
        """Start the `invalid` alarm between two windows. If it fires already, only news makes an alert."""
        verdict = self.losses.weigh(verdict)
        signs = verdict.signs("invalid")
        if self.losses.is_accepted and not (signs and signs.bad):
            return []
        alarm = self.alarms["invalid"]
        alarm.streak = 0
        return (
            [] if alarm.firing and not is_news else [alarm.fire("invalid", context, verdict, verdict.impact, CRITICAL)]
        )

    def step_silence(
        self, context: Context, segment: str, window: WindowSummary, parts: Mapping[str | None, Summary]
    ) -> list[Event]:
        """Take in a segment's number of records. If it has none at all, it has no invalid one either."""
        writer = context.writer
        alerts = []
        invalid = self.alarms["invalid"]
        if segment not in parts and invalid.firing and invalid.step(Signs(overwhelming=False, bad=False, calm=True)):
            alerts.append(invalid.resolve("invalid", writer, segment, window.index))
        silence = self.alarms["silence"]
        empty = self.absence.gap
        found = self.absence.take(segment, window, parts, context.verdicts[None].tester)
        if silence.firing and not self.absence.is_silence:
            alerts.append(silence.resolve("silence", writer, segment, window.index, empty_windows=empty))
        elif found and not silence.firing:
            alerts.append(writer.firing("silence", segment, *found))
            silence.firing = remembered(alerts[-1])
        return alerts

    def accept(self, kind: str, cause: str | None, columns: list[str]) -> None:
        """End an alarm, and take what raised it for normal from now on. The `columns` are the reference's."""
        if kind == "shift":
            self.shifts.accept(cause, columns)
            return
        self.alarms[kind] = Alarm(is_accepted=kind in ("class_mix", "slow_drift"))
        if kind == "silence":
            self.absence.volume.accept()
        elif kind == "invalid":
            self.losses.accept()
        elif self.shifts.memory:
            self.shifts.memory.accept([CLASSES])

    def to_json(self) -> dict[str, Any]:
        return {
            "seen": self.seen,
            "alarms": {kind: dict(vars(alarm)) for kind, alarm in self.alarms.items()},
            "shifts": self.shifts.to_json(),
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
            alarms={kind: Alarm(**stored["alarms"].get(kind, {})) for kind in _SINGLE},
            shifts=Shifts.from_json(stored["shifts"]),
            recent=RecentWindows(**recent),
            absence=Absence.from_json(stored["absence"]),
            losses=Losses(**stored["losses"]),
            gathered=Summary.from_json(stored["gathered"]),
        )


def step_segments(
    segments: Mapping[str | None, SegmentAlarms], context: Context, missing: Mapping[str | None, Summary]
) -> list[Event]:
    """Move each segment's alarms on. The records that missed every window count with its invalid ones."""
    found = context.verdicts
    tester, index = found[None].tester, found[None].index
    missed = {name: found[name].summary + lost for name, lost in missing.items() if lost.examples.reasons}
    invalid = {**found, **verdicts(tester, index, missed, "invalid", found)}
    alerts = []
    calm = {}
    for name, verdict in found.items():
        shifts = segments[name].shifts
        alerts += shifts.step(context, verdict)
        alerts += segments[name].step("invalid", context, invalid[name])
        if shifts.leaves_classes_alone(verdict):
            alerts += segments[name].step("class_mix", context, verdict)
        # A shift or a group would linger in the slow test's memory, and weather is a slow drift that never ends.
        if shifts.alarms or verdict.groups or verdict.has_weather:
            segments[name].recent = RecentWindows()
        elif verdict.summary.records and not verdict.shifted:
            calm[name] = segments[name].recent.add(verdict.summary)
    for name, slow in verdicts(tester, index, calm, "slow_drift", found).items():
        alerts += segments[name].step("slow_drift", context, slow)
    return alerts
