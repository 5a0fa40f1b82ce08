"""Windows go in, in order; their rows and the alerts come out. Every way of running the monitor ends here."""

import collections
import math
from typing import Any

from tu_transforms.detect import events, explain, sketch
from tu_transforms.detect.alerts import AlertWriter
from tu_transforms.detect.events import Event
from tu_transforms.detect.judge import Judge
from tu_transforms.detect.summary import MAX_SEGMENTS, MIN_RECORDS, Summary, WindowSummary
from tu_transforms.detect.track import Track, Verdict

Row = dict[str, Any]

_MAX_TRACKS = 2 * MAX_SEGMENTS
_FORGET_AFTER = 1000  # Windows without a segment.
_RATE_MEMORY = 0.9
_SILENT_RECORDS = 14  # So many fail to come by chance once in a million times.


class Watch:
    """The alarm state of one stream."""

    def __init__(self, judge: Judge, stored: dict[str, Any] | None = None) -> None:
        self._judge = judge
        self._writer = AlertWriter(judge.settings, judge.norm.reference_id)
        stored = stored or {}
        self.last: int | None = stored.get("last")
        """The index of the last window that had records."""
        self._rate: float = stored.get("rate", 0.0)
        self._seen: int = stored.get("seen", 0)
        self._silence: dict[str, Any] | None = stored.get("silence")
        self._tracks = {segment: Track.from_json(track) for segment, track in stored.get("tracks", ())}
        self.totals: collections.Counter[str] = collections.Counter(stored.get("totals", {}))

    def close(self, window: WindowSummary) -> tuple[list[Row], list[Event]]:
        """Judge the next window that has records. A window is judged once, so an earlier one is passed over."""
        if self.last is not None and window.index <= self.last:
            return [], []
        alerts = self._gap(window)
        # The whole stream has half of the false-alarm rate, and the segments that are judged share the rest.
        judged = sum(summary.count + summary.invalid >= MIN_RECORDS for summary in window.segments.values())
        whole = self._verdict(window.index, None, window.overall, 0.5 if judged else 1)
        parts = [self._verdict(window.index, *named, 0.5 / max(judged, 1)) for named in sorted(window.segments.items())]
        for verdict in (whole, *parts):
            movers = self._movers(parts) if verdict is whole else []
            alerts += self._tracks.setdefault(verdict.segment, Track()).step(self._judge, verdict, movers)
        alerts += self._forget(window.index)
        records = int(window.overall.count + window.overall.invalid)
        rows = [self._row(verdict, records) for verdict in (whole, *parts)]
        self.totals.update(tally(rows, alerts))
        return rows, alerts

    def aside(self, window: WindowSummary) -> list[Row]:
        """Return the rows of a window of a few wrongly dated records, which must not move the stream on."""
        named = ((None, window.overall), *sorted(window.segments.items()))
        rows = [self._row(Verdict(window.index, segment, summary, {}, 1), 0) for segment, summary in named]
        self.totals.update(tally(rows, []))
        return rows

    @property
    def silent_at(self) -> int | None:
        """The window by whose end, with no record since `last`, the stream is silent. None if it is, or never began."""
        if self.last is None or self._silence or self._seen < _SILENT_RECORDS:
            return None
        return self.last + max(1, math.ceil(_SILENT_RECORDS / self._rate - 1e-9))

    def empty_through(self, index: int) -> list[Event]:
        """Take note that the windows after `last`, up to that one, have closed without a record."""
        alerts = self._fall_silent(index)
        self.totals.update(tally([], alerts))
        return alerts

    def firing(self) -> list[tuple[str, str | None]]:
        """Return the kind and segment of each alarm that is firing."""
        tracks = self._tracks.items()
        found = [(kind, name) for name, track in tracks for kind, alarm in track.alarms.items() if alarm.firing]
        return [("silence", None), *found] if self._silence else found

    def to_json(self) -> dict[str, Any]:
        """Return the state as plain values."""
        return {
            "last": self.last,
            "rate": self._rate,
            "seen": self._seen,
            "silence": self._silence,
            "tracks": [[segment, track.to_json()] for segment, track in self._tracks.items()],
            "firing": [events.subject(*alarm) for alarm in self.firing()],
            "totals": dict(self.totals),
        }

    def _fall_silent(self, index: int) -> list[Event]:
        if self.last is None or self.silent_at is None or index < self.silent_at:
            return []
        finding = f"no record has come, against about {round(self._rate, 1):,g} a window"
        alert = self._writer.firing("silence", None, self.last + 1, finding, {"usual_count": self._rate})
        self._silence = {"id": alert["id"], "time": alert.get("time")}
        return [alert]

    def _gap(self, window: WindowSummary) -> list[Event]:
        """Raise and end the silence that a window's distance from the last one shows, and update the usual rate."""
        alerts, empty = self._fall_silent(window.index - 1), 0 if self.last is None else window.index - self.last - 1
        if self._silence:
            facts = {"empty_windows": empty}
            alerts.append(self._writer.resolved("silence", None, window.index, self._silence, "recovered", facts))
            self._silence = None
        # However long an outage was, it lowers the rate no more than a few empty windows do, unless that is usual.
        elapsed = 1 + (min(empty, 3) if alerts else empty)
        records, memory = window.overall.count + window.overall.invalid, _RATE_MEMORY
        if self._seen < _SILENT_RECORDS <= records or not self._seen:  # Strays before it say nothing of the rate.
            memory, elapsed = 0, 1
        self._seen += int(records)
        self._rate = self._rate * memory**elapsed + (1 - memory**elapsed) * records / elapsed
        self.last = window.index
        return alerts

    def _verdict(self, index: int, segment: str | None, summary: Summary, budget: float) -> Verdict:
        return Verdict(index, segment, summary, self._judge.yardstick(segment).outcomes(summary), budget)

    def _movers(self, parts: list[Verdict]) -> list[Row]:
        rows: list[Row] = [
            {"segment": part.segment, "effect": outcome.effect, "shifted": part.shifted(self._judge)}
            for part in parts
            if (outcome := part.outcomes.get("mean_diagram"))
        ]
        return sorted(rows, key=lambda row: (not row["shifted"], -row["effect"]))[: explain.MOST]

    def _forget(self, index: int) -> list[Event]:
        """Keep the state bounded when segments come and go."""
        names = sorted((name for name in self._tracks if name is not None), key=lambda name: -self._tracks[name].seen)
        alerts = []
        for rank, name in enumerate(names):
            if rank >= _MAX_TRACKS or index - self._tracks[name].seen > _FORGET_AFTER:
                for kind, alarm in self._tracks.pop(name).alarms.items():
                    if alarm.firing:
                        alerts.append(self._writer.resolved(kind, name, index, alarm.firing, "expired", {}))
        return alerts

    def _row(self, verdict: Verdict, records: int) -> Row:
        borders = self._judge.settings.windowing.borders(verdict.index, records)
        row = window_row(borders, verdict.segment, verdict.summary, self._judge.norm.reference_id)
        return row | {"tests": verdict.tests(), "shifted": verdict.shifted(self._judge)}


def window_row(borders: Row, segment: str | None, summary: Summary, reference_id: str) -> Row:
    """Return a row of `windows`, without a verdict."""
    return {
        "format_version": events.FORMAT_VERSION,
        **borders,
        "segment": segment,
        "count": summary.count,
        "invalid": summary.invalid,
        "ood_count": summary.flagged,
        "tu_quantiles": sketch.quantiles(summary.tu_buckets),
        "tests": {},
        "shifted": None,
        "reference_id": reference_id,
    }


def tally(rows: list[Row], alerts: list[Event]) -> dict[str, int]:
    """Count windows and alerts."""
    overall = [row for row in rows if row["segment"] is None]
    return {
        "windows": len(overall),
        "shifted": sum(row["shifted"] is True for row in overall),
        "too_small": sum(row["shifted"] is None for row in overall),
        "alerts": len(alerts),
        "alarms": sum(alert["type"] == events.FIRING for alert in alerts),
    }
