"""What a live monitor does whoever drives it: a program's calls, or the loop of `tu monitor --follow`."""

import contextlib
import copy
import dataclasses
import logging
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Judged, Row
from tu_transforms.connectors.source import Poll, Source
from tu_transforms.errors import StorageError
from tu_transforms.labels.join import Join
from tu_transforms.labels.reading import LabelReader
from tu_transforms.output.folder import LABELS, OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.records.chunk import Chunk
from tu_transforms.report.folders import open_outputs
from tu_transforms.report.reading import Recent
from tu_transforms.runs import intake, labelling, metrics, resume
from tu_transforms.runs.live import LiveStream
from tu_transforms.runs.pairs import Pair, Swap
from tu_transforms.runs.recorder import Recorder
from tu_transforms.runs.refilling import refill
from tu_transforms.runs.takeover import Replay
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.storage import files

_REQUEST_SECONDS = 2
_LOG = logging.getLogger(__name__)


class DrivenMonitor:
    """Scores chunks, judges their windows and labels, and saves all of that as one. Nothing here is public."""

    _recorder: Recorder | None = None
    _label_reader: LabelReader | None = None
    _is_stopped = False
    _looked_at = 0.0
    _held: contextlib.ExitStack
    _replay: Replay

    @classmethod
    def started(cls, start: resume.Start, check_lock: Callable[[], None]) -> Self:
        """Return a monitor for a loop that reads sources, and that calls `take`, `advance`, `save` and `stop`."""
        monitor = cls.__new__(cls)
        with contextlib.ExitStack() as held:
            monitor._open(start, check_lock, held)
        return monitor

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

    def check_topics(self, sources: Mapping[str, Source]) -> None:
        """Forget what a stopped cluster job had done of a topic, if that has been made again since."""
        if self._replay.begun:
            found = {name: source.positions().get("topic_id") for name, source in sources.items()}
            self._replay = self._replay.within(found)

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
                    refill(join, open_outputs([config.folder.path])[0], config.policy)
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
            self.stream.settle()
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

    def _open(self, start: resume.Start, check_lock: Callable[[], None], held: contextlib.ExitStack) -> None:
        config = start.pair.config
        self._lock = threading.RLock()
        self._stopping = threading.Lock()
        self.pair = start.pair
        self.swap: Swap | None = None
        self.stream = LiveStream.of(start)
        self.labels = labelling.LiveLabels(self.stream, config.policy, is_holding=not config.output)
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

    def _shares(self, chunks: Sequence[Chunk]) -> Iterator[tuple[Pair, Iterable[Chunk]]]:
        """Yield chunks, each with the pair that scores it."""
        with self._lock:
            pair, swap = self.pair, self.swap
        if swap is None:
            yield pair, chunks
            return
        for chunk in chunks:
            with self._lock:
                first = self.stream.next_ordinal()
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
        self._news.extend(judged)

    def _keep(self, stream: str, piece: pa.Table | list[Row]) -> None:
        if self._recent is not None:
            self._recent.add(stream, piece)
        if self._recorder and (self._recent is None or stream == "alerts"):
            self._recorder.add(stream, piece)

    def _take_news(self) -> Judged:
        news = self._news
        self._news = Judged([], [])
        return news

    def _snapshot(self) -> RunState:
        self.stream.settle()
        sources = dict(self._positions)
        if self._intake.position:
            sources[intake.SOURCE] = self._intake.to_json()
        return RunState(
            run=self.pair.run,
            monitor=copy.deepcopy(self.stream.state),
            sources=sources,
            watermark=self.stream.watermark.to_json(),
            judged_at=self.stream.judged_at,
            is_stopped=self._is_stopped,
            swap=self.swap.to_json() if self.swap else None,
            replay=dataclasses.asdict(self._replay) if self._replay.begun else None,
        )
