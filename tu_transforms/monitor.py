"""The monitor: records go in, and scores, windows and alerts come out. `tu monitor --follow` is a loop around it."""

import atexit
import contextlib
import copy
import logging
import threading
import time
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.alarms import acceptance
from tu_transforms.alarms.alerts import first_id
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Judged, Row
from tu_transforms.errors import SettingsError, TuDriftError
from tu_transforms.output.state import RunState
from tu_transforms.reference import Reference
from tu_transforms.report.page import Report
from tu_transforms.runs import intake, resume
from tu_transforms.runs.config import RunConfig
from tu_transforms.runs.driven import DrivenMonitor
from tu_transforms.runs.pairs import Pair
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.settings import PathLike, RunSettings

_TICK_SECONDS = 0.5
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
    """The model's own output for each record that was given, in order. It is NaN if the record has no score."""
    class_names: tuple[str, ...]
    """The name of each class, if the model has names."""


class Monitor(DrivenMonitor):
    """Scores records, judges their windows and raises alarms. Threads may share one.

    `observe`, `label`, `accept`, `close` and `report` are public.

    Args:
        model: a path, or a Keras model, a scikit-learn pipeline or a PyTorch module. None for vectors alone.
        reference: a `Reference`, or its path.
        settings: the flags of `tu monitor` with underscores, but for those that describe its input.

    With `output` or `alerts`, a thread saves the results and keeps the time, and others send the alerts. A monitor
    that is dropped, or whose process ends, saves its open windows for the next one on that `output`.
    """

    _keeps_time = False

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
                return Report.of_memory(self._recent, self._snapshot())
        if not self._is_stopped:
            self.save()
        return Report.of_folders([self.pair.config.folder.path])

    def __del__(self) -> None:
        if self._keeps_time:
            self.stop()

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

    def _result(self, batches: list[ScoredBatch]) -> Result:
        scorer = self.pair.scorer
        scores, rejected, outputs = intake.in_order(batches, scorer)
        windows, alerts = map(copy.deepcopy, self._take_news())  # The caller may change them before they are saved.
        return Result(scores, rejected, windows, alerts, outputs, scorer.model.class_names)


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
