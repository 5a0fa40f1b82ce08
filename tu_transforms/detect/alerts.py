"""The alerts that start and end an alarm. `alert.schema.json` describes them."""

from dataclasses import dataclass
from typing import Any

from tu_transforms.detect import events
from tu_transforms.detect.settings import AlarmSettings

_ENDINGS = {
    "recovered": "is over",
    "superseded": "is closed, since the monitor now has another reference or other settings",
    "expired": "is closed, since the segment has not been seen for long",
}


@dataclass(frozen=True)
class AlertWriter:
    """Words the alerts of one monitor."""

    settings: AlarmSettings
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
        window = self.settings.windowing.borders(index)
        when = f"window from {window['start']}" if window["start"] else f"records from {window['first']:,}"
        where = "" if segment is None else f"segment {segment!r}, "
        message = f"{self.settings.name} ({where}{when}): {kind.replace('_', ' ')} {text}."
        data = {"kind": kind, "segment": segment, "message": message, "window": window}
        return events.event(
            source=self.settings.name,
            subject=events.subject(kind, segment),
            type=type,
            place=[str(self.settings.windowing), index],
            time=window["end"],
            data=data | {"reference_id": self.reference_id} | facts,
        )
