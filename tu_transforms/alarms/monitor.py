"""Summaries go in; the rows of windows and the alerts come out. Every way of running drives this one class."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator

from tu_transforms.alarms import events, misdated
from tu_transforms.alarms.handover import superseded
from tu_transforms.alarms.judge import Judge
from tu_transforms.alarms.rows import Judged, window_rows
from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift.summary import UNPLACED, WindowSummary
from tu_transforms.drift.tester import WindowTester


class WindowedMonitor:
    """Holds the open windows of one stream, and has each judged once.

    A live stream calls `add` and `advance`, and a bounded input calls `finish`. `state` is all that it remembers.
    """

    def __init__(self, tester: WindowTester, state: MonitorState | None = None) -> None:
        self.state = copy.deepcopy(state) or MonitorState()
        self._tester, self._policy, self._windowing = tester, tester.policy, tester.policy.windowing
        self._judge, self._is_bounded = Judge(tester, self.state), False
        self._successor: tuple[int, WindowTester] | None = None

    @property
    def tester(self) -> WindowTester:
        return self._tester

    def next_border(self) -> int:
        """Return the first window that the stream has yet to reach. Windows of wrongly dated records do not count."""
        state = self.state
        reached = [index for index in state.open if not misdated.is_suspect(self._windowing, index, state)]
        return max([*reached, UNPLACED if state.closed is None else state.closed]) + 1

    def succeed(self, tester: WindowTester, border: int) -> None:
        """Judge the windows from `border` on by another reference."""
        self._successor = border, tester
        self._reach(UNPLACED + 1 if self.state.closed is None else self.state.closed + 1)

    def _reach(self, index: int) -> None:
        if self._successor and index >= self._successor[0]:
            self._tester, self._successor = self._successor[1], None
            self._judge = Judge(self._tester, self.state)
            self.state.forget_recent()

    def add(self, window: WindowSummary) -> int:
        """Take in a part of a window. Return how many records are late, since their window has closed."""
        state, known = self.state, self._tester.calibration.summariser.segments
        late, part = sum(map(self.add, window.ahead)), dataclasses.replace(window, ahead=[])
        if part.index != UNPLACED and state.closed is not None and part.index <= state.closed:
            late, part = late + part.overall.records, part.as_late()
        if part.index == UNPLACED:
            state.unplaced = state.unplaced.merged(part, known)
        elif part.overall.records:
            state.open[part.index] = state.open.get(part.index, WindowSummary(part.index)).merged(part, known)
        return late

    def advance(self, watermark: int | None, *, is_idle: bool = False) -> Judged:
        """Judge the windows that a watermark closes, and raise an alarm if records no longer reach any."""
        judged = self._take_owed()
        if watermark is not None:
            index, before = self._policy.last_closed(watermark), self.state.closed
            if not misdated.is_unreachable(self._windowing, index, self.state.silence.last):
                judged.extend(self._close_through(index))
            if before is None or index > before:
                judged.extend(self._set_aside(misdated.not_worth_waiting_for(self._windowing, self.state)))
        judged.alerts.extend(self._judge.unplaced(is_all=is_idle))
        return self._counted(judged)

    def stall(self, finding: str) -> Judged:
        """Raise the silence alarm, since no window can close for that reason. The next window ends it."""
        return self._counted(Judged([], self.state.silence.start(self._judge.writer, finding)))

    def reopen(self, time: int) -> bool:
        """Open the windows from that time on again, and say so, if wrong clocks or idle time closed them unused."""
        state, index = self.state, time // self._windowing.size
        if state.closed is None or index > state.closed or not state.silence.go_back(index):
            return False
        state.closed = state.silence.last
        return True

    def finish(self, windows: Iterable[WindowSummary]) -> Iterator[Judged]:
        """Judge all of a bounded input, whose windows come whole and in order, and any that were open before it."""
        state, last, placed, valid, self._is_bounded = self.state, self.state.silence.last, 0, 0.0, True
        yield self._counted(self._take_owed())
        for window in windows:
            self.add(window)
            if window.index in state.open:
                placed, valid = placed + window.overall.records, valid + window.overall.count
                if not misdated.is_suspect(self._windowing, window.index, state):
                    yield self._counted(self._close_through(window.index))
        for index in sorted(state.open):
            if not misdated.is_suspect(self._windowing, index, state):
                yield self._counted(self._close_through(index))
        ending = self._set_aside(sorted(state.open))
        if state.silence.last == last and (due := self._judge.silence_due) is not None:  # No record came in time.
            ending.alerts.extend(self._judge.empty_through(due))
        ending.alerts.extend(self._judge.unplaced(is_all=True, placed=placed))
        ending.alerts.extend(self._judge.none_valid() if placed and not valid else [])
        self._take_unplaced()
        yield self._counted(ending)

    def backfill(self, windows: Iterable[WindowSummary]) -> Iterator[Judged]:
        """Judge a bounded input from the stream's past by itself. The present's state and alarms stay as they are."""
        past = WindowedMonitor(self._tester)
        present = {events.subject(kind, segment) for kind, segment, _ in self.state.firing()}

        def results() -> Iterator[Judged]:
            yield from past.finish(windows)
            yield superseded(past.state, self._judge.writer, same_stream=False, cause="backfilled").owed

        self.state.totals["backfill"] = 1
        yield self._counted(self._take_owed())
        for rows, alerts in results():
            yield self._counted(Judged(rows, [alert for alert in alerts if alert["subject"] not in present]))

    def judge(self, window: WindowSummary) -> Judged:
        """Test the next window that has records, and move the alarms on."""
        gap = self._judge.empty_through(window.index - 1)
        # Nothing says when the unplaced records of a bounded input came. They wait for a gap to explain, or the end.
        is_theirs = not self._is_bounded or any(alert["subject"] == "invalid" for alert in gap)
        rows, alerts = self._judge.window(window, self._take_unplaced() if is_theirs else WindowSummary(UNPLACED))
        return Judged(rows, gap + alerts)

    def _close_through(self, index: int) -> Judged:
        state, judged = self.state, Judged([], [])
        if state.closed is None or index > state.closed:
            state.closed = index
            for closing in sorted(earlier for earlier in state.open if earlier <= index):
                self._reach(closing)
                judged.extend(self.judge(state.open.pop(closing)))
            self._reach(index + 1)
            judged.alerts.extend(self._judge.empty_through(index))
        return judged

    def _set_aside(self, indices: list[int]) -> Judged:
        """Write misdated windows without a verdict. They do not move the stream on."""
        windows, reference_id = map(self.state.open.pop, indices), self._judge.writer.reference_id
        return Judged([row for window in windows for row in window_rows(window, self._windowing, reference_id)], [])

    def _take_unplaced(self) -> WindowSummary:
        unplaced, self.state.unplaced = self.state.unplaced, WindowSummary(UNPLACED)
        return unplaced

    def _take_owed(self) -> Judged:
        owed, self.state.owed = self.state.owed, Judged([], [])
        return owed

    def _counted(self, judged: Judged) -> Judged:
        self.state.totals.update(judged.totals())
        return judged
