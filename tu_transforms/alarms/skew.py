"""The alarm for served answers that are not the model's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tu_transforms.alarms.alerts import AlertWriter, remembered
from tu_transforms.alarms.events import Event
from tu_transforms.drift.explanation import percent
from tu_transforms.drift.summary import MIN_RECORDS, Summary
from tu_transforms.settings import CRITICAL, WARNING

KIND = "skew"
# One odd answer, such as a fallback after a timeout, is no other model.
_LEAST_RECORDS, _LEAST_SHARE = 3, 0.002
_SURELY_SEEN = 7  # It is over once so many answers would have differed, had it gone on.
_NAMED = 3


def counts(summary: Summary) -> tuple[int, int]:
    """Return how many served answers were compared, and how many of those differ."""
    compared, differing = summary.sums.get("served", (0, 0))
    return int(compared), int(differing)


def share(summary: Summary) -> float | None:
    compared, differing = counts(summary)
    return differing / compared if compared else None


@dataclass
class Skew:
    """Small windows add up until they show skew, or rule it out."""

    firing: dict[str, Any] | None = None
    compared: int = 0
    differing: int = 0
    latest: float = 0
    """The share of answers that differed when that was last too many."""
    accepted: float = 0
    """A share that was accepted. It holds until the answers agree again."""

    def step(self, writer: AlertWriter, index: int, parts: Mapping[str | None, Summary]) -> list[Event]:
        """Move on by one window, and return the alerts."""
        whole = parts[None]
        compared, differing = counts(whole)
        if not compared:
            is_blind = "served" in whole.sums and whole.count >= MIN_RECORDS
            if is_blind and not self.firing and self.accepted < 1:
                finding = "no record has a served answer, so none is compared. Check the name of the prediction column"
                return [self._fire(writer, index, finding, {"severity": WARNING, "skew": None})]
            return []
        if _is_bad(compared, differing):
            self.compared = self.differing = 0
        self.compared += compared
        self.differing += differing
        is_paging = bool(self.firing and self.firing["severity"] == CRITICAL)
        segments = [name for name, part in parts.items() if name is not None and _is_bad(*counts(part))]
        if segments or _is_bad(self.compared, self.differing):
            self.latest = self.differing / self.compared
            finding, facts = self._evidence(whole, segments if len(segments) < len(parts) - 1 else [])
            self.compared = self.differing = 0
            is_news = not is_paging and (self.accepted == 1 or self.latest > _noticeably_more(self.accepted, compared))
            return [self._fire(writer, index, finding, facts)] if is_news else []
        is_over = self.compared * self.latest >= _SURELY_SEEN and 10 * self.differing < self.compared * self.latest
        if is_over or self.compared * _LEAST_SHARE >= _SURELY_SEEN:
            self.compared = self.differing = 0
            self.latest = self.accepted = 0
        if self.firing and not self.latest:
            alert = writer.resolved(KIND, None, index, self.firing, "recovered")
            self.firing = None
            return [alert]
        return []

    def accept(self) -> None:
        """Take the present share for normal. If there were no answers, take that for normal."""
        self.accepted = min(self.latest, 0.999) or 1
        self.firing = None

    def _fire(self, writer: AlertWriter, index: int, finding: str, facts: dict[str, Any]) -> Event:
        alert = writer.firing(KIND, None, index, finding, facts, self.firing)
        self.firing = remembered(alert)
        self.accepted = 0
        return alert

    def _evidence(self, whole: Summary, segments: list[str]) -> tuple[str, dict[str, Any]]:
        quoted = whole.examples.skewed
        finding = f"the served answer is not the model's for {percent(self.latest)} of {self.compared:,} records"
        if segments:
            finding += f", in {'segment' if len(segments) == 1 else 'segments such as'} "
            finding += ", ".join(map(repr, segments[:_NAMED]))
        if quoted:
            finding += f". {quoted[0][0]!r} got {quoted[0][1]}"
        if others := [repr(name) for name, _ in quoted[1:_NAMED]]:
            finding += f". See also {' and '.join(others)}"
        return finding, {"skew": self.latest, "count": self.compared, "ids": [name for name, _ in quoted]}


def _is_bad(compared: int, differing: int) -> bool:
    return differing >= max(_LEAST_RECORDS, _LEAST_SHARE * compared)


def _noticeably_more(accepted: float, count: int) -> float:
    return accepted and 1.5 * accepted + 4 * float((accepted / count) ** 0.5)
