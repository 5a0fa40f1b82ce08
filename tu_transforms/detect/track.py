"""The alarms of the whole stream, or of one segment."""

from dataclasses import dataclass, field
from typing import Any

from tu_transforms.detect import explain
from tu_transforms.detect.alarm import Alarm
from tu_transforms.detect.alerts import AlertWriter
from tu_transforms.detect.events import Event
from tu_transforms.detect.judge import KINDS, Judge, evidence
from tu_transforms.detect.slow_drift import Drift
from tu_transforms.detect.summary import Summary
from tu_transforms.detect.window_tests import Outcome

# To end an alarm, a window has to be well clear of what would start it.
_CALM_EFFECT = 0.8
_CALM_LEVEL = {"slow_drift": 100}


@dataclass(frozen=True)
class Verdict:
    """What the tests found in one window of one segment. `budget` is its share of the false-alarm rate."""

    index: int
    segment: str | None
    summary: Summary
    outcomes: dict[str, Outcome]
    budget: float

    def tests(self) -> dict[str, dict[str, float]]:
        """Return the outcomes as plain values."""
        return {name: outcome._asdict() for name, outcome in self.outcomes.items()}

    def p_value(self, kind: str, min_effect: float) -> float | None:
        """Return the p-value of a kind's tests together, to hold against the whole rate; None if it was not judged."""
        found = evidence(kind, self.outcomes, min_effect)
        return None if found is None else min(found.values(), default=float("inf")) / self.budget

    def shifted(self, judge: Judge) -> bool | None:
        """Say whether the window is shifted, or None if it is too small to judge."""
        p_value = self.p_value("shift", judge.settings.min_effect)
        return None if p_value is None else p_value <= judge.settings.false_alarm_rate


@dataclass
class Track:
    """An alarm of each kind, and the memory of the slow-drift test."""

    seen: int = 0
    alarms: dict[str, Alarm] = field(default_factory=lambda: {kind: Alarm() for kind in KINDS})
    drift: Drift = field(default_factory=Drift)

    def step(self, judge: Judge, verdict: Verdict, segments: list[dict[str, Any]]) -> list[Event]:
        """Take in the next window, and return the alerts that it causes. `segments` are those that moved most."""
        self.seen = verdict.index
        alerts = self._step("shift", judge, verdict, segments) + self._step("invalid", judge, verdict, segments)
        # A shift moves the class mix too, and would linger in the slow test's memory. One alarm is enough.
        if self.alarms["shift"].firing:
            self.drift = Drift()
        elif not verdict.shifted(judge):
            self.drift.add(verdict.summary)
            recent = self.drift.effective()
            outcomes = judge.yardstick(verdict.segment).outcomes(recent, KINDS["slow_drift"])
            recent.tu_buckets, recent.strangest = verdict.summary.tu_buckets, verdict.summary.strangest
            slow = Verdict(verdict.index, verdict.segment, recent, outcomes, verdict.budget)
            alerts += self._step("slow_drift", judge, slow, segments)
            alerts += self._step("class_mix", judge, verdict, segments)
        return alerts

    def _step(self, kind: str, judge: Judge, verdict: Verdict, segments: list[dict[str, Any]]) -> list[Event]:
        level, lone_level, min_effect = judge.settings.thresholds(kind)
        p_value, lenient = verdict.p_value(kind, min_effect), verdict.p_value(kind, _CALM_EFFECT * min_effect)
        if p_value is None or lenient is None:
            return []
        alarm, calm_level = self.alarms[kind], max(level, min(level * _CALM_LEVEL.get(kind, 10), 0.1))
        change = alarm.step(overwhelming=p_value <= lone_level, bad=p_value <= level, calm=lenient > calm_level)
        if change is None:
            return []
        writer, facts = AlertWriter(judge.settings, judge.norm.reference_id), {"tests": verdict.tests()}
        if alarm.firing:
            alert = writer.resolved(kind, verdict.segment, verdict.index, alarm.firing, "recovered", facts)
            alarm.firing = None
            return [alert]
        found = evidence(kind, verdict.outcomes, min_effect) or {}
        moved = [name for name in sorted(found, key=found.__getitem__) if found[name] / verdict.budget <= level]
        details = explain.explain(verdict.summary, judge.yardstick(verdict.segment).baseline, judge.norm.layers)
        finding = explain.finding(kind, {name: facts["tests"][name] for name in moved}, details)
        details |= {"moved": sorted(moved), "segments": segments}
        alert = writer.firing(kind, verdict.segment, verdict.index, finding, facts | details)
        alarm.firing = {"id": alert["id"], "time": alert.get("time")}
        return [alert]

    def to_json(self) -> dict[str, Any]:
        """Return the state as plain values."""
        alarms = {kind: dict(vars(alarm)) for kind, alarm in self.alarms.items()}
        return {"seen": self.seen, "alarms": alarms, "drift": self.drift.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Track":
        """Undo `to_json`."""
        alarms = {kind: Alarm(**alarm) for kind, alarm in stored["alarms"].items()}
        return cls(stored["seen"], alarms, Drift.from_json(stored["drift"]))
