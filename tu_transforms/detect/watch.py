"""Windows in order, in; their rows and the alerts, out."""

import collections
from typing import Any

from tu_transforms.detect import events, sketch, window_tests
from tu_transforms.detect.baseline import Baseline
from tu_transforms.detect.observed import Arrays
from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.summarise import Summariser
from tu_transforms.detect.summary import WindowSummary

MIN_RECORDS = 10


class Judge:
    """Judges windows against one reference. It holds no state of the stream."""

    def __init__(self, reference_id: str, calibration: Arrays, summariser: Summariser, settings: AlarmSettings) -> None:
        self.reference_id = reference_id
        self.settings = settings
        self.baseline = Baseline(calibration, summariser)


class Watch:
    """The alarm state of one stream."""

    def __init__(self, judge: Judge, stored: dict[str, Any] | None = None) -> None:
        self._judge = judge
        self.firing: list[str] = stored["firing"] if stored else []
        self.last: int | None = stored["last"] if stored else None
        self.totals: collections.Counter[str] = collections.Counter()

    def close(self, window: WindowSummary) -> tuple[list[dict[str, Any]], list[events.Event]]:
        """Judge the next window that has records."""
        if self.last is not None and window.index <= self.last:
            return [], []
        self.last = window.index
        settings, summary = self._judge.settings, window.overall
        borders = settings.windowing.borders(window.index, int(summary.count + summary.invalid))
        tests, shifted, alerts = {}, None, []
        if summary.count >= MIN_RECORDS:
            outcome = window_tests.tu_distribution(summary, self._judge.baseline)
            tests = {"tu": outcome._asdict()}
            shifted = outcome.p_value <= settings.false_alarm_rate and outcome.effect >= settings.min_effect
        if shifted is not None and shifted != bool(self.firing):
            self.firing = ["shift"] if shifted else []
            alerts.append(
                events.event(
                    source=settings.name,
                    subject="shift",
                    type=events.FIRING if shifted else events.RESOLVED,
                    place=[str(settings.windowing), window.index],
                    time=borders["end"],
                    data={"kind": "shift", "segment": None, "window": borders, "tests": tests},
                )
            )
        row = {
            "format_version": events.FORMAT_VERSION,
            **borders,
            "segment": None,
            "count": summary.count,
            "invalid": summary.invalid,
            "ood_count": summary.flagged,
            "tu_quantiles": sketch.quantiles(summary.tu_buckets),
            "tests": tests,
            "shifted": shifted,
            "reference_id": self._judge.reference_id,
        }
        self.totals.update(tally([row], alerts))
        return [row], alerts

    def to_json(self) -> dict[str, Any]:
        """Return the state as plain values."""
        return {"firing": self.firing, "last": self.last, "totals": dict(self.totals)}


def tally(rows: list[dict[str, Any]], alerts: list[events.Event]) -> dict[str, int]:
    """Count windows and alerts."""
    overall = [row for row in rows if row["segment"] is None]
    return {
        "windows": len(overall),
        "shifted": sum(row["shifted"] is True for row in overall),
        "too_small": sum(row["shifted"] is None for row in overall),
        "alerts": len(alerts),
        "alarms": sum(alert["type"] == events.FIRING for alert in alerts),
    }
