"""What one run hands to the next."""

from dataclasses import dataclass, field
from typing import Any

from tu_transforms.detect.alerts import AlertWriter
from tu_transforms.detect.events import Event
from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.summary import WindowSummary
from tu_transforms.detect.track import Track
from tu_transforms.detect.watch import Row, tally, window_row
from tu_transforms.detect.windowing import Windowing

STREAM_SETTINGS = ("name", "window")
"""While these stay, window indices and the silence alarm keep their meaning."""
SCORE_SETTINGS = ("reference_id", "detector", "quantile", "segment_by")
"""While these stay too, so do summaries and the other alarms."""


@dataclass(frozen=True)
class Start:
    """The state that a run starts in, and the rows and alerts that it owes before any record."""

    watch: dict[str, Any] = field(default_factory=dict)
    closed: int | None = None
    """The index of the last window that has closed, with or without records."""
    open: list[dict[str, Any]] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    alerts: list[Event] = field(default_factory=list)


def hand_over(state: dict[str, Any], run: dict[str, Any]) -> Start:
    """Return where a run with those settings starts, after the one that saved `state`."""
    old, watch = state["run"], state["watch"] | {"totals": {}}
    same_stream = all(old[name] == run[name] for name in STREAM_SETTINGS)
    if same_stream and all(old[name] == run[name] for name in SCORE_SETTINGS):
        return Start(watch, state["closed"], state["open"])

    settings = AlarmSettings(windowing=Windowing.parse(old["window"]), name=old["name"])
    writer = AlertWriter(settings, old["reference_id"])
    alerts = [
        writer.resolved(kind, segment, watch["last"], alarm.firing, "superseded", {})
        for segment, track in watch["tracks"]
        for kind, alarm in Track.from_json(track).alarms.items()
        if alarm.firing
    ]
    if watch["silence"] and not same_stream:
        alerts.append(writer.resolved("silence", None, watch["last"] + 1, watch["silence"], "superseded", {}))
    # The old reference's open windows can take no new record. Their counts are kept, without a verdict.
    rows = [
        window_row(settings.windowing.borders(window.index), segment, summary, old["reference_id"])
        for window in map(WindowSummary.from_json, state["open"])
        for segment, summary in ((None, window.overall), *sorted(window.segments.items()))
    ]
    kept = watch | {"tracks": []} if same_stream else {}
    return Start(kept | {"totals": tally(rows, alerts)}, state["closed"] if same_stream else None, [], rows, alerts)
