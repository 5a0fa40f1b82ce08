"""Alarms, put together from the alerts that started and ended them."""

import datetime
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tu_transforms.alarms import events, group_evidence
from tu_transforms.alarms.alerts import first_id
from tu_transforms.alarms.rows import Row
from tu_transforms.alarms.state import Firing
from tu_transforms.settings import CRITICAL

BACKFILLED = "backfilled"
ADVICE = {
    "shift": (
        "Ask what changed upstream: a unit, an encoding, a release, or a new source or topic. If the change is "
        "lasting and does no harm, accept it. If it does harm, retrain and build a new reference."
    ),
    "slow_drift": "Label a recent sample, and measure the accuracy.",
    "class_mix": "The model may be fine. Ask whether the traffic should have changed.",
    "invalid": "Read the reasons under Rejected records, fix the producer, and replay them. If records are late, "
    "check their clocks, and whether the export repeats old records.",
    "skew": "Compare the server with the monitor: the model's version, the preprocessing, the order of the columns and "
    "the decision threshold. Until they agree, the monitor's other verdicts are not about what is served.",
    "accuracy": "Check that the labels still mean what they did. If so, and no other alarm names a cause, the right "
    "answers have changed, so retrain.",
    "silence": "Check the producer, the export and the source. If a nightly run was missed, run it with its date.",
}


class Span(NamedTuple):
    """Where a window lies: in seconds since the epoch, or by positions in count windows."""

    start: float
    end: float


@dataclass
class Alarm:
    """One alarm. Its places are as those of a `Span`."""

    kind: str
    segment: str | None
    start: float | None
    """None if it is an earlier run's, in count windows."""
    facts: Row = field(default_factory=dict)
    """The data of its latest firing alert, if these runs sent one."""
    end: float | None = None
    """The end of the window in which it was found to be over."""
    ending: str | None = None
    severity: str = CRITICAL
    message: str = ""
    """That of its latest firing alert, which the state keeps of an earlier run's alarm too."""
    cause: str | None = None
    column: str | None = None
    """The column that it blames."""
    id: str | None = None
    """That of its first alert. One that only the report's labels show has none, and cannot be accepted."""
    is_accepted: bool = False
    """Whether its monitor has been asked to accept it."""

    @property
    def group_number(self) -> str | None:
        is_of_column = self.facts and not self.facts.get("groups")  # A column may have any name.
        return None if is_of_column else _group_number(self.cause)

    @property
    def harm(self) -> float:
        """The fall in the estimated accuracy or the first column's influence, whichever is larger.

        Of a regression, the fall is the part of its error that is new.
        """
        estimate = self.facts.get("estimate") or {}
        columns = self.facts.get("columns")
        fall = 0
        if "accuracy" in estimate:
            fall = estimate["usual"] - estimate["accuracy"]
        elif estimate.get("mae"):
            fall = 1 - estimate["usual"] / estimate["mae"]
        influence = columns and columns[0]["influence"]
        return max(fall, influence or 0)

    @property
    def firing(self) -> bool:
        return self.ending is None

    @property
    def title(self) -> str:
        if not self.group_number:
            return self.kind.replace("_", " ")
        if self.facts and self.facts["groups"][0]["copies"]:
            return f"copies of one record (group {self.group_number})"
        return f"new group {self.group_number}"

    @property
    def finding(self) -> str:
        """What it found, as a clause."""
        if not self.message:
            return "it began in an earlier run, whose report has the details"
        kind = self.kind.replace("_", " ")
        return re.split(rf"\): {kind} alarm(?: got worse)?[:.] ", self.message)[-1].removesuffix(".")

    def is_backfilled(self, windows: np.ndarray) -> bool:
        """Say whether it is a silence of the whole stream that has ended, and all of whose windows have records."""
        if self.kind != "silence" or self.segment is not None or self.start is None or self.end is None:
            return False
        if not self.facts or "count" in self.facts:  # It may have had few records in every window all along.
            return False
        own = windows[(windows["start"] >= self.start) & (windows["end"] <= self.end)]
        lengths = (own["end"] - own["start"])[own["count"] > 0]
        return len(lengths) > 1 and bool(np.isclose(lengths.sum(), self.end - self.start))


def _group_number(cause: str | None) -> str | None:
    """Return the number of the group that is an alarm's cause, if one is."""
    found = re.fullmatch(rf"{group_evidence.CAUSE}(\d+)", cause) if isinstance(cause, str) else None
    return found[1] if found else None


def with_subject(message: str, data: Row) -> str:
    """Return a message about an alarm, and if that is a group's its subject, which tells it from the other groups'."""
    if not _group_number(data.get("cause")):
        return message
    return f"{message} [{events.subject('shift', None, data['cause'])}]"


def span(window: Row) -> Span:
    if window["start"] is None:
        return Span(window["first"], window["last"] + 1)
    return Span(_seconds(window["start"]), _seconds(window["end"]))


def gather(alerts: Iterable[Row], firing: list[Firing], windows: np.ndarray, length: float) -> list[Alarm]:
    """Return the alarms. `length` is that of a window, since an alert's time is its window's end."""

    def begun(data: Row, kind: str, segment: str | None, since: str | None) -> Alarm:
        start = _seconds(since) - length if since else None
        if start is None and "firing_id" not in data and data.get("window"):
            start = _border(data["window"], 0)
        alarm = Alarm(kind, segment, start, severity=events.severity(data), cause=data.get("cause"))
        alarm.column = data.get("column")
        return alarm

    alarms = {}
    for kind, segment, at in firing:  # An alarm that an earlier run started has no alert, and shows only in the state.
        alarm = alarms[at.get("firing_id", at["id"])] = begun(at, kind, segment, at["time"])
        alarm.message = at.get("message", "")
    distinct = {alert["id"]: alert for alert in alerts}.values()
    for alert in sorted(distinct, key=lambda alert: (alert["type"] != events.FIRING, alert.get("time", ""))):
        data = alert["data"]
        known = begun(data, data["kind"], data["segment"], data.get("since"))
        alarm = alarms.setdefault(first_id(alert), known)
        if alert["type"] == events.FIRING:
            alarm.facts = data
            alarm.severity = known.severity
            alarm.column = alarm.column or known.column
            alarm.message = data["message"]
            if "replaces" not in data:
                alarm.start = _border(data["window"], 0)
        else:
            alarm.end = _border(data["window"], 1)
            alarm.ending = data["reason"]
    for name, alarm in alarms.items():
        alarm.id = name
        if alarm.is_backfilled(windows):
            alarm.ending = BACKFILLED
    return list(alarms.values())


def with_unexplained(alarms: list[Alarm], falls: list[Alarm]) -> list[Alarm]:
    """Add the falls that labels show, but for those that lie within a critical shift. Its chart shows them."""
    shifts = [alarm for alarm in alarms if (alarm.kind, alarm.severity) == ("shift", CRITICAL)]
    unexplained = (fall for fall in falls if not any(_lies_within(fall, shift) for shift in shifts))
    return alarms + [replace(fall, id=None) for fall in unexplained]


def _lies_within(inner: Alarm, outer: Alarm) -> bool:
    is_there = outer.segment in (None, inner.segment)
    return is_there and (outer.start or 0) <= (inner.start or 0) and (inner.end or np.inf) <= (outer.end or np.inf)


def _border(window: Row, side: int) -> float | None:
    """An alarm that began before any record had a time has no window."""
    return span(window)[side] if window["start"] or window["first"] is not None else None


def _seconds(time: str) -> float:
    return datetime.datetime.fromisoformat(time).timestamp()
