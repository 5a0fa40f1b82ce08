"""The alerts that start and end an alarm. `alert.schema.json` describes them."""

from dataclasses import dataclass
from typing import Any

from tu_transforms.alarms import events
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.settings import CRITICAL
from tu_transforms.text import printable

_ENDINGS = {
    "recovered": ("recovered", "is over"),
    "accepted": ("accepted", "is closed, since the stream as it is now was accepted as normal"),
    "superseded": ("superseded", "is closed, since the monitor now has other settings"),
    "misdated": ("superseded", "is closed, since wrong dates had taken the monitor into the future"),
    "backfilled": ("superseded", "is closed, since the past windows that it was raised on have ended"),
    "expired": ("expired", "is closed, since the segment has not been seen for long"),
}
"""By cause: the `reason` of a resolution, and its words."""


LABELS = ("severity", "column")
"""What all the alerts of an alarm repeat, so that a receiver can route them alike."""


def labels(source: dict[str, Any]) -> dict[str, Any]:
    return {name: source[name] for name in LABELS if name in source}


def remembered(alert: events.Event) -> dict[str, Any]:
    """Return what an alarm keeps of its latest alert."""
    data = alert["data"]
    return {"id": alert["id"], "time": data.get("since", alert.get("time"))} | _gist(data)


def reminder(name: str, reference_id: str, kind: str, segment: str | None, firing: dict[str, Any]) -> events.Event:
    """Return an alarm's latest alert, without its evidence, for a sink that has to be told again."""
    data = {"kind": kind, "segment": segment, "reference_id": reference_id} | _gist(firing)
    subject = events.subject(kind, segment, firing.get("cause"))
    alert = events.event(source=name, subject=subject, type=events.FIRING, place=None, time=firing["time"], data=data)
    return alert | {"id": firing["id"]}


def _gist(data: dict[str, Any]) -> dict[str, Any]:
    return {name: data[name] for name in ("cause", "firing_id", "message", "window", *LABELS) if name in data}


def _no_evidence() -> dict[str, Any]:
    return {"columns": [], "estimate": None, "groups": [], "skew": None, "measured": None}


def first_id(alert: events.Event) -> str:
    """Return the id of the alert that started the alarm which an alert is about."""
    return str(alert.get("data", {}).get("firing_id", alert["id"]))


def without_evidence(firing: events.Event) -> events.Event:
    data = firing["data"]
    return reminder(firing["source"], data["reference_id"], data["kind"], data["segment"], remembered(firing))


def withdrawal(firing: events.Event) -> events.Event:
    """Return a resolution for an alert whose own resolution was deleted, or whose run was replaced."""
    source, subject, time = firing["source"], firing["subject"], firing.get("time")
    data = firing["data"] | {"message": f"{source}: the alarm {subject!r} is no longer firing."}
    data |= {"reason": "superseded", "firing_id": first_id(firing), "since": time}
    return events.event(source=source, subject=subject, type=events.RESOLVED, place=firing["id"], time=time, data=data)


@dataclass(frozen=True)
class AlertWriter:
    """Words the alerts of one monitor. `mark` stands for the records behind them, and makes their ids their own."""

    policy: AlarmPolicy
    reference_id: str
    mark: str = ""

    def marked(self, mark: str) -> "AlertWriter":
        """Return the writer of alerts that rest on something beside the window's records."""
        return AlertWriter(self.policy, self.reference_id, mark)

    def firing(
        self,
        kind: str,
        segment: str | None,
        index: int | None,
        finding: str,
        facts: dict[str, Any],
        earlier: dict[str, Any] | None = None,
    ) -> events.Event:
        """Return the alert that starts an alarm in a window, or says that the `earlier` one has got worse.

        The window is None if no record has had a time.
        """
        facts = {"severity": CRITICAL} | _no_evidence() | facts
        facts["column"] = next((column["name"] for column in facts["columns"]), None)
        if earlier:
            facts |= {"replaces": {"id": earlier["id"]} | labels(earlier), "since": earlier["time"]}
            facts["firing_id"] = earlier.get("firing_id", earlier["id"])
        text = f"alarm{' got worse' if earlier else ''}. {facts['severity'].capitalize()}: {finding}"
        return self._alert(events.FIRING, kind, segment, index, text, facts, [self.reference_id, self.mark])

    def resolved(
        self, kind: str, segment: str | None, index: int | None, firing: dict[str, Any], cause: str, **facts: Any
    ) -> events.Event:
        """Return the alert that ends the alarm whose latest alert is `firing`."""
        reason, words = _ENDINGS[cause]
        facts = {"reason": reason, "firing_id": firing.get("firing_id", firing["id"]), "since": firing["time"], **facts}
        facts = labels(firing) | _no_evidence() | facts
        if "cause" in firing:
            facts["cause"] = firing["cause"]
        return self._alert(events.RESOLVED, kind, segment, index, f"alarm {words}", facts, [firing["id"]])

    def _alert(
        self, type: str, kind: str, segment: str | None, index: int | None, text: str, facts: Any, origin: list[str]
    ) -> events.Event:
        window, when = self.policy.windowing.borders(index), "before any window"
        if index is not None:
            when = f"window from {window['start']}" if window["start"] else f"records from {window['first']:,}"
        where = "" if segment is None else f"segment {segment!r}, "
        message = printable(f"{self.policy.name} ({where}{when}): {kind.replace('_', ' ')} {text}.")
        data = {"kind": kind, "segment": segment, "message": message, "window": window}
        return events.event(
            source=self.policy.name,
            subject=events.subject(kind, segment, facts.get("cause")),
            type=type,
            place=[str(self.policy.windowing), index, *origin],
            time=window["end"],
            data=data | {"reference_id": self.reference_id} | facts,
        )
