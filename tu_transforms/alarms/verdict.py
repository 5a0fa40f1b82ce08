"""What the tests of one window and segment say about each kind of alarm."""

import math
from dataclasses import dataclass

from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import Summary
from tu_transforms.drift.window_tests import Outcome

_SHIFT = {"mean_diagram": 0.8, "tu": 0.1, "flagged": 0.1}
KINDS = {"shift": _SHIFT, "slow_drift": _SHIFT, "class_mix": {"class_mix": 0.1}, "invalid": {"invalid": 0.1}}
"""For each kind of alarm: its window tests, with their shares of the false-alarm rate."""

# A rise in flags from 1% to 2% matters, but its effect is only 0.08. So this test needs less of the least effect.
_EFFECT_SCALE = {"flagged": 0.3}


@dataclass(frozen=True)
class Verdict:
    """What the tests found in one window of one segment. `budget` is its share of the false-alarm rate."""

    index: int
    segment: str | None
    summary: Summary
    outcomes: dict[str, Outcome]
    budget: float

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
