"""The `shift` alarms of one segment: one for each cause, so that none that is on can hide another.

A column that breaks or moves has its own, which those that go with it in that window share. One more stands for a
shift that no column explains, and one for the drift of a stream that never stands still.
"""

import copy
import dataclasses
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tu_transforms.alarms import reaction
from tu_transforms.alarms.alarm import Alarm, Context
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.verdict import Signs, Verdict
from tu_transforms.drift.breaks import GROSS, HARMFUL, Changes
from tu_transforms.drift.estimate import Estimate
from tu_transforms.drift.impact import CRITICAL_INFLUENCE, Impact
from tu_transforms.drift.memory import Memory
from tu_transforms.drift.shapes import CLASSES, FLAGS, TU
from tu_transforms.drift.summary import MIN_RECORDS
from tu_transforms.settings import CRITICAL, WARNING

GENERAL = ""
GRADUAL = "gradual"
_COLUMN = "column="
_FEW_COLUMNS = 3  # An alarm of more stands for a shift of the whole input.
_GRADUAL_CALM_WINDOWS = 14


@dataclass
class Shifts:
    """The alarms by cause, and the memory of the windows that they go by."""

    alarms: dict[str, Alarm] = field(default_factory=dict)
    memory: Memory | None = None
    suspects: list[str] = field(default_factory=list)
    """The columns that the last window counted against."""

    def compared(self, verdict: Verdict) -> Verdict:
        """Return a verdict with how its window differs from the recent ones, and remember the window."""
        summary = verdict.summary
        if summary.count < MIN_RECORDS or verdict.index is None:
            return verdict
        norm = verdict.tester.norm(verdict.segment)
        signals = verdict.tester.calibration.signals
        shape = signals.shape(summary.sums, summary.count, summary.flagged)
        held = signals.among([name for alarm in self.alarms.values() for name in alarm.columns])
        had_memory = self.memory is not None
        self.memory = self.memory or copy.deepcopy(norm.memory)
        if held.any() and not self.memory.latest.any():  # A new model's measures start where the columns have them.
            self.memory.healthy[:, TU:] = shape[TU:]
        usual = verdict.baseline.shape(signals)
        is_cleared = verdict.cleared() & (norm.past is None)
        if signals.are_traits and not norm.is_own:  # The tests leave its distributions out, so they clear nothing.
            is_cleared[:TU] = False
        changes = Changes(self.memory, signals, shape, usual, verdict.index, is_own=norm.is_own, is_cleared=is_cleared)
        changes.is_new[:TU] &= had_memory | ~held  # An earlier release has paged for these already.
        return verdict.with_changes(changes)

    def severity(self, verdict: Verdict) -> str | None:
        """Return the severity of a window: that of its worst cause, apart from those that were accepted."""
        if not verdict.shifted:
            return None
        if verdict.groups_explain_all:
            return WARNING
        window = _Window(verdict, self)
        if window.bad:
            return window.severity(window.bad, is_broad=not window.is_excused)
        if window.general().bad:
            return window.severity((), is_broad=True)
        return window.gradual_severity()

    def step(self, context: Context, verdict: Verdict) -> list[Event]:
        """Move every alarm on by a window, and start one for each new cause."""
        if verdict.changes is None:
            return []
        window = _Window(verdict, self)
        alerts = [] if verdict.groups_explain_all else self._start_columns(context, window)
        started = {alert["data"].get("cause", GENERAL) for alert in alerts}
        for cause in sorted((self.alarms.keys() | {GENERAL, GRADUAL}) - started):
            alarm = self.alarms.setdefault(cause, Alarm(cause=cause or None))
            signs = self._signs(cause, window)
            if not (alarm.is_on or alarm.streak or signs.bad):
                continue
            if cause == GENERAL and not alarm.is_on and self._has_paged_for_measures(window, started):
                alarm.streak = 0
                continue
            if cause == GRADUAL:
                impact, severity = verdict.impact, window.gradual_severity()
                alerts += alarm.follow("shift", context, verdict, signs, impact, severity, _GRADUAL_CALM_WINDOWS)
            else:
                severity = window.severity(alarm.columns, is_broad=_is_broad(alarm))
                alerts += alarm.follow("shift", context, verdict, signs, window.impact(alarm.columns), severity)
        self.alarms = {cause: alarm for cause, alarm in self.alarms.items() if alarm.is_on or alarm.streak}
        self.suspects = sorted(window.bad)
        return alerts

    def accept(self, cause: str | None, names: list[str]) -> None:
        """Take what an alarm stands for as normal. `names` are those of the reference's columns."""
        alarm = self.alarms[cause or GENERAL]
        alarm.firing = None
        alarm.is_accepted = True
        if self.memory:
            held = {name for other in self.alarms.values() if other.firing for name in other.columns}
            own = set(names) - held if cause == GRADUAL or _is_broad(alarm) else set(alarm.columns)
            self.memory.accept([*(index for index, name in enumerate(names) if name in own), TU, FLAGS, CLASSES])

    def leaves_classes_alone(self, verdict: Verdict) -> bool:
        """Say whether a move of the class mix would be a cause by itself. A harmful shift moves the classes too."""
        if verdict.changes is None or self.severity(verdict) == CRITICAL:
            return False
        if verdict.groups_explain_all:
            return not verdict.moved("class_mix")
        if any(_is_broad(alarm) and alarm.is_on for cause, alarm in self.alarms.items() if cause != GRADUAL):
            return False
        if any(alarm.firing and alarm.firing["severity"] == CRITICAL for alarm in self.alarms.values()):
            return False
        if verdict.has_weather or verdict.changes.is_accepted.any() or verdict.changes.has_ignored:
            return bool(verdict.changes.is_broken[CLASSES]) or not verdict.moved("class_mix")
        return not verdict.shifted or bool(self.alarms)

    def to_json(self) -> dict[str, Any]:
        alarms = {cause: dict(vars(alarm)) for cause, alarm in self.alarms.items()}
        return {"alarms": alarms, "memory": self.memory.to_json() if self.memory else None, "suspects": self.suspects}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Shifts":
        alarms = {cause: Alarm(**alarm) for cause, alarm in stored["alarms"].items()}
        return cls(alarms, Memory.from_json(stored["memory"]) if stored["memory"] else None, stored["suspects"])

    def _start_columns(self, context: Context, window: "_Window") -> list[Event]:
        """Start one alarm for the columns that have none, or have broken again."""
        holders = {name: alarm for alarm in self.alarms.values() if alarm.is_on for name in alarm.columns}
        again = {name for name in window.new if name in holders and window.severity([name]) == CRITICAL}
        again |= {name for name in window.far if name in holders and holders[name].is_accepted}
        new = (window.sure - holders.keys()) | again
        if not new:
            return []
        new |= window.bad - holders.keys()
        broad = next(
            (one for cause, one in self.alarms.items() if cause != GRADUAL and one.is_on and _is_broad(one)), None
        )
        if window.verdict.tester.calibration.signals.are_traits:
            if leader := window.cause_among(holders, new):
                holders[leader].columns += sorted(new - holders.keys())
                return []
            # The side effects of a fault that is over now belong to the new one.
            again |= {name for name in window.bad & holders.keys() if _has_lost_cause(holders[name], window)}
            new |= again
        elif broad and not new & (window.new | window.far) and not window.impact(new).critical_column:
            broad.columns += sorted(new)  # They are one more sign of the shift that it stands for.
            return []

        impact = window.impact(new)
        cause = f"{_COLUMN}{impact.columns[0]['name']}"
        alarm = self.alarms.setdefault(cause, Alarm(cause=cause))
        for name in again:
            holders[name].columns.remove(name)
        alarm.columns += [row["name"] for row in impact.columns]
        severity = window.severity(new, is_broad=_is_broad(alarm) or not (holders or window.is_excused))
        return [alarm.fire("shift", context, window.verdict, impact, severity)]

    def _has_paged_for_measures(self, window: "_Window", started: Collection[str]) -> bool:
        """A critical alarm of many columns stands for the model's measures too, until those break anew."""
        is_new = window.changes.is_new[[TU, FLAGS]].any()
        return any(
            _is_broad(alarm) and alarm.firing and alarm.firing["severity"] == CRITICAL
            for cause, alarm in self.alarms.items()
            if cause != GRADUAL and (cause in started or not is_new)
        )

    def _signs(self, cause: str, window: "_Window") -> Signs:
        if window.verdict.groups_explain_all:  # Those have their own alarms.
            return Signs(overwhelming=False, bad=False, calm=True)
        alarm = self.alarms[cause]
        others = [other for name, other in self.alarms.items() if other.is_on and name not in (cause, GRADUAL)]
        if cause == GRADUAL:
            signs = window.verdict.signs("shift")
            is_drift = window.verdict.has_weather and not others and not window.bad and not window.changes.has_ignored
            return Signs(False, bool(is_drift and signs and signs.bad), bool(signs and signs.calm))
        general = window.general(is_explained=bool(others or window.bad - set(alarm.columns)))
        bad = bool(window.bad.intersection(alarm.columns))
        calm = window.calm(alarm) and (general.calm or not _is_broad(alarm))
        if cause == GENERAL:
            return Signs(general.overwhelming, general.bad or bad, calm)
        return Signs(False, bad, calm)


