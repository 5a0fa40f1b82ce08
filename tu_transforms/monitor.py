"""The monitor: records go in, and scores, windows and alerts come out. `tu monitor --follow` is a loop around it."""

import atexit
import contextlib
import copy
import dataclasses
import logging
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tu_transforms.alarms import acceptance
from tu_transforms.alarms.alerts import first_id
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Judged, Row
from tu_transforms.connectors.source import Poll
from tu_transforms.errors import SettingsError, StorageError, TuDriftError
from tu_transforms.labels.join import Join
from tu_transforms.labels.reading import LabelReader
from tu_transforms.output.folder import LABELS, OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.records.chunk import Chunk
from tu_transforms.reference import Reference
from tu_transforms.report.folders import open_outputs
from tu_transforms.report.page import Report
from tu_transforms.report.reading import Recent
from tu_transforms.runs import intake, labelling, metrics, resume
from tu_transforms.runs.config import RunConfig
from tu_transforms.runs.live import LiveStream
from tu_transforms.runs.pairs import Pair, Swap
from tu_transforms.runs.recorder import Recorder
from tu_transforms.runs.takeover import Replay
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.settings import PathLike, RunSettings
from tu_transforms.storage import files

_TICK_SECONDS = 0.5
_REQUEST_SECONDS = 2
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Result:
    """What came of a call. The rows are those of a monitor's output folder."""

    scores: pa.Table
    """A row for each valid record, in order."""
    rejected: list[Row]
    """A row for each invalid record."""
    windows: list[Row]
    """The rows of the windows that have closed since the last call."""
    alerts: list[Event]
    outputs: np.ndarray
    """The model's own output for each record that was given, in order. That of an invalid one is NaN."""
    class_names: tuple[str, ...]
    """The name of each class, if the model has names."""


