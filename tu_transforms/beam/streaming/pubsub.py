"""Pub/Sub in, through the runner's own source, whose watermark follows the messages' times."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindow, GlobalWindows
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from tu_transforms.beam.elements import FileEnd, FilePiece
from tu_transforms.beam.gate import GateFn, sharded
from tu_transforms.beam.job import MonitorJob
from tu_transforms.beam.score import ScoreBatches
from tu_transforms.beam.stalling import Watch
from tu_transforms.connectors import addresses
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.writer import is_full
from tu_transforms.records.chunk import NO_POSITION
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.records.limits import CHUNK_BYTES, CHUNK_ROWS
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.storage import versions
from tu_transforms.timestamps import SECOND

_FILE_SECONDS = 300
_WATCH_SECONDS = 10
_WATCH_VERSION = 1


def read_pubsub(address: addresses.PubSubAddress, id_attribute: str | None, time_attribute: str | None) -> Any:
    """Return the transform that reads a topic's or a subscription's messages, as bytes."""
    place = {address.collection.removesuffix("s"): address.path}
    return beam.io.ReadFromPubSub(**place, id_label=id_attribute, timestamp_attribute=time_attribute)


@beam.ptransform_fn
def ScoreMessages(messages: beam.PCollection, *, source: str, job: MonitorJob, shards: int) -> beam.PCollection:
    """Scores an unbounded PCollection of bytes, as FilePiece, FileEnd and Tick."""
    batches = messages | "Batch" >> beam.ParDo(_BatchFn(source)) | "Score" >> ScoreBatches(job=job.scoring)
    return sharded(batches, job.policy, shards) | "Gate" >> beam.ParDo(_FilingGateFn(job))


@beam.ptransform_fn
def WatchMessages(elements: beam.PCollection, *, job: MonitorJob, folder: OutputFolder) -> Any:
    """Raises `silence` when no window closes. Of the stream it takes only the watermark, whose end is a drain."""
    started = elements.pipeline | "Start" >> beam.Impulse() | "Key" >> beam.Map(_to_one_key)
    ended = elements | "Drop" >> beam.FlatMap(_nothing)
    return (started, ended) | beam.Flatten() | "Look" >> beam.ParDo(_WatchFn(job, folder))


def _to_one_key(_: object) -> tuple[int, int]:
    return 0, 0


def _nothing(_: object) -> list[tuple[int, int]]:
    return []


class _WatchFn(beam.DoFn):
    WATCH = userstate.ReadModifyWriteStateSpec("watch", beam.coders.StrUtf8Coder())
    LOOK = userstate.TimerSpec("look", TimeDomain.REAL_TIME)
    DRAINED = userstate.TimerSpec("drained", TimeDomain.WATERMARK)

    def __init__(self, job: MonitorJob, folder: OutputFolder) -> None:
        self._job = job
        self._folder = folder

    def process(
        self,
        _: tuple[int, int],
        look: Any = beam.DoFn.TimerParam(LOOK),
        drained: Any = beam.DoFn.TimerParam(DRAINED),
    ) -> None:
        drained.set(GlobalWindow().max_timestamp())
        look.set(Timestamp.now())

    @userstate.on_timer(LOOK)
    def on_look(self, stored: Any = beam.DoFn.StateParam(WATCH), look: Any = beam.DoFn.TimerParam(LOOK)) -> None:
        watch = Watch(**versions.loads(stored.read() or "{}", "The job's saved watch", _WATCH_VERSION))
        watch.has_read = None
        watch.look(self._job, self._folder, time.time())
        stored.write(versions.dumps(dataclasses.asdict(watch), _WATCH_VERSION))
        look.set(Timestamp.now() + _WATCH_SECONDS)

    @userstate.on_timer(DRAINED)
    def on_drained(self, look: Any = beam.DoFn.TimerParam(LOOK)) -> None:
        look.clear()


class _BatchFn(beam.DoFn):
    def __init__(self, source: str) -> None:
        self._source = source

    def start_bundle(self) -> None:
        self._values: list[bytes] = []
        self._stamps: list[Timestamp] = []
        self._size = 0

    def process(self, value: bytes, stamp: Timestamp = beam.DoFn.TimestampParam) -> Iterator[Any]:
        self._values.append(value)
        self._stamps.append(stamp)
        self._size += len(value)
        if len(self._values) >= CHUNK_ROWS or self._size >= CHUNK_BYTES:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        values, stamps = self._values, self._stamps
        self.start_bundle()
        if values:
            times = [stamp.micros for stamp in stamps]
            chunk = messages_chunk(self._source, values, np.full(len(values), NO_POSITION), times)
            yield GlobalWindows.windowed_value(chunk, min(stamps))


class _FilingGateFn(GateFn):
    """The gate, which also gives each batch the name of its output file, and says when a file ends."""

    STAMPS_ARE_IN_ORDER = True

    def passed(self, batch: ScoredBatch, state: dict[str, Any], shard: int, stamp: Timestamp) -> Iterator[Any]:
        if "prefix" not in state:  # The time makes the names of a new job's files differ from those of a drained one.
            state.update(prefix=f"{stamp.micros // SECOND}-{shard:03d}", file=0, pieces=0, records=0)
        yield FilePiece(_file(state), [batch])
        state["since"] = state["since"] if state["pieces"] else self._policy.last_closed(stamp.micros)
        state["pieces"] += 1
        state["records"] += len(batch.rows)
        if is_full(records=state["records"]) or state.get("draining"):
            yield _end_file(state)

    def closed(self, state: dict[str, Any], *, is_last: bool) -> Iterator[Any]:
        if state.get("pieces"):
            age = (state["closed"] - state["since"]) * self._policy.windowing.size / SECOND
            if is_last or is_full(age=age, oldest=_FILE_SECONDS):
                yield _end_file(state)


def _file(state: dict[str, Any]) -> str:
    return f"{state['prefix']}-{state['file']:09d}"


def _end_file(state: dict[str, Any]) -> FileEnd:
    end = FileEnd(_file(state), state["pieces"])
    state.update(file=state["file"] + 1, pieces=0, records=0)
    return end
