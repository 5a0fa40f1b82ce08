"""Summaries go in; the rows of windows and the alerts come out. Every way of running drives this one class."""

import copy
import dataclasses
from collections.abc import Collection, Iterable, Mapping

from tu_transforms.alarms import belief, group_evidence, skew, strays
from tu_transforms.alarms.alarm import Context
from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Judged, window_rows
from tu_transforms.alarms.segment import SegmentAlarms, step_segments
from tu_transforms.alarms.state import MonitorState
from tu_transforms.alarms.verdict import Verdict, verdicts
from tu_transforms.alarms.volume import SILENT_RECORDS
from tu_transforms.drift.summary import MAX_SEGMENTS, OTHER_SEGMENTS, UNPLACED, Summary, WindowSummary
from tu_transforms.drift.tester import WindowTester

_MAX_REMEMBERED = 2 * MAX_SEGMENTS
_FORGET_AFTER = 1000  # Windows without a segment.
_MOST_FAR_AHEAD = 1000  # Open windows that the stream may never reach.
_FAR_WINDOWS = 10_000
_FIRST_UNTIMED = 100  # So many records without a time may come before the first that has one.


class Judge:
    """Holds the open windows of one stream, judges each once, and moves the alarms on.

    A live stream calls `add` and `advance`, and a bounded input has a `BoundedJudge`. `state` is all that it remembers.
    """

    _is_bounded = False

    def __init__(self, tester: WindowTester, state: MonitorState | None = None) -> None:
        self.state = copy.deepcopy(state) or MonitorState()
        self._policy = tester.policy
        self._windowing = tester.policy.windowing
        self._successor: tuple[int, WindowTester] | None = None
        self._placed = self._valid = 0
        self._use(tester)

    def add(self, window: WindowSummary) -> int:
        """Take in a part of a window. Return how many records are late, since their window has closed."""
        state = self.state
        known = self.tester.calibration.summariser.segments
        if window.index == UNPLACED:
            state.unplaced = state.unplaced.merged(window, known)
            if window.overall.lost:
                state.owed.alerts.extend(self._unplaced_alerts(is_all=False, is_news=True))
        elif state.is_sealed(window.index):
            self.add(window.as_late())
            return window.records
        elif window.records:
            earlier = state.open.get(window.index)
            state.open[window.index] = earlier.merged(window, known) if earlier else window
            self._placed += window.records
            self._valid += window.records - int(window.rows.invalid.sum())
        return 0

    def place_unplaced(self, index: int) -> None:
        """Put the records that came before any had a time into the window of the first that has one."""
        unplaced = self.state.unplaced.overall
        if self.state.closed is None and not self.state.open and not (unplaced.unread or unplaced.lost):
            self.add(dataclasses.replace(self._take_unplaced(), index=index))

    def advance(self, watermark: int | None, *, is_idle: bool = False) -> Judged:
        """Judge the windows that a watermark closes, and raise an alarm if records no longer reach any."""
        judged = self._take_owed()
        if watermark is not None:
            index = self._policy.last_closed(watermark)
            if not self._reach.is_unreachable(index):
                judged.extend(self._close_through(index))
        if len(self.state.open) > _MOST_FAR_AHEAD:
            judged.extend(self._set_aside(self._far_ahead()[_MOST_FAR_AHEAD:]))
        unplaced = self.state.unplaced.overall
        if watermark is not None or is_idle or unplaced.unread or unplaced.records + unplaced.late >= _FIRST_UNTIMED:
            judged.alerts.extend(self._unplaced_alerts(is_all=is_idle))
        return self._counted(judged)

    def drop_unreachable(self) -> Judged:
        """Write the windows that the stream cannot reach, without a verdict."""
        return self._counted(self._set_aside(filter(self._reach.is_unreachable, sorted(self.state.open))))

    def stall(self, finding: str) -> Judged:
        """Raise the silence alarm, since no window can close for that reason. The next window ends it."""
        return self._counted(Judged([], self.state.silence.start(self._writer, finding)))

    def accept(self, first_ids: Collection[str]) -> Judged:
        """End the alarms that the alerts with those ids started, and take the stream as it is now for normal."""
        state = self.state
        judged = self._take_owed()
        index = None if state.closed is None else state.closed + 1
        for kind, segment, firing in state.firing():
            if firing.get("firing_id", firing["id"]) not in first_ids:
                continue
            judged.alerts.append(self._writer.resolved(kind, segment, index, firing, "accepted"))
            if (kind, segment) == ("silence", None):
                state.silence.accept(state.closed)
            elif kind == "skew":
                state.skew.accept()
            elif kind == "accuracy":
                state.labels.accept(segment, firing.get("cause"))
            elif firing.get("cause") in state.groups.firing:
                state.groups.accept(firing["cause"])
            else:
                state.segments[segment].accept(kind, firing.get("cause"), self.tester.calibration.signals.names)
            if (kind, segment) == ("invalid", None):
                self._take_unplaced()
        return self._counted(judged)

    def reopen(self, index: int) -> bool:
        """Open the windows from a sealed one on, and say so, if wrong clocks or idle time closed them unused."""
        state = self.state
        if state.silence.go_back(index):
            state.closed = state.silence.last
            state.unsealed = 0
            state.past.forget_after(state.closed)
        elif state.past.was_misled(index, state.unplaced.overall.late, self._windowing.size):
            state.go_back(state.past.last_before(index))
        else:
            return False
        return True

    def close(self) -> Judged:
        """Judge the windows that are open, since the input has ended. Those of wrong clocks get no verdict."""
        state = self.state
        judged = self._take_owed()
        judged.extend(self._close_open())
        judged.alerts.extend(self._unplaced_alerts(is_all=True, placed=self._placed))
        whole = state.segments.get(None)
        if self._placed and not self._valid and whole and whole.gathered.invalid:  # Too few to test, but all there is.
            verdict = self._invalid(state.silence.last, whole.gathered)
            judged.alerts.extend(whole.start_invalid(Context(self._writer, {}), verdict))
        self._take_unplaced()
        return self._counted(judged)

    def next_border(self) -> int:
        """Return the first window that the stream has yet to reach. Windows of wrongly dated records do not count."""
        state = self.state
        reached = [index for index in state.open if self._reach.believes(index, state.open)]
        return max([*reached, UNPLACED if state.closed is None else state.closed]) + 1

    def succeed(self, tester: WindowTester, border: int) -> None:
        """Judge the windows from `border` on by another reference."""
        self._successor = border, tester
        closed = self.state.closed
        self._arrive_at(UNPLACED + 1 if closed is None else closed + 1)

    def judge(self, window: WindowSummary) -> Judged:
        """Test the next window that has records, and move the alarms on."""
        state = self.state
        window = window.for_reference(state.reference_id)
        is_rest = state.silence.last is not None and window.index <= state.silence.last
        if not is_rest:
            state.past.add(window.index, window.records)
        alerts = self._empty_through(window.index - 1)
        # Nothing says when the unplaced records of a bounded input came. They wait for a gap to explain, or the end.
        unplaced = WindowSummary(UNPLACED)
        if not self._is_bounded or any(alert["subject"] == "invalid" for alert in alerts):
            unplaced = self._take_unplaced()
        state.mark = window.mark()

        own = window.parts()
        missing = unplaced.parts()
        ready = {name: self._alarms(name, window.index).gather(own.get(name, Summary())) for name in own | missing}
        tested = verdicts(self.tester, window.index, ready)
        found = {name: state.segments[name].shifts.compared(verdict) for name, verdict in tested.items()}
        found = state.groups.compared(window.candidates, found)
        rows = window_rows(window, self._windowing, state.reference_id)
        too_small = {name: summary for name, summary in own.items() if summary is not ready[name]}
        described = found | verdicts(self.tester, window.index, too_small)
        for row in rows:
            verdict = described[row["segment"]]
            row |= verdict.row(state.segments[verdict.segment].shifts.severity(verdict))
            row |= group_evidence.row(found[verdict.segment], row)
            if is_rest:
                row["continued"] = True

        silent = [] if is_rest else self._silent_segments(Context(self._writer, found), window, own, unplaced)
        lost = sum(alert["data"].get("usual_count", 0) for alert in silent)
        missed = float(unplaced.overall.records + unplaced.overall.late)
        alerts += state.silence.heard(window, self._writer, self._traffic, missed, lost)
        alerts += state.groups.step(Context(self._writer, found))
        alerts += step_segments(state.segments, Context(self._writer, found), missing)
        alerts += silent
        for alert in alerts:
            alert["data"]["skew"] = skew.share(own.get(alert["data"]["segment"], Summary()))
        alerts += state.skew.step(self._writer, window.index, own)
        return Judged(rows, alerts + self._forget(window.index))

    @property
    def _writer(self) -> AlertWriter:
        return AlertWriter(self._policy, self.state.reference_id, self.state.mark)

    @property
    def _reach(self) -> belief.Reach:
        return self.state.reach(self._windowing)

    def _use(self, tester: WindowTester) -> None:
        self.tester = tester
        self._traffic = tester.norm(None).traffic
        self.state.use_reference(tester)

    def _arrive_at(self, index: int) -> None:
        if self._successor and index >= self._successor[0]:
            self._use(self._successor[1])
            self._successor = None

    def _close_through(self, index: int) -> Judged:
        state = self.state
        judged = Judged([], [])
        if not state.is_sealed(index):
            if state.silence.last is None and state.open and not self._is_bounded:
                first = self._body_of_open().first
                judged.extend(self._set_aside([early for early in sorted(state.open) if early < first]))
            state.closed = index if state.closed is None else max(index, state.closed)
            state.unseal(index)
            for closing in sorted(earlier for earlier in state.open if earlier <= index):
                self._arrive_at(closing)
                judged.extend(self.judge(state.open.pop(closing)))
            self._arrive_at(index + 1)
            judged.alerts.extend(self._empty_through(index))
        return judged

    def _close_open(self) -> Judged:
        state = self.state
        judged = Judged([], [])
        if not state.open:
            return judged
        body = self._body_of_open()
        sealed = state.sealed
        for index in sorted(state.open):
            if index in state.open and index <= body.last and self._reach.believes(index, state.open):
                judged.extend(self._close_through(index))
        judged.extend(self._set_aside(sorted(state.open)))
        if not self._windowing.by_count:
            state.unseal(body.certain - 1 if sealed is None else max(body.certain - 1, sealed))
        return judged

    def _body_of_open(self) -> strays.Body:
        silence = self.state.silence
        sizes = [strays.Size.of(window) for _, window in sorted(self.state.open.items())]
        if silence.last is not None and silence.last < sizes[0].window:  # The stream so far counts for the majority.
            sizes.insert(0, strays.Size(silence.last, max(round(silence.rate), 1)))
            return strays.body(sizes, self._windowing, earlier=silence.seen)
        return strays.body(sizes, self._windowing)

    def _empty_through(self, index: int) -> list[Event]:
        """Take note that the windows up to that one have closed without a record.

        That is no silence if records have come and missed them. The `invalid` alarm then gives their reason.
        """
        silence = self.state.silence
        if silence.last is None or index <= silence.last:
            return []
        due = silence.due(self._traffic, self._windowing)
        if due is None or index < due:
            return []
        unplaced = self.state.unplaced.overall
        if unplaced.records + unplaced.late >= max(SILENT_RECORDS, silence.rate / 2):
            return self._unplaced_alerts(is_all=True, placed=0)
        return silence.start(self._writer, season=self._traffic)

    def _unplaced_alerts(self, *, is_all: bool, placed: int | None = None, is_news: bool = False) -> list[Event]:
        """Start the `invalid` alarm without waiting for a window, if so many records reach none that it is sure.

        They are held against the `placed` ones, which by default are a usual window's. If there are none, and no
        more are on their way since this `is_all`, one record is enough.
        """
        state = self.state
        if not state.unplaced.overall.examples.reasons:
            return []
        if placed is None:
            placed = max(round(state.silence.rate), sum(window.records for window in state.open.values()))
        last = state.silence.last
        verdict = self._invalid(None if last is None else last + 1, state.unplaced.overall + Summary.of(count=placed))
        signs = verdict.signs("invalid")
        if not (signs and signs.overwhelming) and not (is_all and not placed):
            return []
        writer = self._writer.marked(state.mark + state.unplaced.mark())
        return self._alarms(None, last or 0).start_invalid(Context(writer, {}), verdict, is_news)

    def _invalid(self, index: int | None, summary: Summary) -> Verdict:
        return verdicts(self.tester, index, {None: summary}, "invalid")[None]

    def _alarms(self, segment: str | None, index: int) -> SegmentAlarms:
        if segment not in self.state.segments:
            self.state.segments[segment] = SegmentAlarms()
        self.state.segments[segment].seen = index
        return self.state.segments[segment]

    def _silent_segments(
        self, context: Context, window: WindowSummary, parts: Mapping[str | None, Summary], unplaced: WindowSummary
    ) -> list[Event]:
        alerts = []
        missed = dict(zip(unplaced.segments, unplaced.rows.records + unplaced.rows.late, strict=True))
        for name, alarms in self.state.segments.items():
            may_be_pooled = name not in parts and OTHER_SEGMENTS in parts
            has_missed = missed.get(name, 0) > parts.get(name, Summary()).records  # That is for `invalid` to say.
            if name is not None and not may_be_pooled and not has_missed:
                alerts += alarms.step_silence(context, name, window, parts)
        return alerts

    def _forget(self, index: int) -> list[Event]:
        """Keep the state bounded when segments come and go."""
        segments = self.state.segments
        names = sorted((name for name in segments if name is not None), key=lambda name: -segments[name].seen)
        alerts = []
        for rank, name in enumerate(names):
            if rank >= _MAX_REMEMBERED or index - segments[name].seen > _FORGET_AFTER:
                for kind, firing in segments.pop(name).firing():
                    alerts.append(self._writer.resolved(kind, name, index, firing, "expired"))
        return alerts

    def _far_ahead(self) -> list[int]:
        horizon = (self.state.closed or min(self.state.open)) + _FAR_WINDOWS
        far = (index for index, window in self.state.open.items() if window.records < belief.AGREEING)
        return sorted(index for index in far if index > horizon or self._reach.is_unreachable(index))

    def _set_aside(self, indices: Iterable[int]) -> Judged:
        """Write misdated windows without a verdict. They do not move the stream on."""
        judged = Judged([], [])
        for index in indices:
            window = self.state.open.pop(index)
            self.state.totals.update(misdated=window.records, misdated_windows=1)
            judged.rows.extend(window_rows(window, self._windowing, self.state.reference_id))
        return judged

    def _take_unplaced(self) -> WindowSummary:
        unplaced = self.state.unplaced
        self.state.unplaced = WindowSummary(UNPLACED)
        return unplaced

    def _take_owed(self) -> Judged:
        owed = self.state.owed
        self.state.owed = Judged([], [])
        return owed

    def _counted(self, judged: Judged) -> Judged:
        if judged.rows or judged.alerts:
            self.state.totals.update(judged.totals())
        return judged
