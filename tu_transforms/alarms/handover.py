"""Going on from a state whose alarms no longer mean anything."""

import copy

from tu_transforms.alarms import misdated
from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.rows import Judged, window_rows
from tu_transforms.alarms.state import MonitorState


def superseded(state: MonitorState, writer: AlertWriter, *, same_stream: bool, cause: str) -> MonitorState:
    """End the alarms, and write the open windows without a verdict.

    `writer` is the earlier run's. With the `same_stream`, which means the same name and window length, the silence
    alarm and the place in time carry over.
    """
    last, windowing = state.silence.last, writer.policy.windowing
    alerts = [
        writer.resolved(kind, segment, last if last is None else last + (kind == "silence"), firing, cause)
        for kind, segment, firing in state.firing()
        if not (same_stream and (kind, segment) == ("silence", None))
    ]
    rows = [row for window in state.open.values() for row in window_rows(window, windowing, writer.reference_id)]
    kept = MonitorState()
    if same_stream:
        kept = MonitorState(closed=state.closed, silence=copy.copy(state.silence), mark=state.mark)
        for index in sorted(state.open):  # These windows are not judged, but neither were they silent.
            if not misdated.is_suspect(windowing, index, state):
                alerts += kept.silence.heard(index, state.open[index].overall.records, writer)
    kept.totals, kept.owed = state.totals, Judged(state.owed.rows + rows, state.owed.alerts + alerts)
    return kept
