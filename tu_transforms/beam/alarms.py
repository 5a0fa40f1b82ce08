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
from tu_transforms.scoring.job import JudgingJob

ALERTS, STATE = "alerts", "state"


class JudgeAllFn(beam.DoFn):
    """Judges all the windows of a bounded input, and emits the state that they leave."""

    def __init__(self, job: JudgingJob) -> None:
        self._job = job

    def process(self, _: None, windows: Iterable[tuple[str, WindowSummary]]) -> Iterator[Any]:
        watch = Watch(self._job.judge(), self._job.state)
        for _key, window in sorted(windows, key=lambda keyed: keyed[1].index):
            yield from _outputs(*watch.close(window))
        yield beam.pvalue.TaggedOutput(STATE, watch.to_json())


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
        watch = Watch(self._judge, json.loads(stored.read() or "null") or self._job.state)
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
