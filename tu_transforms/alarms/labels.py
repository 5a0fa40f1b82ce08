"""All that a monitor keeps of late labels: their alarms, what they last showed, and what the estimates missed."""

from dataclasses import dataclass, field
from typing import Any, Self

from tu_transforms.alarms import accuracy
from tu_transforms.alarms.accuracy import KIND, POOLS, AccuracyAlarm, Question
from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Row
from tu_transforms.drift import correction
from tu_transforms.drift.correction import Miss
from tu_transforms.drift.labelled import Pool
from tu_transforms.drift.summary import MAX_SEGMENTS, MIN_RECORDS, UNPLACED
from tu_transforms.settings import WARNING

UNUSED = "labels"
"""The cause of the alarm for labels that reach no record."""
_LEAST_UNUSED = 20
_UNFIT_SHARE = 0.002
_SURELY_SEEN = 7  # Unfit labels are over once so many would have come, had they gone on.
_PATIENCE = 2  # Windows. Labels may come before their records.


@dataclass
class SegmentLabels:
    """What the labels of the whole stream, or of one segment, have shown."""

    alarm: AccuracyAlarm = field(default_factory=AccuracyAlarm)
    window: int = UNPLACED
    """The last window that has labels. It was judged by `reference_id`, and `measured` ends with it."""
    reference_id: str = ""
    measured: Row | None = None
    misses: list[Miss] = field(default_factory=list)

    def step(self, question: Question, window: int, reference_id: str) -> list[Event]:
        if window > self.window and reference_id != self.reference_id:
            if self.reference_id:
                self.alarm.forget(window - 1)
            self.reference_id = reference_id
            self.misses = []
        pool = question.history.pool(POOLS[0])
        if window >= self.window:
            self.window = window
            self.measured = accuracy.measured(pool, question.writer)
        if reference_id == self.reference_id:
            self._note(pool)
        return self.alarm.step(question, window)

    def correct(self, row: Row, window: int) -> None:
        """Correct a row's estimate by the labels of earlier windows."""
        earlier = [miss for miss in self.misses if miss.window < window]
        if earlier and row["estimate"] and row["reference_id"] == self.reference_id:
            row["estimate"] = correction.corrected(row["estimate"], correction.offset(earlier, window))

    def _note(self, pool: Pool) -> None:
        """Keep the misses of fair pools that share no window."""
        others = [miss for miss in self.misses if miss.window != pool.last]
        if any(pool.first <= miss.window < pool.last for miss in others):
            return
        estimate = pool.expected("estimate")
        if estimate is not None and pool["labelled"] >= MIN_RECORDS and pool.is_fair:
            others.append(Miss(pool.last, pool["loss"] / pool["labelled"] - estimate))
        self.misses = sorted(others)[-correction.MOST_MISSES :]


@dataclass
class Unused:
    """The alarm for labels that come and reach no record, or that cannot be read."""

    firing: dict[str, Any] | None = None
    count: int = 0
    """How many have come since one last reached its record."""
    reason: str = ""
    lost: str = ""
    fit: int = 0
    unfit: int = 0
    """How many labels were no class, among the `fit` ones since the first of those."""
    fit_since: int = 0
    unfit_reason: str = ""
    windows: int = 0
    is_accepted: bool = False

    def add(self, count: int, reason: str) -> None:
        self.count += count
        self.reason = reason

    def note_unfit(self, fit: int, unfit: int, reason: str) -> None:
        """Labels that are no class may be all those of one class, while the others reach their records."""
        self.fit += fit
        self.unfit += unfit
        self.fit_since = 0 if unfit else self.fit_since + fit
        self.unfit_reason = reason if unfit else self.unfit_reason
        if not self.unfit or self.fit_since * self.unfit > _SURELY_SEEN * (self.fit - self.fit_since + self.unfit):
            self.fit = self.unfit = 0

    def give_up(self, reason: str) -> None:
        """Take note that any number of labels may have been missed, whether or not others come."""
        self.lost = reason

    def step(self, writer: AlertWriter, present: int, windows: float, *, has_joined: bool) -> list[Event]:
        """Take note that so many windows have closed."""
        is_unfit = self.unfit >= max(_LEAST_UNUSED, _UNFIT_SHARE * self.fit)
        lost = self.lost or self.unfit_reason * is_unfit
        self.lost = ""
        if has_joined and not lost:
            alerts = [writer.resolved(KIND, None, present, self.firing, "recovered")] if self.firing else []
            self.firing = None
            self.count = self.windows = 0
            self.is_accepted = False
            return alerts
        if self.count >= _LEAST_UNUSED:
            self.windows = int(min(self.windows + windows, _PATIENCE))
        if self.firing or self.is_accepted or not (lost or self.windows == _PATIENCE):
            return []
        finding = f"labels are left out, since {(lost or self.reason).rstrip('.')}"
        alert = writer.firing(KIND, None, present, finding, {"severity": WARNING, "cause": UNUSED})
        self.firing = remembered(alert)
        return [alert]


@dataclass
class LabelAlarms:
    """None stands for the whole stream."""

    segments: dict[str | None, SegmentLabels] = field(default_factory=dict)
    unused: Unused = field(default_factory=Unused)

    def step(self, question: Question, window: int, reference_id: str) -> list[Event]:
        """Take in a window of one segment, whose labels are new or have changed."""
        if question.segment not in self.segments and len(self.segments) > 2 * MAX_SEGMENTS:
            quiet = [name for name, own in self.segments.items() if name is not None and not own.alarm.firing]
            if not quiet:
                return []
            del self.segments[min(quiet, key=lambda name: self.segments[name].window)]
        return self.segments.setdefault(question.segment, SegmentLabels()).step(question, window, reference_id)

    def measured(self, segment: str | None) -> Row | None:
        return self.segments[segment].measured if segment in self.segments else None

    def firing(self) -> list[tuple[str, str | None, dict[str, Any]]]:
        alarms = [(None, self.unused.firing), *((name, own.alarm.firing) for name, own in self.segments.items())]
        return [(KIND, name, firing) for name, firing in alarms if firing]

    def accept(self, segment: str | None, cause: str | None) -> None:
        if cause == UNUSED:
            self.unused = Unused(is_accepted=True)
        else:
            self.segments[segment].alarm.accept()

    def to_json(self) -> dict[str, Any]:
        segments = [[name, vars(own) | {"alarm": dict(vars(own.alarm))}] for name, own in self.segments.items()]
        return {"segments": segments, "unused": dict(vars(self.unused))}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        found = cls(unused=Unused(**stored["unused"]))
        for name, own in stored["segments"]:
            parts = {"alarm": AccuracyAlarm(**own["alarm"]), "misses": [Miss(*miss) for miss in own["misses"]]}
            found.segments[name] = SegmentLabels(**own | parts)
        return found
