"""Moves all the alarms of a stream on: by a window, by a gap, or by records that reached no window."""

import dataclasses

from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Judged, window_rows
from tu_transforms.alarms.segment import Context, SegmentAlarms
from tu_transforms.alarms.silence import SILENT_RECORDS
from tu_transforms.alarms.state import MonitorState
from tu_transforms.alarms.verdict import Verdict
from tu_transforms.drift.summary import MAX_SEGMENTS, OTHER_SEGMENTS, Summary, WindowSummary
from tu_transforms.drift.tester import WindowTester
from tu_transforms.settings import NO_SEGMENT

_MAX_REMEMBERED = 2 * MAX_SEGMENTS
_FORGET_AFTER = 1000  # Windows without a segment.


class Judge:
    """Changes the alarms in a `state`, and returns their alerts."""

    def __init__(self, tester: WindowTester, state: MonitorState) -> None:
        self._tester, self._state, self._policy = tester, state, tester.policy
        self._traffic = tester.norm(None).traffic

    @property
    def silence_due(self) -> int | None:
        return self._state.silence.due(self._traffic)

    @property
    def writer(self) -> AlertWriter:
        return AlertWriter(self._policy, self._tester.calibration.reference_id, self._state.mark)

    def window(self, window: WindowSummary, unplaced: WindowSummary) -> Judged:
        """Test a window that has records. The `unplaced` ones count with its invalid ones."""
        self._state.mark = window.mark()
        index, writer = window.index, self.writer
        own, strays = dict(window.parts()), dict(unplaced.parts())
        ready = {name: self._alarms(name, index).gather(own.get(name, Summary())) for name in own | strays}
        # The whole stream has half of the false-alarm rate, and the segments that are tested share the rest.
        tested = sum(summary is not None for name, summary in ready.items() if name is not None)
        whole, each = 0.5 if tested else 1, 0.5 / max(tested, 1)
        verdicts = {
            name: Verdict(self._tester, index, name, summary or Summary(), whole if name is None else each)
            for name, summary in ready.items()
        }
        rows = window_rows(window, self._policy.windowing, writer.reference_id)
        for row in rows:
            verdict, summary = verdicts[row["segment"]], own[row["segment"]]
            row |= (verdict if verdict.summary is summary else dataclasses.replace(verdict, summary=summary)).row()
        alerts = self._state.silence.heard(index, window.overall.records, writer, self._traffic)
        for name, verdict in verdicts.items():
            context = Context(writer, verdicts if name is None else {})
            alerts += self._state.segments[name].step(context, verdict, strays.get(name, Summary()))
        return Judged(rows, alerts + self._silent_segments(window, unplaced) + self._forget(index))

    def empty_through(self, index: int) -> list[Event]:
        """Take note that the windows up to that one have closed without a record.

        That is no silence if records have come and missed them. The `invalid` alarm then gives their reason.
        """
        silence, unplaced = self._state.silence, self._state.unplaced.overall
        if silence.last is None or index <= silence.last or (due := self.silence_due) is None or index < due:
            return []
        if unplaced.records + unplaced.late >= max(SILENT_RECORDS, silence.rate / 2):
            return self.unplaced(is_all=True, placed=0)
        return silence.start(self.writer, traffic=self._traffic)

    def unplaced(self, *, is_all: bool, placed: int | None = None) -> list[Event]:
        """Start the `invalid` alarm without waiting for a window, if so many records reach none that it is sure.

        They are held against the `placed` ones, which by default are a usual window's. If there are none, and no
        more are on their way since this `is_all`, one record is enough.
        """
        state, last = self._state, self._state.silence.last
        if not state.unplaced.overall.reasons:
            return []
        if placed is None:
            placed = max(round(state.silence.rate), sum(window.overall.records for window in state.open.values()))
        context = Context(dataclasses.replace(self.writer, mark=state.mark + state.unplaced.mark()), {})
        summary = state.unplaced.overall + Summary(count=placed)
        verdict = Verdict(self._tester, last if last is None else last + 1, None, summary, 1, "invalid")
        signs = verdict.signs("invalid")
        if (signs and signs.overwhelming) or (is_all and not placed):
            return self._alarms(None, last or 0).start_invalid(context, verdict)
        return []

    def none_valid(self) -> list[Event]:
        """Start the `invalid` alarm for a whole input without a valid record, even if it was too small to test."""
        alarms, last = self._state.segments.get(None), self._state.silence.last
        if not (alarms and alarms.gathered.invalid):
            return []
        verdict = Verdict(self._tester, last, None, alarms.gathered, 1, "invalid")
        return alarms.start_invalid(Context(self.writer, {}), verdict)

    def _alarms(self, segment: str | None, index: int) -> SegmentAlarms:
        if segment not in self._state.segments:
            self._state.segments[segment] = SegmentAlarms()
        self._state.segments[segment].seen = index
        return self._state.segments[segment]

    def _silent_segments(self, window: WindowSummary, unplaced: WindowSummary) -> list[Event]:
        alerts, total, writer = [], window.overall.records, self.writer
        for name, alarms in self._state.segments.items():
            if name is None:
                continue
            busy = self._tester.norm(name).traffic.within(window.index, window.index)
            if summary := window.segments.get(name):
                regular = 0 if name in (NO_SEGMENT, OTHER_SEGMENTS) else int(summary.count) + summary.earlier
                alerts += alarms.heard(writer, name, window.index, regular, total - summary.records, busy)
            elif name not in unplaced.segments and OTHER_SEGMENTS not in window.segments:  # It may have been pooled.
                alerts += alarms.missing(writer, name, window.index, total, busy)
        return alerts

    def _forget(self, index: int) -> list[Event]:
        """Keep the state bounded when segments come and go."""
        segments, alerts = self._state.segments, []
        names = sorted((name for name in segments if name is not None), key=lambda name: -segments[name].seen)
        for rank, name in enumerate(names):
            if rank >= _MAX_REMEMBERED or index - segments[name].seen > _FORGET_AFTER:
                for kind, alarm in segments.pop(name).alarms.items():
                    if alarm.firing:
                        alerts.append(self.writer.resolved(kind, name, index, alarm.firing, "expired"))
        return alerts
