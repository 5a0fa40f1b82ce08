"""The verdict on one summary."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tu_transforms.detect import history
from tu_transforms.detect.baseline import Baseline
from tu_transforms.detect.observed import Arrays, take
from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.summarise import Summariser
from tu_transforms.detect.summary import MIN_RECORDS, Summary
from tu_transforms.detect.window_tests import TESTS, Outcome

MIN_SEGMENT_CALIBRATION = 30

# For each kind of alarm: its tests, with their shares of the false-alarm rate.
_SHIFT = {"mean_diagram": 0.8, "tu": 0.1, "flagged": 0.1}
KINDS = {"shift": _SHIFT, "slow_drift": _SHIFT, "class_mix": {"class_mix": 0.1}, "invalid": {"invalid": 0.1}}
# One more record in a hundred that cannot be trusted matters, and its effect is only 0.08.
_EFFECT_SCALE = {"flagged": 0.3}


@dataclass(frozen=True)
class Yardstick:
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
class Norm:
    """All that a reference knows about normal records, with the columns `ood` and, if it has them, `segment`."""

    reference_id: str
    layers: Mapping[str, int]
    """The width of each layer's profile."""
    calibration: Arrays
    history: Arrays
    invalid_share: float
    summariser: Summariser


class Judge:
    """Compares summaries with one reference. It holds no state of the stream."""

    def __init__(self, norm: Norm, settings: AlarmSettings) -> None:
        self.norm, self.settings = norm, settings
        self._whole = self._yardstick(norm.calibration, norm.history, None)
        self._borrowed = Yardstick(self._whole.baseline, self._whole.past, is_own=False)
        self._segments: dict[str, Yardstick] = {}

    def yardstick(self, segment: str | None) -> Yardstick:
        """Return a segment's own calibration records if there are enough of them, else all."""
        if segment is None:
            return self._whole
        if segment not in self.norm.summariser.segments:
            return self._borrowed
        if segment not in self._segments:
            tables = (self.norm.calibration, self.norm.history)
            own, past = (take(table, table["segment"] == segment) if table else {} for table in tables)
            enough = len(own["tu"]) >= MIN_SEGMENT_CALIBRATION
            self._segments[segment] = self._yardstick(own, past, self._whole.past) if enough else self._borrowed
        return self._segments[segment]

    def _yardstick(self, calibration: Arrays, past: Arrays, otherwise: history.History | None) -> Yardstick:
        baseline = Baseline(calibration, self.norm.summariser, self.norm.invalid_share)
        windows = history.usable_windows(past)
        if len(windows) < history.MIN_WINDOWS:
            return Yardstick(baseline, otherwise)
        return Yardstick(baseline, history.History(past, windows, baseline, self.norm.summariser))


def evidence(kind: str, outcomes: Mapping[str, Outcome], min_effect: float) -> dict[str, float] | None:
    """Return the tests of a kind whose effect counts, each with its p-value over its share; None if none was run."""
    if not KINDS[kind].keys() <= outcomes.keys():
        return None
    return {
        name: outcomes[name].p_value / share
        for name, share in KINDS[kind].items()
        if outcomes[name].effect >= min_effect * _EFFECT_SCALE.get(name, 1)
    }
