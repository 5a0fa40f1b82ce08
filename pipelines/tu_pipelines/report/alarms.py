"""Alarms, put together from the alerts that started and ended them."""

import datetime
import re
from dataclasses import dataclass, field

import numpy as np

from tu_transforms.alarms import events
from tu_transforms.alarms.alerts import first_id
from tu_transforms.alarms.rows import Row
from tu_transforms.alarms.state import Firing
from tu_transforms.settings import CRITICAL

_BACKFILLED = "backfilled"
ADVICE = {
    "shift": (
        "Ask what changed upstream: a unit, an encoding, a release, or a new source or topic. If the change is real "
        "and lasting, retrain and build a new reference."
    ),
    "slow_drift": "Label a recent sample, and measure the accuracy.",
    "class_mix": "The model may be fine. Ask whether the traffic should have changed.",
    "invalid": "Read the reasons under Rejected records, fix the producer, and replay them. If records are late, "
    "check their clocks, or raise --allowed-lateness.",
    "silence": "Check the producer and the source. If a nightly run was missed, run it with its date.",
}


@dataclass
class Alarm:
    """One alarm. Its places are seconds since the epoch, or positions in count windows."""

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

    @property
    def harm(self) -> float:
        """The fall in the estimated accuracy or the first column's influence, whichever is larger."""
        estimate, columns = self.facts.get("estimate"), self.facts.get("columns")
        return max(
            estimate["usual"] - estimate["accuracy"] if estimate else 0, (columns and columns[0]["influence"]) or 0
        )

    @property
    def firing(self) -> bool:
        return self.ending is None

    @property
    def title(self) -> str:
        return self.kind.replace("_", " ")

    @property
    def finding(self) -> str:
        """What it found, as a clause."""
        if not self.message:
            return "it began in an earlier run, whose report has the details"
        return re.split(rf"\): {self.title} alarm(?: got worse)?[:.] ", self.message)[-1].removesuffix(".")


def span(window: Row) -> tuple[float, float]:
    if window["start"] is None:
        return window["first"], window["last"] + 1
    return _seconds(window["start"]), _seconds(window["end"])


def gather(alerts: list[Row], firing: list[Firing], windows: np.ndarray) -> list[Alarm]:
    """Return the alarms, the worst first: by severity, then those that still fire, the whole stream's, and by harm.

    A silence whose windows all have records by now comes last.
    """
    # An alarm that an earlier run started has no alert here, and shows only in the state.
    alarms = {
        at.get("firing_id", at["id"]): Alarm(
            kind,
            segment,
            at["time"] and _seconds(at["time"]),
            severity=events.severity(at),
            message=at.get("message", ""),
        )
        for kind, segment, at in firing
    }
    for alert in sorted(alerts, key=lambda alert: (alert["type"] != events.FIRING, alert.get("time", ""))):
        data = alert["data"]
        start = _seconds(data["since"]) if data.get("since") else None
        known = Alarm(data["kind"], data["segment"], start, severity=events.severity(data))
        alarm = alarms.setdefault(first_id(alert), known)
        if alert["type"] == events.FIRING:
            alarm.facts, alarm.severity, alarm.message = data, known.severity, data["message"]
            alarm.start = alarm.start if "replaces" in data else _border(data["window"], 0)
        else:
            alarm.end, alarm.ending = _border(data["window"], 1), data["reason"]
    for alarm in alarms.values():
        if alarm.kind == "silence" and alarm.segment is None and _is_filled(alarm, windows):
            alarm.ending = _BACKFILLED
    return sorted(alarms.values(), key=_rank)


def _rank(alarm: Alarm) -> tuple[float, ...]:
    lesser = alarm.ending == _BACKFILLED, alarm.severity != CRITICAL, not alarm.firing, alarm.segment is not None
    return *lesser, -alarm.harm, -(alarm.start or 0)


def _is_filled(alarm: Alarm, windows: np.ndarray) -> bool:
    """Say whether an alarm has ended, and every one of its windows has records."""
    if alarm.start is None or alarm.end is None:
        return False
    own = windows[(windows["start"] >= alarm.start) & (windows["end"] <= alarm.end) & (windows["count"] > 0)]
    return len(own) > 1 and bool(np.isclose((own["end"] - own["start"]).sum(), alarm.end - alarm.start))


def _border(window: Row, side: int) -> float | None:
    """An alarm that began before any record had a time has no window."""
    return span(window)[side] if window["start"] or window["first"] is not None else None


def _seconds(time: str) -> float:
    return datetime.datetime.fromisoformat(time).timestamp()
