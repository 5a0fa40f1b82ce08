"""Runs the window tests on a summary, against the baseline of its segment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tu_transforms.detectors.features import Arrays, take
from tu_transforms.drift import history
from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.summary import MIN_RECORDS, Summary
from tu_transforms.drift.window_tests import TESTS, Outcome

MIN_SEGMENT_CALIBRATION = 30


@dataclass(frozen=True)
class SegmentBaseline:
    """What one segment, or the whole stream, is compared with."""

    baseline: Baseline
    past: history.History | None
    is_own: bool = True

    def outcomes(self, summary: Summary, names: Iterable[str] = TESTS) -> dict[str, Outcome]:
        """Run those of the tests that the summary has enough records for."""
        outcomes = {}
        for name in names:
            records = summary.count + (summary.invalid if name == "invalid" else 0)
            # Another population's class mix says nothing about what is normal in this one.
            if records >= MIN_RECORDS and (self.is_own or name != "class_mix"):
                outcome = TESTS[name](summary, self.baseline)
                outcomes[name] = self.past.discount(name, outcome) if self.past else outcome
        return outcomes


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


class WindowTester:
    """Compares summaries with one reference. It holds no state of the stream."""

    def __init__(self, calibration: Calibration, policy: AlarmPolicy) -> None:
        self.calibration, self.policy = calibration, policy
        self._whole = self._baseline(calibration.records, calibration.history, None)
        self._borrowed = SegmentBaseline(self._whole.baseline, self._whole.past, is_own=False)
        self._segments: dict[str, SegmentBaseline] = {}

    def baseline(self, segment: str | None) -> SegmentBaseline:
        """Return a segment's own calibration records if there are enough of them, else all."""
        if segment is None:
            return self._whole
        if segment not in self.calibration.summariser.segments:
            return self._borrowed
        if segment not in self._segments:
            tables = (self.calibration.records, self.calibration.history)
            own, past = (take(table, table["segment"] == segment) if table else {} for table in tables)
            enough = len(own["tu"]) >= MIN_SEGMENT_CALIBRATION
            self._segments[segment] = self._baseline(own, past, self._whole.past) if enough else self._borrowed
        return self._segments[segment]

    def _baseline(self, records: Arrays, past: Arrays, otherwise: history.History | None) -> SegmentBaseline:
        baseline = Baseline(records, self.calibration.summariser, self.calibration.invalid_share)
        windows = history.usable_windows(past)
        if len(windows) < history.MIN_WINDOWS:
            return SegmentBaseline(baseline, otherwise)
        return SegmentBaseline(baseline, history.History(past, windows, baseline, self.calibration.summariser))
