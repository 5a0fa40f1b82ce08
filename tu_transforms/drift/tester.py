"""Runs the window tests on a summary, against the calibration records of its segment and its hours."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tu_transforms.detectors.features import Arrays, take
from tu_transforms.drift import history
from tu_transforms.drift.baseline import Baseline, Strata
from tu_transforms.drift.cells import Column
from tu_transforms.drift.columns.column_test import FINDINGS, column_test
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.probabilities import Probabilities
from tu_transforms.drift.seasons import STEADY, Season, SeasonalTraffic, Traffic
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.summary import MIN_RECORDS, Summary
from tu_transforms.drift.true_classes import TrueClasses
from tu_transforms.drift.window_tests import TESTS, Outcome, class_mix

MIN_SEGMENT_CALIBRATION = 30
_SURE = 1e-3


@dataclass(frozen=True)
class Calibration:
    """All that a reference knows about normal records, with the columns `ood` and, if it has them, `segment`."""

    reference_id: str
    layers: Mapping[str, int]
    """The width of each layer's profile."""
    records: Arrays
    history: Arrays
    invalid_share: float
    summariser: Summariser
    columns: tuple[Column, ...] = ()
    changes: np.ndarray | None = None
    """For each column, what `findings.influence` takes."""
    probabilities: Probabilities | None = None
    season: Season | None = None
    class_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Norm:
    """What one segment, or the whole stream, is compared with."""

    strata: Strata
    past: history.History | None
    traffic: Traffic = STEADY
    is_own: bool = True
    true_classes: TrueClasses | None = None


class WindowTester:
    """Compares summaries with one reference. It holds no state of the stream."""

    def __init__(self, calibration: Calibration, policy: AlarmPolicy) -> None:
        self.calibration, self.policy = calibration, policy
        self._tests = TESTS | ({"columns": column_test} if calibration.columns else {})
        self._whole = self._norm(calibration.records, calibration.history, None)
        self._borrowed = Norm(self._whole.strata, self._whole.past, self._whole.traffic, is_own=False)
        self._segments: dict[str, Norm] = {}

    def norm(self, segment: str | None) -> Norm:
        """Return a segment's own calibration records if there are enough of them, else all."""
        if segment is None:
            return self._whole
        if segment not in self.calibration.summariser.segments:
            return self._borrowed
        if segment not in self._segments:
            tables = (self.calibration.records, self.calibration.history)
            own, past = (take(table, table["segment"] == segment) if table else {} for table in tables)
            enough = len(own["tu"]) >= MIN_SEGMENT_CALIBRATION
            self._segments[segment] = self._norm(own, past, self._whole) if enough else self._borrowed
        return self._segments[segment]

    def outcomes(
        self, summary: Summary, norm: Norm, baseline: Baseline, names: Iterable[str] | None = None
    ) -> dict[str, Outcome]:
        """Run those of the tests that the reference serves and the summary has enough records for."""
        outcomes = self._outcomes(summary, norm, baseline, names)
        if not (norm.true_classes and self._has_moved(outcomes)) or class_mix(summary, baseline).p_value > _SURE:
            return outcomes
        if other := norm.true_classes.baseline(summary):
            again = self._outcomes(summary, norm, other, outcomes.keys() - {"class_mix", "invalid"})
            return outcomes if self._has_moved(again) else outcomes | again
        return outcomes

    def _has_moved(self, outcomes: dict[str, Outcome]) -> bool:
        """Say whether anything but the classes has moved, by as little as any alarm could take note of."""
        found = (outcomes[name] for name in ("mean_diagram", "tu", "columns") if name in outcomes)
        return any(np.any((p_value <= _SURE) & (effect >= self.policy.min_effect / 2)) for p_value, effect in found)

    def _outcomes(
        self, summary: Summary, norm: Norm, baseline: Baseline, names: Iterable[str] | None
    ) -> dict[str, Outcome]:
        outcomes = {}
        for name in (name for name in names or self._tests if name in self._tests):
            records = summary.count + (summary.invalid if name == "invalid" else 0)
            # Another population's class mix and distributions say nothing about what is normal in this one.
            if records >= MIN_RECORDS and (norm.is_own or name != "class_mix"):
                outcome = self._tests[name](summary, baseline)
                outcomes[name] = norm.past.discount(name, outcome) if norm.past else outcome
        if "columns" in outcomes:
            p_values, effects = outcomes["columns"]
            counted = norm.is_own | (np.array(FINDINGS) != "distribution")
            outcomes["columns"] = Outcome(np.where(counted, p_values * len(p_values), np.inf), effects * counted)
        return outcomes

    def _norm(self, records: Arrays, past: Arrays, whole: Norm | None) -> Norm:
        calibration, windowing, traffic = self.calibration, self.policy.windowing, STEADY
        strata = Strata(
            records, calibration.summariser, calibration.invalid_share, whole.strata.whole if whole else None
        )
        if calibration.season and not windowing.by_count:
            span = int(calibration.records["time"].min()), int(calibration.records["time"].max())
            traffic = SeasonalTraffic(calibration.season, windowing, records["time"], span)
        true_classes = TrueClasses(strata) if calibration.probabilities and "logits" in records else None
        learnt = whole.past if whole else None
        if len(windows := history.usable_windows(past)) >= history.MIN_WINDOWS:
            learnt = history.History(past, windows, strata, self._tests)
        return Norm(strata, learnt, traffic, true_classes=true_classes)
