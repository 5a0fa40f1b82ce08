"""The alarms of the whole stream, or of one segment."""

from dataclasses import dataclass, field
from typing import Any

from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.hysteresis import Alarm
from tu_transforms.alarms.verdict import KINDS, Verdict
from tu_transforms.drift import explanation
from tu_transforms.drift.slow_drift import RecentWindows
from tu_transforms.drift.tester import WindowTester

# A window is calm if its effect is under 0.8 times, or its p-value over 10 times, what would count against it.
_CALM_EFFECT = 0.8
_CALM_LEVEL = {"slow_drift": 100}


@dataclass
class SegmentAlarms:
    """An alarm of each kind, and the memory of the slow-drift test."""

    seen: int = 0
    alarms: dict[str, Alarm] = field(default_factory=lambda: {kind: Alarm() for kind in KINDS})
    drift: RecentWindows = field(default_factory=RecentWindows)

    def step(self, tester: WindowTester, verdict: Verdict, segments: list[dict[str, Any]]) -> list[Event]:
        """Take in the next window, and return the alerts that it causes. `segments` are those that moved most."""
        self.seen = verdict.index
        alerts = self._step("shift", tester, verdict, segments) + self._step("invalid", tester, verdict, segments)
        # A shift moves the class mix too, and would linger in the slow test's memory. One alarm is enough.
        if self.alarms["shift"].firing:
            self.drift = RecentWindows()
        elif not verdict.shifted(tester.policy):
            self.drift.add(verdict.summary)
            recent = self.drift.effective()
            outcomes = tester.baseline(verdict.segment).outcomes(recent, KINDS["slow_drift"])
            recent.tu_buckets, recent.strangest = verdict.summary.tu_buckets, verdict.summary.strangest
            slow = Verdict(verdict.index, verdict.segment, recent, outcomes, verdict.budget)
            alerts += self._step("slow_drift", tester, slow, segments)
            alerts += self._step("class_mix", tester, verdict, segments)
        return alerts

    def _step(self, kind: str, tester: WindowTester, verdict: Verdict, segments: list[dict[str, Any]]) -> list[Event]:
        level, lone_level, min_effect = tester.policy.thresholds(kind)
        p_value, lenient = verdict.p_value(kind, min_effect), verdict.p_value(kind, _CALM_EFFECT * min_effect)
        if p_value is None or lenient is None:
            return []
        alarm, calm_level = self.alarms[kind], max(level, min(level * _CALM_LEVEL.get(kind, 10), 0.1))
        change = alarm.step(overwhelming=p_value <= lone_level, bad=p_value <= level, calm=lenient > calm_level)
        if change is None:
            return []
        writer, facts = AlertWriter(tester.policy, tester.calibration.reference_id), {"tests": verdict.tests()}
        if alarm.firing:
            alert = writer.resolved(kind, verdict.segment, verdict.index, alarm.firing, "recovered", facts)
            alarm.firing = None
            return [alert]
        found = verdict.evidence(kind, min_effect)
        moved = [name for name in sorted(found, key=found.__getitem__) if found[name] <= level]
        details = explanation.explain(
            verdict.summary, tester.baseline(verdict.segment).baseline, tester.calibration.layers
        )
        finding = explanation.finding(kind, {name: facts["tests"][name] for name in moved}, details)
        details |= {"moved": sorted(moved), "segments": segments}
        alert = writer.firing(kind, verdict.segment, verdict.index, finding, facts | details)
        alarm.firing = remembered(alert)
        return [alert]

    def to_json(self) -> dict[str, Any]:
        alarms = {kind: dict(vars(alarm)) for kind, alarm in self.alarms.items()}
        return {"seen": self.seen, "alarms": alarms, "drift": self.drift.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SegmentAlarms":
        """Undo `to_json`. A kind of alarm that the stored state does not know starts calm."""
        alarms = {kind: Alarm(**stored["alarms"].get(kind, {})) for kind in KINDS}
        return cls(stored["seen"], alarms, RecentWindows.from_json(stored["drift"]))
