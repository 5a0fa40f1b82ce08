"""The alarms of a stream's groups: one for each, from when it is sure until it is gone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tu_transforms.alarms import group_evidence
from tu_transforms.alarms.alarm import Context
from tu_transforms.alarms.alerts import remembered
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.verdict import GROUPS_SHARE, Verdict
from tu_transforms.drift.groups.candidates import Candidates
from tu_transforms.drift.groups.following import Following, Levels, Sighting
from tu_transforms.drift.summary import MIN_RECORDS
from tu_transforms.drift.tester import WindowTester
from tu_transforms.settings import CRITICAL

_POOLED_SHARE = 0.1
_CONFIRMING = 0.1
_MEMORY = 0.95
_MANY_PASSING = 2

Verdicts = Mapping[str | None, Verdict]


@dataclass
class GroupAlarms:
    """A group fires once two windows have had it, or at once if one window leaves no doubt."""

    following: Following = field(default_factory=Following)
    waiting: Candidates = field(default_factory=Candidates)
    """The windows that were too small to judge."""
    firing: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By cause: what each alarm keeps of its latest alert."""
    passing: float = 0
    """How many groups have lately come for one window only. Where that is common, one more is no news."""

    def compared(self, sample: Candidates, verdicts: Verdicts) -> dict[str | None, Verdict]:
        """Take in a window's sample, and return its verdicts with their groups."""
        whole = verdicts[None]
        search = whole.tester.calibration.search
        self.waiting += sample
        if search is None or whole.summary.count < MIN_RECORDS or not len(self.waiting):
            return dict(verdicts)
        sightings = self.following.take(self.waiting, search, _levels(whole.tester))
        self.waiting = Candidates()
        ended = [one for one in self.following.followed if one.is_over and not one.is_lasting]
        self.passing = _MEMORY * self.passing + len(ended)
        return {name: group_evidence.with_groups(verdict, sightings) for name, verdict in verdicts.items()}

    def step(self, context: Context) -> list[Event]:
        """Return the alerts of the groups that start, have become critical or are gone."""
        verdict = context.verdicts[None]
        alerts = []
        for sighting in verdict.groups:
            cause = group_evidence.cause(sighting.followed)
            severity = group_evidence.severity(sighting, verdict)
            earlier = self.firing.get(cause)
            is_worse = earlier and severity == CRITICAL != earlier["severity"]
            if severity and (is_worse or (not earlier and self._is_sure(sighting, verdict, severity))):
                finding, facts = group_evidence.of(sighting, severity, context.verdicts)
                alerts.append(context.writer.firing("shift", None, verdict.index, finding, facts, earlier))
                self.firing[cause] = remembered(alerts[-1])
                sighting.followed.accepted_share = 0
        followed = {group_evidence.cause(one): one for one in self.following.followed}
        for cause in list(self.firing):
            if cause not in followed or followed[cause].is_over:
                reason = "recovered" if cause in followed else "superseded"
                alerts.append(context.writer.resolved("shift", None, verdict.index, self.firing.pop(cause), reason))
        return alerts

    def accept(self, cause: str) -> None:
        """Take a group for normal. It is still followed, so that it is not found again."""
        del self.firing[cause]
        for one in self.following.followed:
            if group_evidence.cause(one) == cause:
                one.accepted_share = one.share

    def forget(self) -> None:
        """Drop all directions, since another reference cannot read them. The next window ends the alarms."""
        self.following = Following(numbers=self.following.numbers)
        self.waiting = Candidates()

    def to_json(self) -> dict[str, Any]:
        samples = {"following": self.following.to_json(), "waiting": self.waiting.to_json()}
        return samples | {"firing": dict(self.firing), "passing": self.passing}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "GroupAlarms":
        following, waiting = Following.from_json(stored["following"]), Candidates.from_json(stored["waiting"])
        return cls(following, waiting, stored["firing"], stored["passing"])

    def _is_sure(self, sighting: Sighting, verdict: Verdict, severity: str) -> bool:
        if sighting.followed.is_lasting:
            return True
        lone_level = verdict.tester.policy.thresholds("shift")[1]
        is_news = severity == CRITICAL or (sighting.count >= MIN_RECORDS and self.passing < _MANY_PASSING)
        return is_news and sighting.p_value <= GROUPS_SHARE * lone_level


def _levels(tester: WindowTester) -> Levels:
    """A group that is found across windows fires at once, so it needs the p-value that starts an alarm alone."""
    rate, lone_level, _ = tester.policy.thresholds("shift")
    return Levels((GROUPS_SHARE - _POOLED_SHARE) * rate, min(_POOLED_SHARE * rate, lone_level), _CONFIRMING * rate)
