"""What comes of judging windows: the rows of `windows`, and the alerts."""

from typing import Any, NamedTuple

from tu_transforms.alarms import events, skew
from tu_transforms.alarms.events import Event
from tu_transforms.drift import quantile_sketch
from tu_transforms.drift.summary import OTHER_SEGMENTS, WindowSummary
from tu_transforms.drift.windowing import Windowing
from tu_transforms.settings import CRITICAL
from tu_transforms.storage.versions import OUTPUT_VERSION

Row = dict[str, Any]


class Judged(NamedTuple):
    """Rows and alerts, in the order in which they are written."""

    rows: list[Row]
    alerts: list[Event]

    def extend(self, other: "Judged") -> None:
        self.rows.extend(other.rows)
        self.alerts.extend(other.alerts)

    def totals(self) -> dict[str, int]:
        overall = [row for row in self.rows if row["segment"] is None]
        firing = [alert["data"] for alert in self.alerts if alert["type"] == events.FIRING]
        return {
            "windows": len(overall),
            "shifted": sum(row["shifted"] is True for row in overall),
            "too_small": sum(row["shifted"] is None for row in overall),
            "pooled": sum(bool(row.get("left_out")) for row in self.rows),
            "alerts": len(self.alerts),
            "alarms": sum("replaces" not in data for data in firing),
            "critical": sum(data["severity"] == CRITICAL for data in firing),
        }


def window_rows(window: WindowSummary, windowing: Windowing, reference_id: str) -> list[Row]:
    """Return the rows of a window, without verdicts, in the order of its `parts`."""
    borders = windowing.borders(window.index, window.records)
    return [
        {
            "format_version": OUTPUT_VERSION,
            **borders,
            "segment": segment,
            "count": int(summary.count + summary.unscored),
            "invalid": int(summary.invalid),
            "ood_count": int(summary.flagged),
            "tu_quantiles": quantile_sketch.quantiles(summary.sums),
            "tests": {},
            "shifted": None,
            "severity": None,
            "columns": [],
            "estimate": None,
            "groups": [],
            "skew": skew.share(summary),
            "measured": None,
            "reference_id": reference_id,
            **({"unscored": int(summary.unscored)} if summary.unscored else {}),
            **({"left_out": list(window.left_out)} if segment == OTHER_SEGMENTS else {}),
        }
        for segment, summary in window.parts().items()
    ]
