"""One alarm: when it starts, gets worse and ends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tu_transforms.alarms import evidence
from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.verdict import Signs, Verdict
from tu_transforms.drift.impact import Impact
from tu_transforms.settings import CRITICAL


class Context(NamedTuple):
    """What all the alarms of one window share."""

    writer: AlertWriter
    verdicts: Mapping[str | None, Verdict]
    """Those of all segments, which the whole stream's alerts name."""


@dataclass
class Alarm:
    """Starts on one overwhelming window or two bad ones running, and ends after two calm ones running."""

    firing: dict[str, Any] | None = None
    """While it fires: what `alerts.remembered` keeps of its latest alert."""
    streak: int = 0
    cause: str | None = None
    """The last part of its subject, if it has a cause of its own."""
    columns: list[str] = field(default_factory=list)
    """The columns that it stands for."""
    is_accepted: bool = False
    """Whether it was accepted, and is silent until what raised it is over."""

    @property
    def is_on(self) -> bool:
        return bool(self.firing or self.is_accepted)

    def step(self, signs: Signs, calm_windows: int = 2) -> bool:
        """Take in a judged window, and say whether the alarm starts or ends. The caller then sets `firing`."""
        if self.is_on:
            self.streak = self.streak + 1 if signs.calm else 0
            changes = self.streak >= calm_windows
        else:
            self.streak = self.streak + 1 if signs.bad else 0
            changes = self.streak >= 2 or bool(signs.overwhelming)
        if changes:
            self.streak = 0
        return changes

    def follow(
        self,
        kind: str,
        context: Context,
        verdict: Verdict,
        signs: Signs,
        impact: Impact,
        severity: str,
        calm_windows: int = 2,
    ) -> list[Event]:
        """Move on by one window, and return the alert if the alarm starts, turns critical or ends."""
        changes = self.step(signs, calm_windows)
        if self.is_accepted:
            self.is_accepted = not changes
            return []
        if self.firing and changes:
            return [self.resolve(kind, context.writer, verdict.segment, verdict.index, tests=verdict.tests())]
        turns_critical = self.firing and signs.bad and severity == CRITICAL != self.firing["severity"]
        return [self.fire(kind, context, verdict, impact, severity)] if changes or turns_critical else []

    def fire(self, kind: str, context: Context, verdict: Verdict, impact: Impact, severity: str) -> Event:
        others = context.verdicts if verdict.segment is None else {}
        finding, facts = evidence.of(kind, verdict, impact, severity, others)
        if self.cause:
            facts["cause"] = self.cause
        alert = context.writer.firing(kind, verdict.segment, verdict.index, finding, facts, self.firing)
        self.firing = remembered(alert)
        self.is_accepted = False
        self.streak = 0
        return alert

    def resolve(self, kind: str, writer: AlertWriter, segment: str | None, index: int | None, **facts: Any) -> Event:
        assert self.firing
        alert = writer.resolved(kind, segment, index, self.firing, "recovered", **facts)
        self.firing = None
        return alert
