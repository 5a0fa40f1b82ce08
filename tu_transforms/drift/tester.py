"""Runs the window tests on summaries, each against the calibration records of its segment and its hours."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tu_transforms.detectors.features import Arrays, concatenate, take
from tu_transforms.drift import history
from tu_transforms.drift.baseline import Baseline, Expected, Strata
from tu_transforms.drift.cells import Column
from tu_transforms.drift.groups.search import Search
from tu_transforms.drift.memory import Memory
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.probabilities import Probabilities
from tu_transforms.drift.seasons import STEADY, Season, SeasonalTraffic, Traffic
from tu_transforms.drift.shapes import Signals
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.summary import MIN_RECORDS, Summary
from tu_transforms.drift.trust import Trust
from tu_transforms.drift.window_tests import FINDINGS, TESTS, Outcome, class_mix
from tu_transforms.timestamps import NO_TIME

MIN_SEGMENT_CALIBRATION = 30
_LEARNT_WINDOWS = 400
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
    swaps: np.ndarray | None = None
    search: Search | None = None
    """It is there if groups are sought."""

    @cached_property
    def signals(self) -> Signals:
        return Signals.of(self.columns, self.swaps, self.records, self.summariser.classes)


@dataclass(frozen=True)
class Norm:
    """What one segment, or the whole stream, is compared with."""

    strata: Strata
    memory: Memory
    """What the reference's own windows were like. A monitor starts from a copy."""
    past: history.History | None = None
    """It is there if they differ by more than chance."""
    trust: Trust | None = None
    traffic: Traffic = STEADY
    is_own: bool = True


@dataclass(frozen=True)
class Tested:
    """The summary of one segment, its baseline, and the outcomes of the tests that it has enough records for."""

    summary: Summary
    norm: Norm
    baseline: Baseline
    outcomes: dict[str, Outcome] = field(default_factory=dict)


