"""What is left of a monitor's state for a run with another reference or other settings."""

from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.rows import Judged, window_rows
from tu_transforms.alarms.state import MonitorState


def superseded(state: MonitorState, writer: AlertWriter, *, same_stream: bool) -> MonitorState:
    """End the alarms that no longer mean anything, and write the open windows without a verdict.

    `writer` is the earlier run's. With the `same_stream`, which means the same name and window length, the silence
    alarm and the place in time carry over.
    """
    last = state.silence.last or 0
    alerts = [
        writer.resolved(kind, segment, last + (kind == "silence"), firing, "superseded", {})
        for kind, segment, firing in state.firing()
        if not (kind == "silence" and same_stream)
    ]
    windowing = writer.policy.windowing
    rows = [row for window in state.open.values() for row in window_rows(window, windowing, writer.reference_id)]
    kept = MonitorState(closed=state.closed, silence=state.silence) if same_stream else MonitorState()
    kept.owed = Judged(rows, alerts)
    return kept
