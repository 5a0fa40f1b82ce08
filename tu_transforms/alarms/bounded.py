"""Judging an input that is all there: one night of a series, a period by itself, or a backfill."""

import collections
from collections.abc import Iterable, Iterator, Sequence

from tu_transforms.alarms import belief, events, strays
from tu_transforms.alarms.judge import Judge
from tu_transforms.alarms.rows import Judged
from tu_transforms.alarms.strays import Body, Size
from tu_transforms.drift.summary import UNPLACED, WindowSummary


class BoundedJudge(Judge):
    """Its methods take the `sizes` of all the input's windows, and then the `windows`, whole and in order."""

    _is_bounded = True

    def finish(self, sizes: Sequence[Size], windows: Iterable[WindowSummary], *, is_night: bool) -> Iterator[Judged]:
        """Judge the input, and any windows that were open before it. A night leaves an unfinished one to the next."""
        state = self.state
        yield self._counted(self._take_owed())
        sizes = [size for size in sizes if size.window > (UNPLACED if state.sealed is None else state.sealed)]
        body = self._body(sizes, is_night)
        if body:
            self._go_back(body, sizes)
        last = state.silence.last
        sealed = state.sealed
        has_come = False
        carried = None
        for window in windows:
            self.add(window)
            index = window.index
            if not body or index not in state.open or index > body.last:
                continue
            if index < body.first:
                yield self._counted(self._set_aside([index]))
            elif self._reach.believes(index, state.open):
                is_new = last is None or index > last
                has_come |= is_new
                if is_night and is_new and index == body.last and self._is_unfinished(index):
                    carried = index
                yield self._counted(self._close_through(index - (index == carried)))
        if body:
            yield self._counted(self._set_aside([index for index in sorted(state.open) if index > body.last]))
        if has_come and body:
            is_leap = last is not None and (body.first - last) * self._windowing.size > strays.LONGEST_PAUSE
            state.unseal(sealed if is_leap and sealed is not None else body.certain - 1)
        else:
            yield self._counted(self._nothing_new())
        unfinished = {} if carried is None else {carried: state.open.pop(carried)}
        closed = self.close()
        state.open |= unfinished
        yield closed

    def backfill(self, sizes: Sequence[Size], windows: Iterable[WindowSummary]) -> Iterator[Judged]:
        """Judge an input from the stream's past by itself. The present's state and alarms stay as they are."""
        past = BoundedJudge(self.tester)
        present = {events.subject(kind, segment, kept.get("cause")) for kind, segment, kept in self.state.firing()}

        def results() -> Iterator[Judged]:
            yield from past.finish(sizes, windows, is_night=False)
            yield past.state.superseded(self._writer, same_stream=False, cause="backfilled").owed

        self.state.totals["backfill"] = 1
        yield self._counted(self._take_owed())
        for rows, alerts in results():
            yield self._counted(Judged(rows, [alert for alert in alerts if alert["subject"] not in present]))

    def is_backfill(self, sizes: Sequence[Size]) -> bool:
        """Say whether the input is of a time that the stream has passed without seeing its records."""
        state = self.state
        if state.closed is None:
            return False
        records = collections.Counter[str]()
        for index, count, _ in sizes:
            if index == UNPLACED or state.past.holds(index):
                records["seen"] += count
            else:
                records["new" if index > state.closed else "missed"] += count
        return records["missed"] >= belief.AGREEING > records["new"] and records["missed"] > records["seen"]

    def _body(self, sizes: Sequence[Size], is_night: bool) -> Body | None:
        if not sizes:
            return None
        body = strays.body(sizes, self._windowing, is_series=is_night)
        last = self.state.silence.last
        if last is not None and last < sizes[0].window <= last + 1:  # The stream goes on where it was.
            return body._replace(first=sizes[0].window)
        return body

    def _go_back(self, body: Body, sizes: Sequence[Size]) -> None:
        """If the stream goes on behind the last windows that were judged, then those were of wrong clocks."""
        state = self.state
        sealed = state.sealed
        if state.closed is None or sealed is None or not sealed + 1 < body.last <= state.closed:
            return
        if sum(size.records for size in sizes) >= belief.AGREEING:
            state.go_back(state.past.last_before(max(body.first, sealed + 2)))
            state.unseal(sealed)

    def _is_unfinished(self, index: int) -> bool:
        return not self._windowing.by_count and self.state.silence.is_unfinished(self.state.open[index])

    def _nothing_new(self) -> Judged:
        """Judge what was left open, and raise the alarm. Records that came again are its cause, and no other's."""
        state = self.state
        judged = self._close_open()
        unplaced = state.unplaced.overall
        if unplaced.late > unplaced.records and not state.silence.is_accepted:
            self._take_unplaced()
            finding = f"nothing new has come, only {int(unplaced.late):,} records of a time that was judged before"
            judged.alerts.extend(state.silence.start(self._writer, finding, self._traffic))
        elif (due := state.silence.due(self._traffic, self._windowing)) is not None:
            judged.alerts.extend(self._empty_through(due))
        return judged
