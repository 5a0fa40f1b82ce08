"""What the tests of one window and segment say about each kind of alarm."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tu_transforms.drift.absolute_error import ErrorEstimate
from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.breaks import HARMFUL, Changes
from tu_transforms.drift.estimate import Estimate, estimate
from tu_transforms.drift.groups.following import Sighting
from tu_transforms.drift.impact import CRITICAL_INFLUENCE, Impact, moved_columns, with_breaks
from tu_transforms.drift.shapes import CLASSES
from tu_transforms.drift.summary import Summary
from tu_transforms.drift.tester import WindowTester
from tu_transforms.drift.trust import UNTRIED_REGRESSION, Trust, accuracy_in_weather, error_in_weather
from tu_transforms.drift.window_tests import TESTS, Outcome

_SHIFT = {"mean_diagram": 0.8, "tu": 0.1, "distance": 0.1, "flagged": 0.1, "columns": 0.2}
KINDS = {"shift": _SHIFT, "slow_drift": _SHIFT, "class_mix": {"class_mix": 0.1}, "invalid": {"invalid": 0.1}}
"""For each kind of alarm: its window tests, with their shares of the false-alarm rate.

Where the reference watches columns, their share is taken from that of `mean_diagram`. Embeddings have the
test `distance` in place of `tu`.
"""

GROUPS_SHARE = 0.8
"""Where groups are sought, they have this part of the rate, and the `shift` tests share the rest."""

_SURE_FAULT, _SUSPECT = 1e-3, 0.01
_LEAST_CAUSE = 0.1  # Of the greatest influence. In a large window some columns move that the model hardly uses.
# A rise in flags from 1% to 2% matters, but its effect is only 0.08. So this test needs less of the least effect.
_EFFECT_SCALE = {"flagged": 0.3}
# A window is calm if its effect is under 0.8 times, or its p-value over 10 times, what would count against it.
_CALM_EFFECT = 0.8
_CALM_LEVEL = {"slow_drift": 100}
# A reference knows no usual share of late records, and most streams have a few. So these go by fixed limits.
_LATE_SHARE, _BAD_LATE, _OVERWHELMING_LATE = 0.1, 5, 50


class Signs(NamedTuple):
    """What one window means to an alarm."""

    overwhelming: Any
    bad: Any
    calm: Any


class Evidence(NamedTuple):
    """The least p-value of each test, and that of each column and finding if the columns are tested."""

    tests: dict[str, float]
    columns: Any


def verdicts(
    tester: WindowTester,
    index: int | None,
    parts: Mapping[str | None, Summary],
    only: str | None = None,
    like: Mapping[str | None, "Verdict"] = {},
) -> dict[str | None, "Verdict"]:
    """Test the segments of a window. The whole stream has half of the false-alarm rate, and they share the rest.

    Further tests of the same window take their shares from the first verdicts, which they are `like`.
    """
    segments = sum(bool(summary.records) for name, summary in parts.items() if name is not None)
    found = {}
    for name, tested in zip(parts, tester.test(list(parts.items()), KINDS[only] if only else TESTS), strict=True):
        budget = 1.0
        if like:
            budget = like[name].budget
        elif segments:
            budget = 0.5 if name is None else 0.5 / segments
        found[name] = Verdict(tester, index, name, tested.summary, tested.baseline, tested.outcomes, budget, only)
    return found


@dataclass(frozen=True)
class Verdict:
    """What the tests found in one window of one segment. `budget` is its share of the false-alarm rate."""

    tester: WindowTester
    index: int | None
    segment: str | None
    summary: Summary
    baseline: Baseline
    outcomes: dict[str, Outcome]
    budget: float
    only: str | None = None
    """The kind of alarm whose tests are run, if not all are needed."""
    changes: Changes | None = None
    """How the window differs from the recent ones, once those have been asked."""
    groups: tuple[Sighting, ...] = ()
    groups_explain_flags: bool = False
    """Whether so many such records could by themselves have moved the flags and the classes so far."""
    groups_explain_all: bool = False
    """Whether they account for the mean diagram and the columns too."""

    def with_changes(self, changes: Changes) -> "Verdict":
        """Return the verdict with its `changes`. What it has worked out from the tests alone stays."""
        verdict = replace(self, changes=changes)
        vars(verdict).update({name: getattr(self, name) for name in ("_evidence", "_signs", "column_signs")})
        return verdict

    def tests(self) -> dict[str, dict[str, float]]:
        """Return each test's outcome. That of `columns` is its surest finding's."""
        found = {}
        for name, (p_value, effect, _) in self.outcomes.items():
            if name == "columns":
                surest = np.lexsort((-effect.ravel(), p_value.ravel()))[0]
                p_value, effect = min(p_value.flat[surest], 1), effect.flat[surest]
            found[name] = {"p_value": float(p_value), "effect": float(effect)}
        return found

    def evidence(self, kind: str, min_effect: float) -> Evidence:
        """Return the p-values of a kind's tests, over their shares of the rate; infinity where the effect is small."""
        if (kind, min_effect) in self._evidence:
            return self._evidence[kind, min_effect]
        shares = {name: share for name, share in KINDS[kind].items() if name in self.outcomes}
        if "columns" in shares:
            shares["mean_diagram"] -= shares["columns"]
        budget = self.budget * (1 - GROUPS_SHARE if kind == "shift" and self.tester.calibration.search else 1)
        tests = {}
        columns = None
        for name, share in shares.items():
            outcome = self.outcomes[name]
            matters = outcome.matters(min_effect * _EFFECT_SCALE.get(name, 1))
            if name == "columns":
                columns = np.where(matters, outcome.p_value / share / budget, math.inf)
                tests[name] = float(columns.min())
            else:
                tests[name] = float(outcome.p_value / share / budget) if matters else math.inf
        self._evidence[kind, min_effect] = Evidence(tests, columns)
        return self._evidence[kind, min_effect]

    @cached_property
    def _evidence(self) -> dict[tuple[str, float], Evidence]:
        return {}

    def p_value(self, kind: str, min_effect: float) -> float | None:
        """Return the p-value of a kind's tests together, to hold against the whole rate; None if they were not run."""
        return min(self.evidence(kind, min_effect).tests.values(), default=None)

    @cached_property
    def shifted(self) -> bool | None:
        """Whether the tests find the window shifted, or None if it is too small to judge."""
        if self.changes and self.changes.is_troubled[:CLASSES].any():
            return True
        p_value = self.p_value("shift", self.tester.policy.min_effect)
        return None if p_value is None else p_value <= self.tester.policy.false_alarm_rate

    def moved(self, kind: str) -> list[str]:
        """Return the tests that count against the window, the surest first."""
        level, _, min_effect = self.tester.policy.thresholds(kind)
        found = self.evidence(kind, min_effect).tests
        return [name for name in sorted(found, key=found.__getitem__) if found[name] <= level]

    @cached_property
    def impact(self) -> Impact:
        kind, calibration, columns, suspects = self.only or "shift", self.tester.calibration, [], 0
        level, _, min_effect = self.tester.policy.thresholds(kind)
        if (p_values := self.evidence(kind, min_effect).columns) is not None:
            outcome = self.outcomes["columns"]
            columns = moved_columns(self.summary, self.baseline, calibration, outcome, p_values <= level)
            suspects = int((outcome.p_value.min(axis=1) <= _SUSPECT * len(outcome.p_value)).sum())
        if self.changes:
            columns = with_breaks(columns, self.changes, calibration)
        return Impact(columns, self._estimate(columns), max(suspects, len(columns)))

    @cached_property
    def has_weather(self) -> bool:
        """Whether the stream's good windows differ from its reference by more than chance, or may well do so."""
        if self.changes is None:
            return False
        # Records that are mostly flagged were no sizeable part of the calibration, whatever their segment.
        may_differ = self.tester.may_always_differ(self.segment) and 2 * self.summary.flagged < self.summary.count
        return bool(self.changes.wanders.any() or self.tester.norm(self.segment).past or may_differ)

    @cached_property
    def column_signs(self) -> Signs:
        """Say, as arrays, what the test against the reference finds of each column."""
        level, lone_level, min_effect = self.tester.policy.thresholds("shift")
        if "columns" not in self.outcomes:
            return Signs(*np.zeros((3, 0), bool))
        strict = self.evidence("shift", min_effect).columns.min(axis=1)
        lenient = self.evidence("shift", _CALM_EFFECT * min_effect).columns.min(axis=1)
        return Signs(strict <= lone_level, strict <= level, lenient > max(level, min(10 * level, 0.1)))

    def cleared(self) -> np.ndarray:
        """Say of each signal whether the tests against the reference find nothing in it."""
        is_shifted = bool(self.moved("shift"))
        return ~np.append(self.column_signs.bad, [is_shifted, is_shifted, bool(self.moved("class_mix"))])

    def row(self, severity: str | None) -> dict[str, Any]:
        """Return what the verdict adds to the window's row."""
        return {"tests": self.tests(), "shifted": self.shifted, "severity": severity} | self.impact.to_json()

    def signs(self, kind: str) -> Signs | None:
        """Say what the window means to an alarm, or None if it has too few records to mean anything."""
        if kind not in self._signs:
            self._signs[kind] = self._find_signs(kind)
        return self._signs[kind]

    @cached_property
    def _signs(self) -> dict[str, Signs | None]:
        return {}

    def _find_signs(self, kind: str) -> Signs | None:
        level, lone_level, min_effect = self.tester.policy.thresholds(kind)
        p_value, lenient = self.p_value(kind, min_effect), self.p_value(kind, _CALM_EFFECT * min_effect)
        has_losses = self.summary.late or self.summary.unread or self.summary.lost
        found = [self._losses()] if kind == "invalid" and has_losses else []
        if p_value is not None and lenient is not None:
            calm_level = max(level, min(level * _CALM_LEVEL.get(kind, 10), 0.1))
            found.append(Signs(p_value <= lone_level, p_value <= level, lenient > calm_level))
        if not found:
            return None
        overwhelming, bad, calm = zip(*found, strict=True)
        return Signs(any(overwhelming), any(bad), all(calm))

    def _estimate(self, columns: list[dict[str, Any]]) -> Estimate | ErrorEstimate | None:
        probabilities = self.tester.calibration.probabilities
        if not self.summary.count or "classes" not in self.summary.sums:
            return None
        harm = self.changes.total_harm if self.changes else 0
        trust = self.tester.norm(self.segment).trust if self.has_weather else None
        if trust is None and self.has_weather:
            trust = Trust() if probabilities else UNTRIED_REGRESSION
        if "error" in self.summary.sums:
            return error_in_weather(self.summary, self.baseline, trust, harm)
        if probabilities is None:
            return None
        if trust and self.changes and harm >= HARMFUL:  # What a break changes counts in full.
            return estimate(self.summary, self.baseline, probabilities, 1, self.changes.recent_shares)
        if trust:
            return accuracy_in_weather(self.summary, self.baseline, probabilities, trust)
        p_value, effect, _ = self.outcomes.get("mean_diagram", Outcome(1, 0))
        influences = [column["influence"] for column in columns if column["influence"] is not None]
        causes = [influence for influence in influences if influence >= _LEAST_CAUSE * max(influences)]
        # A small window cannot make the diagrams' test sure, but one harmful column is a fault all the same.
        is_fault = len(causes) <= 1 and (p_value <= _SURE_FAULT or sum(causes) >= CRITICAL_INFLUENCE)
        return estimate(self.summary, self.baseline, probabilities, effect if is_fault else 0)

    def _losses(self) -> Signs:
        """Judge the late and the lost records, and the unread files. One file may hold any number of records."""
        late, unread = self.summary.late, bool(self.summary.unread or self.summary.lost)
        share = late / (late + self.summary.records) if late >= _BAD_LATE else 0
        bad = unread or share >= _LATE_SHARE
        return Signs(unread or (bad and late >= _OVERWHELMING_LATE), bad, not unread and share < _LATE_SHARE / 2)
