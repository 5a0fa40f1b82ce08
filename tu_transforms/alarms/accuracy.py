"""The alarm for a fall that labels show, in the whole stream or in one segment."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.drift.explanation import quantity
from tu_transforms.drift.labelled import OF_FIRST, Figure, History, Pool, watched
from tu_transforms.drift.summary import MIN_RECORDS, UNPLACED
from tu_transforms.settings import CRITICAL, WARNING

KIND = "accuracy"
POOLS = (30, 200, 1000, 5000, 25_000)
"""The last windows are judged together with so many labels. A large fall shows in few, and a small one needs many."""
_LOOKS, _LOOKS_AT_SEGMENTS = 10, 300  # A window is looked at in several pools, and again as its labels come.
_LEAST_LEARNT, _MOST_LEARNT = 50, 2000
_OVERCONFIDENCE = 0.25
_CERTAIN = 1e9  # The number of records behind a figure that is no measurement.
_WEATHER = 2.5  # A fall of so many times the estimate's doubt is more than weather.
_GRAVE = 3  # Times the least fall that matters.
_LASTING = 6
_USUAL_ERRORS = 3
_ALIKE = 0.05
_CALM, _CALM_LEVEL = 0.8, 1e-3
_REPORTED = 0.25  # An unfair sample shows a recovery only if it holds this part of the usual errors.


class Question(NamedTuple):
    """What an alarm is asked about, and where its alerts go."""

    history: History
    segment: str | None
    writer: AlertWriter
    present: int


class _Fall(NamedTuple):
    pool: Pool
    now: Figure
    usual: Figure

    @property
    def size(self) -> float:
        return self.now.size(self.usual)

    def is_sure(self, level: float) -> bool:
        """The usual figure errs once and for all, so it need not meet a level that allows for many windows."""
        if self.size < 1:
            return False
        usual = self.usual
        error = -usual.value if usual.name == "mae" else math.sqrt(max(usual.value * (1 - usual.value), 0.01))
        worst = Figure(usual.name, usual.value - _USUAL_ERRORS * error / math.sqrt(usual.records), _CERTAIN)
        return min(self.now.p_value(usual), self.now.p_value(worst) if worst.value > 0 else 1) <= level

    def goes_on_in(self, newest: "_Fall") -> bool:
        """A large pool may owe its fall to windows that are past."""
        return newest.size >= 1 or (newest.size >= 0.5 and self.now.p_value(newest.now) > _ALIKE)

    @property
    def is_beyond_weather(self) -> bool:
        weather = _WEATHER * (self.pool.expected("doubt") or 0)
        if self.now.name not in ("accuracy", "mae"):
            return weather <= 0.05
        return self.size >= _GRAVE or self.now.fall(self.usual) >= weather


@dataclass
class AccuracyAlarm:
    """Labels come in any order, so a window may be judged again, but none before the last that was decisive."""

    firing: dict[str, Any] | None = None
    level: list[Any] | None = None
    """The `Figure` of its latest alert."""
    is_bound: bool = False
    """Whether that came from an unfair sample. Only then can such a sample end the alarm."""
    decided: int = UNPLACED
    after: int = UNPLACED
    """The windows up to this one belong to an incident that is over, or to another model."""
    streak: int = 0
    """How many pools running have fallen, of those that share no window."""
    settles: int = 0
    """The `streak` up to which the `level` follows the fall."""
    counted: int = UNPLACED
    """The last window that counts in the `streak`, or in what was `learnt`."""
    latest: list[float] | None = None
    """The sums of the last pool that had fallen."""
    learnt: list[float] | None = None
    """The sums that stand for the usual, where the reference does not: those of the first labels, or accepted ones."""
    is_accepted: bool = False

    def step(self, question: Question, window: int) -> list[Event]:
        """Judge the pools that end with a labelled window."""
        if window < self.decided or window <= self.after:
            return []
        found = {pool.first: pool for pool in (question.history.pool(size, self.after) for size in POOLS)}
        pools = [pool for pool in found.values() if pool["labelled"] >= MIN_RECORDS]
        if not pools:
            return []
        falls = [fall for pool in pools for fall in self._falls(pool, question.segment)]
        level = question.writer.policy.thresholds(KIND)[1] / (_LOOKS_AT_SEGMENTS if question.segment else _LOOKS)
        newest = {(fall.now.name, fall.pool.is_fair): fall for fall in reversed(falls)}
        sure = [
            fall for fall in falls if fall.is_sure(level) and fall.goes_on_in(newest[fall.now.name, fall.pool.is_fair])
        ]
        if sure:
            return self._worsen(question, pools[0], max(sure, key=lambda fall: fall.size), level)
        if self.firing:
            return self._recover(question, falls)
        self._learn(pools, falls)
        return []

    def accept(self) -> None:
        self.learnt = self.latest
        self.is_accepted = True
        self._end()

    def forget(self, after: int) -> None:
        """Start anew after a window, since another model follows. An alarm ends only when its labels show that."""
        self.after = after
        self.learnt = None
        self.is_accepted = False

    def _falls(self, pool: Pool, segment: str | None) -> list[_Fall]:
        """A segment may always have been harder than the others, so it goes by its own first labels."""
        usual = pool.usual() if segment is None else {}
        if self.learnt:
            usual = Pool(pool.task, 0, 0, np.array(self.learnt)).figures
        elif not usual and segment is None and not pool.task.is_regression:  # The first labels may be bad already.
            least = pool["level"] / pool["records"] - _OVERCONFIDENCE
            usual = {"accuracy": Figure("accuracy", max(least, 0), _CERTAIN)}
        return [_Fall(pool, pool.figures[one.name], one) for one in watched(usual) if one.name in pool.figures]

    def _worsen(self, question: Question, newest: Pool, fall: _Fall, level: float) -> list[Event]:
        self.decided = newest.last
        self.latest = fall.pool.sums.tolist()
        if newest.first > self.counted:
            self.streak += 1
            self.counted = newest.last
        severity = CRITICAL if fall.is_beyond_weather or self.streak >= _LASTING else WARNING
        if self.firing and self.level:
            before = Figure(*self.level)
            is_alike = before.name == fall.now.name
            if is_alike and self.streak <= self.settles:  # The fall may have begun within the pool that showed it.
                before = max(before, fall.now, key=lambda figure: figure.fall(fall.usual))
                self.level = list(before)
            is_worse = is_alike and fall.now.size(before) >= _GRAVE and fall.now.p_value(before) <= level
            if not is_worse and not severity == CRITICAL != self.firing["severity"]:
                return []
        elif severity == WARNING and self.streak < 2:
            return []
        facts = {"severity": severity, "measured": measured(fall.pool, question.writer)}
        writer = question.writer.marked(f"{newest.last} {fall.now}")
        alert = writer.firing(KIND, question.segment, question.present, _finding(fall, writer), facts, self.firing)
        self.firing = remembered(alert)
        self.level = list(fall.now)
        self.is_bound = not fall.pool.is_fair
        self.settles = self.streak + 1
        return [alert]

    def _recover(self, question: Question, falls: list[_Fall]) -> list[Event]:
        assert self.firing and self.level
        before = Figure(*self.level)
        own = [fall for fall in falls if fall.now.name == before.name]
        if not own:  # Nothing is usual for another model yet, or for its figure.
            own = falls[:1]
            before = own[0].now._replace(value=0, records=_CERTAIN) if own and own[0].now.name != "mae" else before
        for fall in own:
            if fall.size >= _CALM:
                break
            if (fall.pool.is_fair or (self.is_bound and _is_complete(fall.pool))) and before.p_value(
                fall.now
            ) <= _CALM_LEVEL:
                facts = {"measured": measured(fall.pool, question.writer)}
                alert = question.writer.resolved(
                    KIND, question.segment, question.present, self.firing, "recovered", **facts
                )
                self.decided = fall.pool.last
                self._end()
                return [alert]
        return []

    def _end(self) -> None:
        self.firing = self.level = None
        self.after = self.decided
        self.streak = 0

    def _learn(self, pools: list[Pool], falls: list[_Fall]) -> None:
        """Take in pools that show no fall."""
        pool = pools[0]
        if not pool.is_fair:
            return
        self.decided = pool.last
        if pool.first <= self.counted:
            return
        self.streak = 0
        if self.is_accepted and any(fall.size <= -1 and fall.usual.p_value(fall.now) <= _CALM_LEVEL for fall in falls):
            self.forget(pool.last)
        elif self.learnt is None:
            first = next((one for one in pools if one["labelled"] >= _LEAST_LEARNT and one.is_fair), None)
            is_needed = all(fall.usual.records == _CERTAIN for fall in falls)
            if first and is_needed:
                self.learnt = first.sums.tolist()
                self.counted = pool.last
        elif not self.is_accepted and Pool(pool.task, 0, 0, np.array(self.learnt))["labelled"] < _MOST_LEARNT:
            self.learnt = (pool.sums + self.learnt).tolist()
            self.counted = pool.last


def measured(pool: Pool, writer: AlertWriter) -> dict[str, Any]:
    """Return the field `measured`."""
    first, last = map(writer.policy.windowing.borders, (pool.first, pool.last))
    borders = {"start": first["start"], "end": last["end"], "first": first["first"], "last": last["last"]}
    return borders | {"labelled": int(pool["labelled"]), **pool.measured(), "is_fair": pool.is_fair}


def _is_complete(pool: Pool) -> bool:
    return pool["loss"] >= _REPORTED * (pool.expected("usual") or 0) * pool["records"]


def _finding(fall: _Fall, writer: AlertWriter) -> str:
    pool, now, usual = fall
    found = measured(pool, writer)
    span = f"from {found['start']} to {found['end']}" if found["start"] else f"{found['first']:,} to {found['last']:,}"
    name, is_first, _ = now.name.partition(OF_FIRST)
    figure = f"the {name} of class {(pool.task.names or range(2))[not is_first]!r}" if pool.task.classes == 2 else ""
    figure = {"mae": "the mean absolute error", "accuracy": "the accuracy"}.get(now.name, figure)
    written = quantity if now.name == "mae" else "{:.2f}".format
    bound = "" if pool.is_fair else "at least " if now.name == "mae" else "at most "
    basis = "usually" if usual.records != _CERTAIN else "the model's confidence promises more than"
    finding = f"{figure} is {bound}{written(now.value)} ({basis} {written(usual.value)})"
    finding += f", by {found['labelled']:,} labels of the records {span}"
    estimate, expected = pool.expected("estimate"), pool.expected("usual")
    if pool.is_fair and now.name in ("accuracy", "mae") and estimate is not None and expected is not None:
        explained = (estimate - expected) / max(pool["loss"] / pool["labelled"] - expected, 1e-12)
        if explained < 1 / _GRAVE:
            finding += ". The inputs do not explain that, so the right answers may have changed"
    return finding
