"""Accepting alarms: which ones a user means, and what an accepted `invalid` alarm takes for normal."""

import copy
import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from tu_transforms.alarms.events import Event
from tu_transforms.alarms.verdict import Verdict
from tu_transforms.drift.summary import TALLIES
from tu_transforms.drift.window_tests import rise
from tu_transforms.errors import SettingsError


def chosen(firing: list[Event], subjects: Collection[str]) -> list[Event]:
    """Return those of the firing alerts that have the subjects, or all if none is given.

    An alarm of the whole stream brings with it those of the segments that have the same kind and cause.
    """
    if not subjects:
        return firing
    known = [alert["subject"] for alert in firing]
    for subject in subjects:
        if subject not in known:
            others = f"Choose from: {', '.join(map(repr, known))}." if known else "Nor is any other."
            raise SettingsError(f"No alarm with the subject {subject!r} is firing. {others}")
    named = [alert for alert in firing if alert["subject"] in subjects]
    causes = [_cause(alert) for alert in named if alert["data"]["segment"] is None]
    return [alert for alert in firing if alert in named or _cause(alert) in causes]


def _cause(alert: Event) -> tuple[str, str | None]:
    return alert["data"]["kind"], alert["data"].get("cause")


@dataclass
class Losses:
    """The numbers of `valid`, `invalid` and `late` records in a segment's latest window, and in an accepted one."""

    latest: dict[str, float] | None = None
    usual: dict[str, float] | None = None
    is_accepted: bool = False

    def accept(self) -> None:
        self.usual = self.latest
        self.is_accepted = True

    def weigh(self, verdict: Verdict) -> Verdict:
        """Take note of a verdict on invalid records, and return it as it stands against the accepted shares."""
        summary = verdict.summary
        if verdict.signs("invalid") is None:
            return verdict
        valid = summary.records - summary.invalid
        self.latest = {"valid": float(valid), "invalid": float(summary.invalid), "late": float(summary.late)}
        if not self.is_accepted:
            return verdict
        usual = self.usual = self.usual or self.latest  # An alarm of an earlier release has left no numbers.

        punctual = usual["valid"] + usual["invalid"]
        if "invalid" in verdict.outcomes and usual["invalid"] > verdict.baseline.invalid_share * punctual:
            baseline = copy.copy(verdict.baseline)
            baseline.invalid_share = usual["invalid"] / punctual
            outcome = rise(summary.invalid, summary.records, baseline.invalid_share, punctual)
            verdict = dataclasses.replace(verdict, baseline=baseline, outcomes=verdict.outcomes | {"invalid": outcome})

        if usual["late"] and summary.late:
            total = punctual + usual["late"]
            late = rise(summary.late, summary.records + summary.late, usual["late"] / total, total)
            level, _, min_effect = verdict.tester.policy.thresholds("invalid")
            if late.p_value > level or late.effect < min_effect:
                tallies = summary.tallies * [name != "late" for name in TALLIES]
                verdict = dataclasses.replace(verdict, summary=dataclasses.replace(summary, tallies=tallies))
        return verdict