class WindowTester:
    """Compares summaries with one reference. It holds no state of the stream."""

    def __init__(self, calibration: Calibration, policy: AlarmPolicy) -> None:
        self.calibration = calibration
        self.policy = policy
        unserved = ["tu", "class_mix"] if calibration.summariser.binned == "distance" else ["distance"]
        unserved += [] if calibration.columns else ["columns"]
        self._served = [name for name in TESTS if name not in unserved]
        self._whole = self._norm(calibration.records, calibration.history, None)
        self._borrowed = replace(self._whole, memory=Memory.empty(len(calibration.signals)), is_own=False)
        self._segments: dict[str, Norm] = {}

    def norm(self, segment: str | None) -> Norm:
        """Return a segment's own calibration records if there are enough of them, else all."""
        if segment is None:
            return self._whole
        if segment not in self.calibration.summariser.segments:
            return self._borrowed
        if segment not in self._segments:
            own = _of_segment(self.calibration.records, segment)
            self._segments[segment] = self._borrowed
            if len(own["predicted_class"]) >= MIN_SEGMENT_CALIBRATION:
                self._segments[segment] = self._norm(own, {}, self._whole)
        return self._segments[segment]

    def may_always_differ(self, segment: str | None) -> bool:
        """Say whether a segment may be among the calibration records, though they cannot show what is normal in it."""
        known = self.calibration.summariser.segments
        return not self.norm(segment).is_own and (not known or segment in known)

    def promise(self) -> str:
        """Say how many false alarms to expect, or that the reference's own records allow no such promise."""
        if not self._whole.past:
            return self.policy.promise()
        return (
            "The reference's own windows differ by more than chance, so each window is also held against recent ones."
        )

    def test(self, parts: Sequence[tuple[str | None, Summary]], names: Collection[str] = TESTS) -> list[Tested]:
        """Run the named tests on the summaries of some segments, all at once."""
        found = []
        for segment, summary in parts:
            norm = self.norm(segment)
            found.append(Tested(summary, norm, norm.strata.baseline(summary)))
        names = [name for name in self._served if name in names]
        _run([name for name in names if name != "invalid"], [one for one in found if one.summary.count >= MIN_RECORDS])
        counted = [one for one in found if one.summary.records >= MIN_RECORDS]
        _run([name for name in names if name == "invalid"], counted)
        if self.calibration.probabilities and "logits" in self.calibration.records:
            for tested in found:
                self._allow_for_true_classes(tested)
        return found

    def _allow_for_true_classes(self, tested: Tested) -> None:
        """Take back a move that another mix of true classes explains."""
        if not tested.norm.is_own or not self._has_moved(tested):
            return
        row = Summary.stack([tested.summary])
        if class_mix(row, Expected(row, [tested.baseline])).p_value[0] > _SURE:
            return
        baseline = tested.norm.strata.by_true_classes(tested.summary)
        if baseline is None:
            return
        again = Tested(tested.summary, tested.norm, baseline)
        _run([name for name in tested.outcomes if name not in ("class_mix", "invalid")], [again])
        if not self._has_moved(again):
            tested.outcomes.update(again.outcomes)

    def _has_moved(self, tested: Tested) -> bool:
        """Say whether anything but the classes has moved, by as little as any alarm could take note of."""
        found = [tested.outcomes[name] for name in ("mean_diagram", "tu", "columns") if name in tested.outcomes]
        return any(np.any((one.p_value <= _SURE) & one.matters(self.policy.min_effect / 2)) for one in found)

    def _norm(self, records: Arrays, past: Arrays, whole: Norm | None) -> Norm:
        calibration = self.calibration
        widest = whole.strata.whole if whole else None
        strata = Strata(records, calibration.summariser, calibration.invalid_share, widest)
        traffic = STEADY
        if calibration.season and not self.policy.windowing.by_count:
            own, everyones = (table["time"][table["time"] != NO_TIME] for table in (records, calibration.records))
            span = int(everyones.min()), int(everyones.max())
            traffic = SeasonalTraffic(calibration.season, self.policy.windowing, own, span)
        if "time" not in records:
            return Norm(strata, Memory.empty(len(calibration.signals)), traffic=traffic)
        norm = Norm(strata, self._memory(strata, past), traffic=traffic)
        windows = [stretch.rows for stretch in history.stretches(records["time"], self.policy.windowing)]
        if len(windows) < history.MIN_WINDOWS:
            return replace(norm, past=whole.past, trust=whole.trust) if whole else norm
        replayed = history.Replayed(strata, windows, self._served)
        if not replayed.differ():
            return norm
        trust = Trust.of(replayed, calibration.probabilities)
        return replace(norm, past=history.History(replayed), trust=trust)

    def _memory(self, strata: Strata, training: Arrays) -> Memory:
        """Learn from the windows of the calibration records, and from the columns of the training records."""
        records = strata.records
        summariser = strata.summariser
        signals = self.calibration.signals
        windowing = self.policy.windowing
        both: Arrays = {name: records[name] for name in ("time", "cells", "levels") if name in records}
        if training:
            both = concatenate([both, training])
        if season := self.calibration.season:
            both["slot"] = season.slots(both["time"])
        stretches = history.stretches(both["time"], windowing)[-_LEARNT_WINDOWS:]
        if not stretches:
            return Memory.empty(len(signals))
        measures = {name: records[name] for name in ("predicted_class", "ood", summariser.binned)}
        of_model = summariser.sums(measures, [rows[rows < len(records["time"])] for rows, _ in stretches])
        of_columns = summariser.sums_of_all(both, [rows for rows, _ in stretches])
        summaries = replace(of_model, sums=of_model.sums | of_columns)
        past = []
        for place, stretch in enumerate(stretches):
            summary = summaries[place]
            shape = signals.shape(summary.sums, summary.count, summary.flagged, stretch.windows)
            past.append((shape, strata.baseline(summary).shape(signals)))
        return Memory.learnt(signals, past, None if windowing.by_count else int(both["time"].max()) // windowing.size)


def _of_segment(records: Arrays, segment: str) -> Arrays:
    return take(records, records["segment"] == segment)


def _run(names: Sequence[str], rows: Sequence[Tested]) -> None:
    """Run tests, and add each row's outcomes to it."""
    if not rows or not names:
        return
    summary = Summary.stack([row.summary for row in rows])
    expected = Expected(summary, [row.baseline for row in rows])
    for name in names:
        for row, (p_value, effect, is_manifold) in zip(rows, TESTS[name](summary, expected).rows(), strict=True):
            # Another population's class mix and distributions say nothing about what is normal in this one.
            if name == "class_mix" and not row.norm.is_own:
                continue
            if row.norm.past:
                p_value = row.norm.past.discount(name, Outcome(p_value, effect, is_manifold)).p_value
            if name == "columns":
                counts = row.norm.is_own | (np.array(FINDINGS) != "distribution")
                p_value = np.where(counts, p_value * len(p_value), np.inf)
                effect = effect * counts
            row.outcomes[name] = Outcome(p_value, effect, is_manifold & row.norm.is_own)