class Monitor:
    """Scores records, judges their windows and raises alarms. Threads may share one.

    `observe`, `label`, `accept`, `close` and `report` are public.

    Args:
        model: a path, or a Keras model, a scikit-learn pipeline or a PyTorch module. None for vectors alone.
        reference: a `Reference`, or its path.
        settings: the flags of `tu monitor` with underscores, but for those that describe its input.

    With `output` or `alerts`, a thread saves the results and keeps the time, and others send the alerts. A monitor
    that is dropped, or whose process ends, saves its open windows for the next one on that `output`.
    """

    _recorder: Recorder | None = None
    _label_reader: LabelReader | None = None
    _keeps_time = False
    _is_stopped = False
    _looked_at = 0.0
    _held: contextlib.ExitStack

    def __init__(self, model: Any, reference: Reference | PathLike, **settings: Any) -> None:
        config = RunConfig.of(RunSettings(**{"model": model, "reference": reference} | settings))
        config.prepare()
        pair = Pair.load(config)
        with contextlib.ExitStack() as held:
            check_lock = held.enter_context(resume.claim(config)) if config.output else lambda: None
            self._open(resume.start(pair), check_lock, held)
        if self.stream.state.labels.segments:
            self.expect_labels()
        if self._recorder:
            threading.Thread(target=_keep_time, args=[weakref.ref(self)], name="tu-monitor", daemon=True).start()
            self._keeps_time = True
            _RUNNING.add(self)

    @classmethod
    def started(cls, start: resume.Start, check_lock: Callable[[], None]) -> Self:
        """Return a monitor for a loop that reads sources, and that calls `take`, `advance`, `save` and `stop`."""
        monitor = cls.__new__(cls)
        with contextlib.ExitStack() as held:
            monitor._open(start, check_lock, held)
        return monitor

    def observe(self, records: Any) -> Result:
        """Score records as `Scorer.score` takes them, and judge the windows that they close.

        An invalid record comes back in `rejected`. Records without a time column are dated by their arrival.
        """
        now = time.time()
        chunk = intake.chunk_of(records, self.pair)
        with self._lock:
            self._require_open()
            chunk, ticket = self._intake.admit(chunk, self.pair, self.stream.watermark, now)
        batches = []
        try:
            batches = self.take(intake.SOURCE, [chunk], now)
        finally:
            with self._lock:
                self._intake.finish(ticket, batches, time.time())
        with self._lock:
            self._advance_by_intake(now)
            return self._result(batches)

    def label(self, records: Any) -> None:
        """Take in late labels: records with an id, a label and, where ids come back, the time of their record.

        Any alerts come with the next result. A label that is no class, or that reaches no record, is left out.
        """
        with self._lock:
            self._require_open()
        for chunk in (self._label_reader or self.expect_labels()).chunks_of(records):
            self.take_labels(chunk)
        with self._lock:
            self._record(Judged([], []), at_once=True)

    def accept(self, subject: str | None = None) -> None:
        """End the alarm with that subject, or all alarms, and take the stream as it is now for normal.

        An alarm of the whole stream takes with it the segments' alarms of the same kind and cause. The resolutions
        come with the next result.
        """
        with self._lock:
            self._require_open()
            firing = RunState(run=self.pair.run, monitor=self.stream.state).reminders()
            alerts = acceptance.chosen(firing, [] if subject is None else [subject])
            self._record(self.stream.judge.accept({first_id(alert) for alert in alerts}))

    def close(self) -> Result:
        """Judge the windows that are still open, save the output, and wait up to ten seconds for the sinks."""
        with self._lock:
            if not self._is_stopped:
                self._record(self.stream.close(), at_once=True)
                self._record(self.labels.finish())
            result = self._result([])
        self.stop()
        return result

    def report(self) -> Report:
        """Return the web page of what has been judged so far, as `tu report` writes it."""
        if self._recent is not None:
            with self._lock:
                return Report.of_memory(self._recent, self._snapshot(), finished=self._is_stopped)
        if not self._is_stopped:
            self.save()
        return Report.of_folders([self.pair.config.folder.path])

    def take(self, partition: str, chunks: Sequence[Chunk], now: float) -> list[ScoredBatch]:
        """Score a partition's next chunks, and add them to their windows."""
        taken = []
        for pair, own in self._shares(chunks):
            config = pair.config
            reading = config.reading._replace(keeps_outputs=partition == intake.SOURCE)
            for task in self._replay.tasks(own, pair.scorer, reading, config.policy.windowing):
                with self._lock:
                    batch = task.batch
                    if task.to_write:
                        self.labels.add_scores(batch)
                    if task.to_count:
                        batch = self.stream.add(partition, batch, pair.scorer.reference.summariser, now)
                    if task.to_write:
                        self.stream.state.totals.update(batch.totals())
                        self._keep("scores", batch.scores)
                        self._keep("rejected", batch.rejected)
                taken.append(batch)
        return taken

    def expect_labels(self) -> LabelReader:
        """Make ready to join labels, from what the output holds. Other threads may go on observing meanwhile."""
        with self._stopping:
            if self._label_reader is None:
                config = self.pair.config
                reader = LabelReader.of(self.pair.run, config.label_column, self.pair.scorer.model.output_width)
                join = Join(reader.task)
                if config.output:
                    self.labels.is_holding = True
                    self.save()
                    labelling.refill(join, open_outputs([config.folder.path])[0], config.policy)
                with self._lock:
                    self.labels.start(join)
                self._label_reader = reader
            return self._label_reader

    def take_labels(self, chunk: Chunk) -> None:
        """Join some labels to their records. They are judged with the next windows, or a moment later."""
        labels = (self._label_reader or self.expect_labels()).read(chunk)
        with self._lock:
            self.labels.add_labels(labels)
            if self._recorder and self._recent is None:
                self._recorder.add(LABELS, labels.table)

    def advance(self, polls: Mapping[str, Poll], now: float) -> list[Event]:
        """Judge the windows that close after a poll of each source. Return the alerts since the last call."""
        with self._lock:
            self._record(self.stream.advance(polls, now))
            return self._take_news().alerts

    def take_requests(self, now: float) -> None:
        """Accept the alarms that `tu accept` has named in the output, looking there only every few seconds."""
        config = self.pair.config
        with self._lock:
            if not config.output or not self.stream.state.firing() or abs(now - self._looked_at) < _REQUEST_SECONDS:
                return
            self._looked_at = now
        try:
            accepted = config.folder.accepted()
        except (StorageError, OSError) as error:
            _LOG.warning("The monitor cannot look for accepted alarms, and will try again: %s", error)
            return
        with self._lock:
            self._record(self.stream.judge.accept(accepted))

    def change_to(self, pair: Pair) -> int:
        """Have another pair take over at the first window that no record has reached, and return that window."""
        with self._lock:
            swap = Swap(pair, self.stream.judge.next_border())
            self._begin_swap(swap)
        return swap.border

    def keep_saving_until(self, stop: threading.Event) -> None:
        """Wait for an output that cannot be written for as long as the monitor is to run, and no longer."""
        if self._recorder:
            self._recorder.until = stop

    def is_save_due(self, *, is_busy: bool) -> bool:
        return bool(self._recorder and self._recorder.is_due(is_busy=is_busy))

    def save(self, positions: Mapping[str, Any] = {}) -> None:
        """Save the outputs, the open windows and the alarms as one, with the positions of the sources."""
        self._positions |= positions
        if self._recorder:
            self._recorder.save(self._lock, self._snapshot)

    def stop(self) -> None:
        """Save, and let go of the output. The open windows stay open for the next start."""
        with self._stopping:
            if not self._is_stopped:
                with self._lock:
                    self._is_stopped = True
                with self._held:
                    self.save()

    def status(self) -> metrics.Status:
        with self._lock:
            status = self.stream.status(self.pair.scorer.reference.tu_quantiles)
        if self._recorder is None:
            return status
        sinks_up = self._recorder.outbox.sinks_up()
        return dataclasses.replace(status, checkpointed_at=self._recorder.saved_at, sinks_up=sinks_up)

    def __del__(self) -> None:
        if self._keeps_time:
            self.stop()

    def _open(self, start: resume.Start, check_lock: Callable[[], None], held: contextlib.ExitStack) -> None:
        config = start.pair.config
        self._lock = threading.RLock()
        self._stopping = threading.Lock()
        self.pair = start.pair
        self.swap: Swap | None = None
        self.stream = LiveStream.of(start)
        self.labels = labelling.LiveLabels(self.stream.state, config.policy, is_holding=not config.output)
        self._positions = dict(start.state.sources)
        self._intake = intake.Intake(**self._positions.pop(intake.SOURCE, {}))
        self._replay = Replay(**start.state.replay or {})
        self._news = Judged([], [])
        self._recent = None if config.output else Recent()
        if config.output:
            if not start.is_resumed:
                resume.clear(config, start.pair.run)
            self._recorder = Recorder(config.folder, start, check_lock)
        elif config.routes:  # Alerts wait for their sinks in files.
            folder = OutputFolder(files.absolute(held.enter_context(tempfile.TemporaryDirectory(prefix="tu-drift-"))))
            self._recorder = Recorder(folder, start, check_lock)
        if start.swap:
            self._begin_swap(start.swap)
        self._record(self.stream.judge.accept(config.night.accepted()))
        self.take_requests(time.time())
        self._record(self.stream.judge.advance(None))
        self.save()
        if config.metrics_port:
            own = weakref.proxy(self)
            held.enter_context(metrics.serve(config.metrics_host, config.metrics_port, lambda: own.status()))
        if self._recorder:
            self._recorder.outbox.start()
            held.callback(self._recorder.close)
        self._held = held.pop_all()

    def _require_open(self) -> None:
        if self._is_stopped:
            raise SettingsError("This monitor is closed. Make another; on the same `output` it goes on from here.")

    def _tick(self) -> None:
        now = time.time()
        with self._stopping:
            if self._is_stopped:
                return
            self.take_requests(now)
            with self._lock:
                self._advance_by_intake(now)
            if self.is_save_due(is_busy=self._intake.is_busy(now, _TICK_SECONDS)):
                self.save()

    def _advance_by_intake(self, now: float) -> None:
        is_idle = not self._intake.is_busy(now, self.stream.watermark.wait(intake.SOURCE))
        polls = {intake.SOURCE: self._intake.poll()}
        self._record(self.stream.advance(polls, now, is_idle=is_idle, limit=self._intake.limit()))

    def _shares(self, chunks: Sequence[Chunk]) -> Iterator[tuple[Pair, Iterable[Chunk]]]:
        """Yield chunks, each with the pair that scores it."""
        with self._lock:
            pair, swap = self.pair, self.swap
        if swap is None:
            yield pair, chunks
            return
        for chunk in chunks:
            with self._lock:
                first = self.stream.state.next_ordinal(pair.config.policy.windowing)
            for chosen, own in swap.split(chunk, pair, first):
                yield chosen, [own]

    def _begin_swap(self, swap: Swap) -> None:
        self.swap = swap
        self.stream.judge.succeed(swap.pair.tester, swap.border)
        self._record(Judged([], []))

    def _record(self, judged: Judged, *, at_once: bool = False) -> None:
        self.labels.judge(judged, at_once=at_once)
        if self.swap and self.stream.judge.tester is self.swap.pair.tester:
            self.pair = self.swap.pair
            self.swap = None
        self._keep("windows", judged.rows)
        self._keep("alerts", judged.alerts)
        self._news.extend(copy.deepcopy(judged))  # The caller may change them before they are saved.

    def _keep(self, stream: str, piece: pa.Table | list[Row]) -> None:
        if self._recent is not None:
            self._recent.add(stream, piece)
        if self._recorder and (self._recent is None or stream == "alerts"):
            self._recorder.add(stream, piece)

    def _take_news(self) -> Judged:
        news = self._news
        self._news = Judged([], [])
        return news

    def _result(self, batches: list[ScoredBatch]) -> Result:
        scorer = self.pair.scorer
        scores, rejected, outputs = intake.in_order(batches, scorer)
        windows, alerts = self._take_news()
        return Result(scores, rejected, windows, alerts, outputs, scorer.model.class_names)

    def _snapshot(self) -> RunState:
        sources = dict(self._positions)
        if self._intake.position:
            sources[intake.SOURCE] = self._intake.to_json()
        return RunState(
            run=self.pair.run,
            monitor=copy.deepcopy(self.stream.state),
            sources=sources,
            watermark=self.stream.watermark.to_json(),
            judged_at=self.stream.judged_at,
            swap=self.swap.to_json() if self.swap else None,
            replay=dataclasses.asdict(self._replay) if self._replay.begun else None,
        )


_RUNNING: weakref.WeakSet[Monitor] = weakref.WeakSet()


def _keep_time(monitor: weakref.ref[Monitor]) -> None:
    """Tick until the monitor stops. Between ticks this holds no reference to it, so that it can be dropped."""
    while True:
        time.sleep(_TICK_SECONDS)
        alive = monitor()
        if alive is None or alive._is_stopped:
            return
        try:
            alive._tick()
        except (TuDriftError, OSError) as error:
            _LOG.error("The monitor cannot save, and will try again: %s", error)
        del alive


@atexit.register
def _stop_all() -> None:
    for monitor in list(_RUNNING):
        monitor.stop()
