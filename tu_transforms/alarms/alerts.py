"""The alerts that start and end an alarm. `alert.schema.json` describes them."""

from dataclasses import dataclass
from typing import Any

from tu_transforms.alarms import events
from tu_transforms.drift.policy import AlarmPolicy

_ENDINGS = {
    "recovered": "is over",
    "superseded": "is closed, since the monitor now has another reference or other settings",
    "expired": "is closed, since the segment has not been seen for long",
}


def remembered(alert: events.Event) -> dict[str, Any]:
    """Return what an alarm keeps of the alert that started it."""
    return {"id": alert["id"], "time": alert.get("time"), "message": alert["data"]["message"]}


def reminder(name: str, reference_id: str, kind: str, segment: str | None, firing: dict[str, Any]) -> events.Event:
    """Return the alert that started an alarm, without its evidence, for a sink that has to be told again."""
    message = firing.get("message") or f"{name}: the {kind.replace('_', ' ')} alarm is firing."
    data = {"kind": kind, "segment": segment, "message": message, "reference_id": reference_id}
    subject = events.subject(kind, segment)
    alert = events.event(source=name, subject=subject, type=events.FIRING, place=None, time=firing["time"], data=data)
    return alert | {"id": firing["id"]}


@dataclass(frozen=True)
class AlertWriter:
    """Words the alerts of one monitor."""

    policy: AlarmPolicy
    reference_id: str

    def firing(self, kind: str, segment: str | None, index: int, finding: str, facts: dict[str, Any]) -> events.Event:
        """Return the alert that starts an alarm in a window."""
        return self._alert(events.FIRING, kind, segment, index, f"alarm: {finding}", facts)

    def resolved(
        self, kind: str, segment: str | None, index: int, firing: dict[str, Any], reason: str, facts: dict[str, Any]
    ) -> events.Event:
        """Return the alert that ends the alarm which `firing` started."""
        facts = {"reason": reason, "firing_id": firing["id"], "since": firing["time"], **facts}
        return self._alert(events.RESOLVED, kind, segment, index, f"alarm {_ENDINGS[reason]}", facts)

    def _alert(
        self, type: str, kind: str, segment: str | None, index: int, text: str, facts: dict[str, Any]
    ) -> events.Event:
        window = self.policy.windowing.borders(index)
        when = f"window from {window['start']}" if window["start"] else f"records from {window['first']:,}"
        where = "" if segment is None else f"segment {segment!r}, "
        message = f"{self.policy.name} ({where}{when}): {kind.replace('_', ' ')} {text}."
        data = {"kind": kind, "segment": segment, "message": message, "window": window}
        return events.event(
            source=self.policy.name,
            subject=events.subject(kind, segment),
            type=type,
            place=[str(self.policy.windowing), index],
            time=window["end"],
            data=data | {"reference_id": self.reference_id} | facts,
        )
