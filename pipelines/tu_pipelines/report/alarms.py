"""Alarms, put together from the alerts that started and ended them."""

import datetime
from dataclasses import dataclass, field

from tu_transforms.alarms import events
from tu_transforms.alarms.rows import Row
from tu_transforms.alarms.state import Firing

ADVICE = {
    "shift": (
        "Look at the strangest records. A move in the first layer points at the input itself: units, encoding, a "
        "sensor, a release upstream. If the change is real and lasting, retrain and build a new reference."
    ),
    "slow_drift": "It is not urgent. Label a recent sample, and measure the accuracy.",
    "class_mix": "The model may be fine. Ask whether the traffic should have changed.",
    "invalid": "Read the reasons under Rejected records, fix the producer, and replay them. If records are late, "
    "check their clocks, or raise --allowed-lateness.",
    "silence": "Check the producer and the source.",
}


@dataclass
class Alarm:
    """One alarm. Its places are seconds since the epoch, or positions in count windows."""

    kind: str
    segment: str | None
    start: float | None
    """None if it is an earlier run's, in count windows."""
    facts: Row = field(default_factory=dict)
    """The data of the alert that started it, if this run did."""
    end: float | None = None
    """The end of the window in which it was found to be over."""
    ending: str | None = None

    @property
    def firing(self) -> bool:
        return self.ending is None

    @property
    def title(self) -> str:
        return self.kind.replace("_", " ")

    @property
    def finding(self) -> str:
        """What it found, as a clause."""
        if not self.facts:
            return "it began in an earlier run, whose report has the details"
        return self.facts["message"].rpartition(f"): {self.title} alarm: ")[2].removesuffix(".")


def span(window: Row) -> tuple[float, float]:
    if window["start"] is None:
        return window["first"], window["last"] + 1
    return _seconds(window["start"]), _seconds(window["end"])


def gather(alerts: list[Row], firing: list[Firing]) -> list[Alarm]:
    """Return a run's alarms: those that still fire, and then the others, each the latest first."""
    # An alarm that an earlier run started has no alert here, and shows only in the state.
    alarms = {at["id"]: Alarm(kind, segment, at["time"] and _seconds(at["time"])) for kind, segment, at in firing}
    for alert in sorted(alerts, key=lambda alert: alert["type"] != events.FIRING):
        data = alert["data"]
        if alert["type"] == events.FIRING:
            alarms[alert["id"]] = Alarm(data["kind"], data["segment"], _border(data["window"], 0), data)
        else:
            earlier = Alarm(data["kind"], data["segment"], data["since"] and _seconds(data["since"]))
            alarm = alarms.setdefault(data["firing_id"], earlier)
            alarm.end, alarm.ending = _border(data["window"], 1), data["reason"]
    return sorted(alarms.values(), key=lambda alarm: (not alarm.firing, -(alarm.start or 0), alarm.segment or ""))


def _border(window: Row, side: int) -> float | None:
    """An alarm that began before any record had a time has no window."""
    return span(window)[side] if window["start"] or window["first"] is not None else None


def _seconds(time: str) -> float:
    return datetime.datetime.fromisoformat(time).timestamp()