def _is_broad(alarm: Alarm) -> bool:
    return alarm.cause is None or len(alarm.columns) > _FEW_COLUMNS


def _has_lost_cause(alarm: Alarm, window: "_Window") -> bool:
    return alarm.cause is not None and alarm.cause.removeprefix(_COLUMN) not in window.bad


class _Window:
    """One verdict, as what it says of each column by name."""

    def __init__(self, verdict: Verdict, shifts: Shifts) -> None:
        assert verdict.changes
        self.verdict = verdict
        self.changes = changes = verdict.changes
        self._signals = verdict.tester.calibration.signals
        accepted = [name for alarm in shifts.alarms.values() if alarm.is_accepted for name in alarm.columns]
        self.is_excused = changes.has_ignored or any(alarm.is_accepted for alarm in shifts.alarms.values())
        self._moved = moved = verdict.column_signs
        # The reference is the measure only of a column that stands still.
        self._is_steady = is_steady = ~changes.wanders[:TU] & ~self._signals.among(accepted)
        is_bad = changes.is_troubled[:TU] | (moved.bad & is_steady)
        is_urgent = changes.is_broken[:TU] | (moved.overwhelming & is_steady)
        self.bad = self._named(is_bad)
        self.new = self._named(changes.is_new)
        self.far = self._named(changes.is_far)
        self.sure = self._named(is_urgent) | (self.bad & set(shifts.suspects))
        if not (verdict.has_weather or self.is_excused or any(alarm.is_on for alarm in shifts.alarms.values())):
            self.sure = self.bad if self.general().overwhelming else self.sure
        if verdict.has_weather:  # There, one odd window that does no harm is no news.
            self.sure = {name for name in self.sure if name in shifts.suspects or self.severity([name]) == CRITICAL}

    def calm(self, alarm: Alarm) -> bool:
        """Say whether an alarm's columns are as they should be. Accepted ones have to be as in the reference."""
        is_calm = ~self.changes.is_troubled[:TU] & (self._moved.calm | self.changes.wanders[:TU])
        if alarm.is_accepted:
            is_calm &= ~self.changes.is_accepted[:TU] | ~self.changes.wanders[:TU]
        return bool(is_calm[self._signals.among(alarm.columns)].all())

    def general(self, *, is_explained: bool = False) -> Signs:
        """Say what the model's own measures show: against the reference, unless something else has moved them."""
        is_of_groups = is_explained and self.verdict.groups_explain_flags
        is_broken = bool(self.changes.is_broken[[TU, FLAGS]].any()) and not is_of_groups
        signs = self.verdict.signs("shift")
        if is_explained or self.verdict.has_weather or self.changes.has_ignored or signs is None:
            return Signs(is_broken, is_broken, not is_broken)
        return Signs(signs.overwhelming or is_broken, signs.bad or is_broken, signs.calm and not is_broken)

    def impact(self, names: Collection[str]) -> Impact:
        """Return the impact of some columns, or of all that have moved if none is named."""
        whole = self.verdict.impact
        return dataclasses.replace(whole, columns=[row for row in whole.columns if row["name"] in names or not names])

    def cause_among(self, holders: Mapping[str, Alarm], new: set[str]) -> str | None:
        """Return the trait that leads the window, if it has an alarm and the `new` ones are only its side effects."""
        leader = self.impact(self.bad).columns[0]
        alarm = holders.get(leader["name"])
        if alarm is None or not alarm.firing or leader["name"] in new:
            return None
        rows = self.impact(new).columns
        follow = all(row["move"].may_follow(leader["move"], is_sudden=row["name"] in self.new) for row in rows)
        return str(leader["name"]) if follow else None

    def severity(self, names: Collection[str], *, is_broad: bool = False) -> str:
        """Return the severity of some columns. A broad cause also answers for what the model's measures show."""
        if names and self.impact(names).moves:
            return self._severity_of_traits(set(names))
        if not names and reaction.is_another_mix(self.verdict):
            return WARNING
        is_steady = not (self.verdict.has_weather or self.is_excused)
        if is_broad and is_steady and reaction.is_deep(self.verdict) and reaction.reacts(self.verdict, grossly=True):
            return CRITICAL
        return self._severity_of_columns(names, is_broad)

    def _severity_of_traits(self, names: set[str]) -> str:
        if self.verdict.impact.columns[0]["name"] not in names and not names & self.new:
            return WARNING  # The reaction is another cause's to answer for.
        if self.verdict.has_weather:  # The model reacts to that too.
            names &= self._beyond_weather()
        return CRITICAL if names and reaction.is_harmful(self.verdict, self.impact(names).moves) else WARNING

    def _beyond_weather(self) -> set[str]:
        """Return the columns that have broken, and those that have moved though they never did in the history."""
        norm = self.verdict.tester.norm(self.verdict.segment)
        # A segment that the reference does not know may always have been as its first window is.
        broken = self._named(self.changes.is_broken & (self.changes.has_earlier | norm.is_own))
        has_history = not norm.memory.variation.is_learning
        return broken | (self.bad & self._named(self._is_steady & has_history))

    def _severity_of_columns(self, names: Collection[str], is_broad: bool) -> str:
        changes = self.changes
        own = self._signals.among(names)
        estimate = self.verdict.impact.estimate
        if isinstance(estimate, Estimate) and not estimate.has_fallen():
            own &= ~changes.is_far[:TU]  # A slow move may change predictions just as the true answers change.
        harms = changes.harm[:TU][own & changes.is_troubled[:TU]]
        is_unsteady = self.verdict.has_weather or self.is_excused
        # On a steady stream the estimate can speak for a smaller harm.
        if np.nansum(harms) >= (HARMFUL if is_unsteady else CRITICAL_INFLUENCE):
            return CRITICAL
        if is_unsteady:
            # Where columns are watched and none has broken, a jump of the model's measures is mostly weather.
            least = GROSS if self._signals.columns and not np.isnan(harms).any() else 0
            has_jumped = (changes.is_broken & (changes.size >= least))[[TU, FLAGS]].any()
            if has_jumped and (is_broad or np.isnan(harms).any()):
                return CRITICAL
            # Only a history can say that a column never moves when the others do.
            is_known = bool(self.verdict.tester.norm(self.verdict.segment).past) or not self.verdict.has_weather
            steady = self._named(own & self._is_steady & is_known)
            return CRITICAL if steady and self.impact(steady).critical_column else WARNING
        impact = self.impact(names)
        leading = self.verdict.impact.columns[:1]
        if leading and leading[0]["name"] not in names and not is_broad:  # The estimate is that column's to answer for.
            return CRITICAL if impact.critical_column else WARNING
        return impact.severity("shift")

    def gradual_severity(self) -> str:
        is_own = self.verdict.has_weather and not self.bad and not self.is_excused
        return self.verdict.impact.severity_of_drift() if is_own else WARNING

    def _named(self, chosen: np.ndarray) -> set[str]:
        return set(itertools.compress(self._signals.names, chosen.tolist()))
