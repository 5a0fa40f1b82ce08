"""The alarms of the whole stream, or of one segment."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tu_transforms.alarms import evidence
from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.hysteresis import Alarm, Signs
from tu_transforms.alarms.silence import Absence
from tu_transforms.alarms.verdict import KINDS, Verdict
from tu_transforms.drift.slow_drift import RecentWindows
from tu_transforms.drift.summary import MIN_RECORDS, Summary
from tu_transforms.settings import CRITICAL

ALARM_KINDS = (*KINDS, "silence")


class Context(NamedTuple):
    """What all the alarms of one window share."""

    writer: AlertWriter
    verdicts: Mapping[str | None, Verdict]
    """For the whole stream, those of the segments, which its alerts name."""


@dataclass
class SegmentAlarms:
    """An alarm of each kind, and what their tests remember of earlier windows."""

    seen: int = 0
    alarms: dict[str, Alarm] = field(default_factory=lambda: {kind: Alarm() for kind in ALARM_KINDS})
    drift: RecentWindows = field(default_factory=RecentWindows)
    absence: Absence = field(default_factory=Absence)
    gathered: Summary = field(default_factory=Summary)
    """The windows that were too small to judge, which are judged together once they have enough records."""

    def gather(self, summary: Summary) -> Summary | None:
        """Return what to judge now: a window, or several small ones together, or nothing yet."""
        together = summary if summary.records >= MIN_RECORDS else self.gathered + summary
        is_enough = together.records >= MIN_RECORDS
        self.gathered = Summary() if is_enough else together
        return together if is_enough else None

    def step(self, context: Context, verdict: Verdict, unplaced: Summary) -> list[Event]:
        """Take in the next verdict, with the records that missed every window meanwhile, and return the alerts."""
        alerts = self._step("shift", context, verdict)
        with_unplaced = verdict
        if unplaced.reasons:
            with_unplaced = dataclasses.replace(verdict, summary=verdict.summary + unplaced, only="invalid")
        alerts += self._step("invalid", context, with_unplaced)
        # A shift moves the class mix too, and would linger in the slow test's memory. One alarm is enough.
        if self.alarms["shift"].firing:
            self.drift = RecentWindows()
        elif verdict.summary.records and not verdict.shifted:
            self.drift.add(verdict.summary)
            recent = self.drift.effective()
            recent.tu_buckets, recent.strangest = verdict.summary.tu_buckets, verdict.summary.strangest
            slow = dataclasses.replace(verdict, summary=recent, only="slow_drift")
            alerts += self._step("slow_drift", context, slow)
            alerts += self._step("class_mix", context, verdict)
        return alerts

    def start_invalid(self, context: Context, verdict: Verdict) -> list[Event]:
        """Start the `invalid` alarm between two windows, unless it fires already."""
        self.alarms["invalid"].streak = 0
        return [] if self.alarms["invalid"].firing else [self._fire("invalid", context, verdict)]

    def heard(
        self, writer: AlertWriter, segment: str, index: int, records: int, others: int, busy: float
    ) -> list[Event]:
        """Take in a window that has records of the segment, of which `records` are valid."""
        alarm = self.alarms["silence"]
        firing, alarm.firing = alarm.firing, None
        gap = self.absence.heard(records, others if records else 0, busy, was_silent=bool(firing))
        return [writer.resolved("silence", segment, index, firing, "recovered", empty_windows=gap)] if firing else []

    def missing(self, writer: AlertWriter, segment: str, index: int, others: int, busy: float) -> list[Event]:
        """Take in a window with no record of the segment at all, and so with no invalid one either."""
        alerts, invalid, silence = [], self.alarms["invalid"], self.alarms["silence"]
        if (firing := invalid.firing) and invalid.step(Signs(overwhelming=False, bad=False, calm=True)):
            alerts.append(writer.resolved("invalid", segment, index, firing, "recovered"))
            invalid.firing = None
        if (found := self.absence.missing(index, others, busy)) and not silence.firing:
            alerts.append(writer.firing("silence", segment, self.absence.since, *found))
            silence.firing = remembered(alerts[-1])
        return alerts

    def _step(self, kind: str, context: Context, verdict: Verdict) -> list[Event]:
        alarm, signs = self.alarms[kind], verdict.signs(kind)
        if signs is None:
            return []
        if not alarm.step(signs):
            is_worse = alarm.firing and signs.bad and _is_worse(kind, verdict, alarm.firing)
            return [self._fire(kind, context, verdict)] if is_worse else []
        if not (firing := alarm.firing):
            return [self._fire(kind, context, verdict)]
        alarm.firing, index = None, verdict.index
        return [context.writer.resolved(kind, verdict.segment, index, firing, "recovered", tests=verdict.tests())]

    def _fire(self, kind: str, context: Context, verdict: Verdict) -> Event:
        alarm = self.alarms[kind]
        finding, facts = evidence.of(
            kind, verdict, context.verdicts, self.drift.total if kind == "shift" else Summary()
        )
        alert = context.writer.firing(kind, verdict.segment, verdict.index, finding, facts, alarm.firing)
        alarm.firing = remembered(alert, alarm.firing)
        return alert

    def to_json(self) -> dict[str, Any]:
        alarms = {kind: dict(vars(alarm)) for kind, alarm in self.alarms.items()}
        memory = {"drift": self.drift.to_json(), "absence": dict(vars(self.absence))}
        return {"seen": self.seen, "alarms": alarms, "gathered": self.gathered.to_json()} | memory

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SegmentAlarms":
        """Undo `to_json`. What the stored state does not know starts afresh."""
        return cls(
            stored["seen"],
            {kind: Alarm(**stored["alarms"].get(kind, {})) for kind in ALARM_KINDS},
            RecentWindows.from_json(stored["drift"]),
            Absence(**stored.get("absence", {})),
            Summary.from_json(stored["gathered"]) if "gathered" in stored else Summary(),
        )


def _is_worse(kind: str, verdict: Verdict, firing: dict[str, Any]) -> bool:
    """An alarm is worse if it has turned critical, or if a column that it has not named is now the cause."""
    if "severity" not in firing or verdict.impact.severity(kind) != CRITICAL:
        return False
    cause = verdict.impact.critical_column
    return firing["severity"] != CRITICAL or (cause is not None and cause not in firing["named"])
