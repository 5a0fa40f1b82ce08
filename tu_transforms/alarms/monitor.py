"""Summaries go in; the rows of windows and the alerts come out. Every way of running drives this one class."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator

from tu_transforms.alarms import misdated
from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Judged, Row, window_rows
from tu_transforms.alarms.segment import SegmentAlarms
from tu_transforms.alarms.state import MonitorState
from tu_transforms.alarms.verdict import Verdict
from tu_transforms.drift import explanation
from tu_transforms.drift.summary import MAX_SEGMENTS, MIN_RECORDS, WindowSummary
from tu_transforms.drift.tester import WindowTester

_MAX_REMEMBERED = 2 * MAX_SEGMENTS
_FORGET_AFTER = 1000  # Windows without a segment.


class WindowedMonitor:
    """Holds the open windows of one stream, judges each once, and keeps the alarms.

    A live stream calls `add` and `advance`, and a bounded input calls `finish`. `state` is all that it remembers.
    """

    def __init__(self, tester: WindowTester, state: MonitorState | None = None) -> None:
        self.state = copy.deepcopy(state) or MonitorState()
        self._tester, self._policy, self._windowing = tester, tester.policy, tester.policy.windowing
        self._writer = AlertWriter(tester.policy, tester.calibration.reference_id)

    def add(self, window: WindowSummary) -> int:
        """Take in a part of a window. Return how many records are late, since their window has closed."""
        state = self.state
        late = sum(map(self.add, window.ahead))
        if state.closed is not None and window.index <= state.closed:
            return late + window.overall.records
        if window.overall.records:
            earlier = state.open.get(window.index, WindowSummary(window.index))
            part = dataclasses.replace(window, ahead=[])
            state.open[window.index] = earlier.merged(part, self._tester.calibration.summariser.segments)
        return late

    def advance(self, watermark: int | None) -> Judged:
        """Judge the windows that a watermark closes, and raise the alarm if the stream has gone silent."""
        judged = self._take_owed()
        if watermark is not None:
            index, before = self._policy.last_closed(watermark), self.state.closed
            if not misdated.is_unreachable(self._windowing, index, self.state.silence.last):
                judged.extend(self._close_through(index))
            if before is None or index > before:
                judged.extend(self._set_aside(misdated.not_worth_waiting_for(self._windowing, self.state)))
        return self._counted(judged)

    def finish(self, windows: Iterable[WindowSummary]) -> Iterator[Judged]:
        """Judge all of a bounded input, whose windows come whole and in order, and any that were open before it."""
        state, last = self.state, self.state.silence.last
        yield self._counted(self._take_owed())
        for window in windows:
            self.add(window)
            if window.index in state.open and not misdated.is_suspect(self._windowing, window.index, state):
                yield self._counted(self._close_through(window.index))
        for index in sorted(state.open):
            if not misdated.is_suspect(self._windowing, index, state):
                yield self._counted(self._close_through(index))
        yield self._counted(self._set_aside(sorted(state.open)))
        if state.silence.last == last and state.silence.due is not None:  # The whole input has no record in time.
            yield self._counted(Judged([], state.silence.empty_through(state.silence.due, self._writer)))

    def judge(self, window: WindowSummary) -> Judged:
        """Test the next window that has records, and move the alarms on."""
        alerts = self.state.silence.heard(window.index, window.overall.records, self._writer)
        # The whole stream has half of the false-alarm rate, and the segments that are tested share the rest.
        tested = sum(summary.records >= MIN_RECORDS for summary in window.segments.values())
        budgets = [0.5 if tested else 1, *[0.5 / max(tested, 1)] * len(window.segments)]
        verdicts = [
            Verdict(window.index, segment, summary, self._tester.baseline(segment).outcomes(summary), budget)
            for (segment, summary), budget in zip(window.parts(), budgets, strict=True)
        ]
        rows = window_rows(window, self._windowing, self._writer.reference_id)
        for verdict, row in zip(verdicts, rows, strict=True):
            moved = self._most_moved(verdicts[1:]) if verdict.segment is None else []
            if verdict.segment not in self.state.segments:
                self.state.segments[verdict.segment] = SegmentAlarms()
            alerts += self.state.segments[verdict.segment].step(self._tester, verdict, moved)
            row |= {"tests": verdict.tests(), "shifted": verdict.shifted(self._policy)}
        return Judged(rows, alerts + self._forget(window.index))

    def _close_through(self, index: int) -> Judged:
        state, judged = self.state, Judged([], [])
        if state.closed is None or index > state.closed:
            state.closed = index
            for closing in sorted(earlier for earlier in state.open if earlier <= index):
                judged.extend(self.judge(state.open.pop(closing)))
            judged.alerts.extend(state.silence.empty_through(index, self._writer))
        return judged

    def _set_aside(self, indices: list[int]) -> Judged:
        """Write misdated windows without a verdict. They do not move the stream on."""
        windows, reference_id = map(self.state.open.pop, indices), self._writer.reference_id
        return Judged([row for window in windows for row in window_rows(window, self._windowing, reference_id)], [])

    def _take_owed(self) -> Judged:
        owed, self.state.owed = self.state.owed, Judged([], [])
        return owed

    def _counted(self, judged: Judged) -> Judged:
        self.state.totals.update(judged.totals())
        return judged

    def _most_moved(self, verdicts: list[Verdict]) -> list[Row]:
        rows: list[Row] = [
            {"segment": verdict.segment, "effect": outcome.effect, "shifted": verdict.shifted(self._policy)}
            for verdict in verdicts
            if (outcome := verdict.outcomes.get("mean_diagram"))
        ]
        return sorted(rows, key=lambda row: (not row["shifted"], -row["effect"]))[: explanation.MOST]

    def _forget(self, index: int) -> list[Event]:
        """Keep the state bounded when segments come and go."""
        segments, alerts = self.state.segments, []
        names = sorted((name for name in segments if name is not None), key=lambda name: -segments[name].seen)
        for rank, name in enumerate(names):
            if rank >= _MAX_REMEMBERED or index - segments[name].seen > _FORGET_AFTER:
                for kind, alarm in segments.pop(name).alarms.items():
                    if alarm.firing:
                        alerts.append(self._writer.resolved(kind, name, index, alarm.firing, "expired", {}))
        return alerts
