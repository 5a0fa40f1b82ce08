"""The alarm step. It takes windows in order, which no runner promises to deliver them in."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from tu_transforms.beam import counting
from tu_transforms.beam.windows import last_instant
from tu_transforms.detect.events import Event
from tu_transforms.detect.summary import WindowSummary
from tu_transforms.detect.watch import Watch, tally
from tu_transforms.detect.windowing import SECOND, Windowing
from tu_transforms.scoring.job import JudgingJob

ALERTS, STATE = "alerts", "state"
_STRAY_GAP = 86_400 * SECOND


class JudgeAllFn(beam.DoFn):
    """Judges all the windows of a bounded input, and emits the state that they leave."""

    def __init__(self, job: JudgingJob) -> None:
        self._job = job

    def process(self, _: None, windows: Iterable[tuple[str, WindowSummary]]) -> Iterator[Any]:
        judge, start = self._job.judge(), self._job.start
        watch, merged = Watch(judge, start.watch), {w["index"]: WindowSummary.from_json(w) for w in start.open}
        yield from _outputs(start.rows, start.alerts)
        for _key, window in windows:
            earlier = merged.get(window.index)
            merged[window.index] = earlier.merged(window, judge.norm.summariser.segments) if earlier else window
        ordered = [merged.pop(index) for index in sorted(merged)]
        proper = _before_strays(ordered, watch.last, judge.settings.windowing)
        for window in ordered[:proper]:
            yield from _outputs(*watch.close(window))
        for window in ordered[proper:]:
            yield from _outputs(watch.aside(window), [])
        if not proper and watch.silent_at is not None:  # A whole run without a record.
            yield from _outputs([], watch.empty_through(watch.silent_at))
        closed = max((index for index in (watch.last, start.closed) if index is not None), default=None)
        yield beam.pvalue.TaggedOutput(STATE, {"watch": watch.to_json(), "closed": closed, "open": []})


def _before_strays(ordered: list[WindowSummary], last: int | None, windowing: Windowing) -> int:
    """Count the windows before the tiny ones that end the input after a long gap.

    Those hold wrongly dated records. Going on from them would make all of the next run's records late.
    """
    proper = len(ordered)
    for place in reversed(range(len(ordered))):
        before = ordered[place - 1].index if place else last
        if not ordered[place].is_tiny or before is None or windowing.by_count:
            break
        if ordered[place].index - before > max(_STRAY_GAP // windowing.size, 3):
            proper = place
    return proper


class JudgeStreamFn(beam.DoFn):
    """Holds each window until the watermark shows that no earlier one can follow, and then judges it."""

    WAITING = userstate.BagStateSpec("waiting", beam.coders.StrUtf8Coder())
    EARLIEST = userstate.ReadModifyWriteStateSpec("earliest", beam.coders.VarIntCoder())
    WATCH = userstate.ReadModifyWriteStateSpec("watch", beam.coders.StrUtf8Coder())
    DUE = userstate.TimerSpec("due", TimeDomain.WATERMARK)

    def __init__(self, job: JudgingJob) -> None:
        self._job = job

    def setup(self) -> None:
        self._judge = self._job.judge()

    def process(
        self,
        keyed: tuple[str, WindowSummary],
        waiting: Any = beam.DoFn.StateParam(WAITING),
        earliest: Any = beam.DoFn.StateParam(EARLIEST),
        due: Any = beam.DoFn.TimerParam(DUE),
    ) -> None:
        _, window = keyed
        waiting.add(json.dumps(window.to_json()))
        if earliest.read() is None or window.index < earliest.read():
            earliest.write(window.index)
            due.set(last_instant(self._job.settings, window.index))

    @userstate.on_timer(DUE)
    def judge_due(
        self,
        now: Timestamp = beam.DoFn.TimestampParam,
        waiting: Any = beam.DoFn.StateParam(WAITING),
        earliest: Any = beam.DoFn.StateParam(EARLIEST),
        stored: Any = beam.DoFn.StateParam(WATCH),
        due: Any = beam.DoFn.TimerParam(DUE),
    ) -> Iterator[Any]:
        watch = Watch(self._judge, json.loads(stored.read() or "null") or self._job.start.watch)
        windows = sorted((WindowSummary.from_json(json.loads(text)) for text in waiting.read()), key=lambda w: w.index)
        waiting.clear()
        earliest.clear()
        while windows and last_instant(self._job.settings, windows[0].index) <= now:
            yield from _outputs(*watch.close(windows.pop(0)))
        for window in reversed(windows):
            self.process(("", window), waiting, earliest, due)
        stored.write(json.dumps(watch.to_json()))


def _outputs(rows: list[dict[str, Any]], alerts: list[Event]) -> Iterator[Any]:
    counting.count(tally(rows, alerts))
    yield from rows
    yield from (beam.pvalue.TaggedOutput(ALERTS, alert) for alert in alerts)
