"""The alarm step. It takes windows in order, which no runner promises to deliver them in."""

import collections
import functools
import itertools
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from tu_transforms.beam import counting
from tu_transforms.beam.windows import dump_window, last_instant, load_window
from tu_transforms.detect.events import Event
from tu_transforms.detect.handover import Start
from tu_transforms.detect.summary import WindowSummary
from tu_transforms.detect.watch import Watch, tally
from tu_transforms.detect.windowing import SECOND, Windowing, iso
from tu_transforms.io import versions
from tu_transforms.live.closer import Closer
from tu_transforms.scoring.job import JudgingJob

ALERTS, STATE = "alerts", "state"
_STRAY_GAP = 86_400 * SECOND
_CLOSER_VERSION = 1


@dataclass(frozen=True)
class Judged:
    """What came of judging a window. In a stream, `name` is the same whenever that window is judged."""

    rows: list[dict[str, Any]]
    alerts: list[Event]
    name: str


def pack(window: Any) -> tuple[int, bytes]:
    """Return a window's index and its summary in little room, in which to wait for all the other windows."""
    return window.index, zlib.compress(pickle.dumps(window), 1)


class JudgeAllFn(beam.DoFn):
    """Judges all the windows of a bounded input, and emits the state that they leave."""

    def __init__(self, job: JudgingJob) -> None:
        self._job = job

    def process(self, _: None, packed: Iterable[Any]) -> Iterator[Any]:
        judge, start = self._job.judge(), self._job.start
        watch, parts = Watch(judge, start.watch), collections.defaultdict(list)
        yield _judged(start.rows, start.alerts)
        for index, content in itertools.chain(map(pack, map(WindowSummary.from_json, start.open)), packed):
            parts[index].append(content)

        def unpack(index: int) -> WindowSummary:
            windows = (pickle.loads(zlib.decompress(content)) for content in parts[index])
            return functools.reduce(lambda one, other: one.merged(other, judge.norm.summariser.segments), windows)

        ordered = sorted(parts)
        proper = _before_strays(ordered, unpack, watch.last, judge.settings.windowing)
        for window in map(unpack, ordered[:proper]):
            yield _judged(*watch.close(window))
        for window in map(unpack, ordered[proper:]):
            yield _judged(watch.aside(window), [])
        if not proper and watch.silent_at is not None:  # A whole run without a record.
            yield _judged([], watch.empty_through(watch.silent_at))
        closed = max((index for index in (watch.last, start.closed) if index is not None), default=None)
        yield {"watch": watch.to_json(), "closed": closed, "open": []}


def _before_strays(
    ordered: list[int], unpack: Callable[[int], WindowSummary], last: int | None, windowing: Windowing
) -> int:
    """Count the windows before the tiny ones that end the input after a long gap.

    Those hold wrongly dated records. Going on from them would make all of the next run's records late.
    """
    proper = len(ordered)
    for place in reversed(range(len(ordered))):
        before = ordered[place - 1] if place else last
        if not unpack(ordered[place]).is_tiny or before is None or windowing.by_count:
            break
        if ordered[place] - before > max(_STRAY_GAP // windowing.size, 3):
            proper = place
    return proper


class JudgeStreamFn(beam.DoFn):
    """Holds each window until the watermark shows that no earlier one can follow, and then judges it."""

    WAITING = userstate.BagStateSpec("waiting", beam.coders.StrUtf8Coder())
    EARLIEST = userstate.ReadModifyWriteStateSpec("earliest", beam.coders.VarIntCoder())
    CLOSER = userstate.ReadModifyWriteStateSpec("closer", beam.coders.StrUtf8Coder())
    DUE = userstate.TimerSpec("due", TimeDomain.WATERMARK)

    def __init__(self, job: JudgingJob) -> None:
        self._job = job

    def setup(self) -> None:
        self._judge = self._job.judge()

    def process(
        self,
        keyed: tuple[str, Any],
        waiting: Any = beam.DoFn.StateParam(WAITING),
        earliest: Any = beam.DoFn.StateParam(EARLIEST),
        due: Any = beam.DoFn.TimerParam(DUE),
    ) -> None:
        if (window := keyed[1]) is None:
            return
        waiting.add(dump_window(window))
        if earliest.read() is None or window.index < earliest.read():
            earliest.write(window.index)
            due.set(last_instant(self._job.settings, window.index))

    @userstate.on_timer(DUE)
    def judge_due(
        self,
        now: Timestamp = beam.DoFn.TimestampParam,
        waiting: Any = beam.DoFn.StateParam(WAITING),
        earliest: Any = beam.DoFn.StateParam(EARLIEST),
        stored: Any = beam.DoFn.StateParam(CLOSER),
        due: Any = beam.DoFn.TimerParam(DUE),
    ) -> Iterator[Any]:
        settings = self._job.settings
        saved = versions.loads(stored.read() or "{}", "The job's saved alarm state", _CLOSER_VERSION)
        start = Start(saved["watch"], saved["closed"], saved["open"]) if saved else self._job.start
        closer = Closer(self._judge, start)
        windows = sorted(map(load_window, waiting.read()), key=lambda w: w.index)
        ready = [window for window in windows if last_instant(settings, window.index) <= now]
        counting.count({"late": sum(closer.add_window(window) for window in ready)})
        waiting.clear()
        earliest.clear()
        for window in windows[len(ready) :]:
            self.process(("", window), waiting, earliest, due)
        if ready:
            rows, alerts = closer.advance(settings.closes_at(ready[-1].index))
            name = iso(ready[-1].index * settings.windowing.size).replace(":", "")
            yield _judged(start.rows + rows, start.alerts + alerts, name)
            stored.write(versions.dumps(closer.to_json(), _CLOSER_VERSION))


def _judged(rows: list[dict[str, Any]], alerts: list[Event], name: str = "") -> Judged:
    counting.count(tally(rows, alerts))
    return Judged(rows, alerts, name)


def split(judged: Any) -> Iterator[Any]:
    """Take the results of judging apart, into rows of windows and the tagged outputs."""
    if isinstance(judged, Judged):
        yield from judged.rows
        yield from (beam.pvalue.TaggedOutput(ALERTS, alert) for alert in judged.alerts)
    else:
        yield beam.pvalue.TaggedOutput(STATE, judged)
