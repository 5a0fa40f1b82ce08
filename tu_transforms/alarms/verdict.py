"""What the tests of one window and segment say about each kind of alarm."""

import math
from dataclasses import dataclass

from tu_transforms.alarms.hysteresis import Signs
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import Summary
from tu_transforms.drift.tester import WindowTester
from tu_transforms.drift.window_tests import TESTS, Outcome

_SHIFT = {"mean_diagram": 0.8, "tu": 0.1, "flagged": 0.1}
KINDS = {"shift": _SHIFT, "slow_drift": _SHIFT, "class_mix": {"class_mix": 0.1}, "invalid": {"invalid": 0.1}}
"""For each kind of alarm: its window tests, with their shares of the false-alarm rate."""

# A rise in flags from 1% to 2% matters, but its effect is only 0.08. So this test needs less of the least effect.
_EFFECT_SCALE = {"flagged": 0.3}
# A window is calm if its effect is under 0.8 times, or its p-value over 10 times, what would count against it.
_CALM_EFFECT = 0.8
_CALM_LEVEL = {"slow_drift": 100}
# A reference knows no usual share of late records, and most streams have a few. So these go by fixed limits.
_LATE_SHARE, _BAD_LATE, _OVERWHELMING_LATE = 0.1, 5, 50


@dataclass(frozen=True)
class Verdict:
    """What the tests found in one window of one segment. `budget` is its share of the false-alarm rate."""

    index: int | None
    segment: str | None
    summary: Summary
    outcomes: dict[str, Outcome]
    budget: float

    @classmethod
    def of(
        cls,
        tester: WindowTester,
        index: int | None,
        segment: str | None,
        summary: Summary,
        budget: float,
        kind: str = "",
    ) -> "Verdict":
        """Run the tests of one kind of alarm, or all."""
        return cls(
            index, segment, summary, tester.baseline(segment).outcomes(summary, KINDS[kind] if kind else TESTS), budget
        )

    def tests(self) -> dict[str, dict[str, float]]:
        return {name: outcome._asdict() for name, outcome in self.outcomes.items()}

    def evidence(self, kind: str, min_effect: float) -> dict[str, float]:
        """Return the tests of a kind whose effect counts, each with its p-value over its share of the rate."""
        return {
            name: self.outcomes[name].p_value / share / self.budget
            for name, share in KINDS[kind].items()
            if self.outcomes[name].effect >= min_effect * _EFFECT_SCALE.get(name, 1)
        }

    def p_value(self, kind: str, min_effect: float) -> float | None:
        """Return the p-value of a kind's tests together, to hold against the whole rate; None if they were not run."""
        if not KINDS[kind].keys() <= self.outcomes.keys():
            return None
        return min(self.evidence(kind, min_effect).values(), default=math.inf)

    def shifted(self, policy: AlarmPolicy) -> bool | None:
        """Say whether the window is shifted, or None if it is too small to judge."""
        p_value = self.p_value("shift", policy.min_effect)
        return None if p_value is None else p_value <= policy.false_alarm_rate

    def moved(self, kind: str, policy: AlarmPolicy) -> list[str]:
        """Return the tests that count against the window, the surest first."""
        level, _, min_effect = policy.thresholds(kind)
        found = self.evidence(kind, min_effect) if KINDS[kind].keys() <= self.outcomes.keys() else {}
        return [name for name in sorted(found, key=found.__getitem__) if found[name] <= level]

    def signs(self, kind: str, policy: AlarmPolicy) -> Signs | None:
        """Say what the window means to an alarm, or None if it has too few records to mean anything."""
        level, lone_level, min_effect = policy.thresholds(kind)
        p_value, lenient = self.p_value(kind, min_effect), self.p_value(kind, _CALM_EFFECT * min_effect)
        found = [self._losses()] if kind == "invalid" and (self.summary.late or self.summary.unread) else []
        if p_value is not None and lenient is not None:
            calm_level = max(level, min(level * _CALM_LEVEL.get(kind, 10), 0.1))
            found.append(Signs(p_value <= lone_level, p_value <= level, lenient > calm_level))
        if not found:
            return None
        overwhelming, bad, calm = zip(*found, strict=True)
        return Signs(any(overwhelming), any(bad), all(calm))

    def _losses(self) -> Signs:
        """Judge the late records and the unread files. One file may hold any number of records."""
        late, unread = self.summary.late, bool(self.summary.unread)
        share = late / (late + self.summary.records) if late >= _BAD_LATE else 0
        bad = unread or share >= _LATE_SHARE
        return Signs(unread or (bad and late >= _OVERWHELMING_LATE), bad, not unread and share < _LATE_SHARE / 2)
