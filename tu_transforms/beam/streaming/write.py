"""The outputs of a streaming job. A step that is retried writes the same file again, or sends the same events."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.transforms import userstate

from tu_transforms.beam.alarms import Judged
from tu_transforms.beam.streaming.elements import FileEnd, Piece
from tu_transforms.detect.events import Event
from tu_transforms.io import files, scores
from tu_transforms.io.addresses import Address
from tu_transforms.io.flagged import flag_events
from tu_transforms.io.outputs import OutputFolder, json_lines
from tu_transforms.io.sinks.base import SinkError
from tu_transforms.io.sinks.open import open_sink
from tu_transforms.scoring.job import JudgingJob
from tu_transforms.scoring.loading import shared_reference

_PAUSES = (0.5, 1, 2, 4, 8, 15, 30)


class WriteRecords(beam.PTransform):
    """Gathers each file's pieces under its name, and writes `scores` and `rejected` once all have come."""

    def __init__(self, folder: OutputFolder, job: JudgingJob) -> None:
        super().__init__()
        self._folder, self._reference = folder, job.scoring.reference

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return (
            elements
            | "Encode" >> beam.FlatMap(_encode).with_output_types(tuple[str, tuple[int, bytes, bytes]])
            | "Gather" >> beam.ParDo(_GatherFn(self._folder, self._reference))
        )


def _encode(element: Any) -> Iterator[Any]:
    """Give each element a number, such that those of a file add up to zero once all have come, and not before."""
    if isinstance(element, FileEnd):
        yield element.file, (-element.pieces, b"", b"")
    elif isinstance(element, Piece):
        tables = [batch.scores for batch in element.batches]
        rejected = json_lines(row for batch in element.batches for row in batch.rejected)
        yield element.file, (1, scores.to_parquet(pa.concat_tables(tables)) if tables else b"", rejected)


class _GatherFn(beam.DoFn):
    # Numbers and bytes have no room for a version, so the names carry it.
    BALANCE = userstate.ReadModifyWriteStateSpec("balance_v1", beam.coders.VarIntCoder())
    SCORES = userstate.BagStateSpec("scores_v1", beam.coders.BytesCoder())
    REJECTED = userstate.BagStateSpec("rejected_v1", beam.coders.BytesCoder())

    def __init__(self, folder: OutputFolder, reference: str) -> None:
        self._folder, self._reference = folder, reference

    def setup(self) -> None:
        self._empty = scores.schema(shared_reference(self._reference).layers).empty_table()

    def process(
        self,
        keyed: tuple[str, tuple[int, bytes, bytes]],
        balance: Any = beam.DoFn.StateParam(BALANCE),
        tables: Any = beam.DoFn.StateParam(SCORES),
        rejected: Any = beam.DoFn.StateParam(REJECTED),
    ) -> None:
        name, (number, table, lines) = keyed
        tables.add(table)
        rejected.add(lines)
        if total := (balance.read() or 0) + number:
            balance.write(total)
            return
        if content := b"".join(rejected.read()):
            files.write(self._folder.named("rejected", name), content)
        read = (pq.ParquetFile(pa.BufferReader(piece)).read() for piece in tables.read() if piece)
        files.write(self._folder.named("scores", name), scores.to_parquet(pa.concat_tables([self._empty, *read])))
        for state in (balance, tables, rejected):
            state.clear()


def write_window(judged: Judged, folder: OutputFolder) -> Iterator[list[Event]]:
    """Write a window's rows and alerts, and pass the alerts on."""
    for stream, rows in (("windows", judged.rows), ("alerts", judged.alerts)):
        if rows:
            files.write(folder.named(stream, judged.name), json_lines(rows))
    if judged.alerts:
        yield judged.alerts


def flags(element: Any, name: str | None) -> Iterator[list[Event]]:
    """Yield the events of a piece's flagged records, under a monitor's name; none without one."""
    for batch in element.batches if isinstance(element, Piece) else ():
        if name and (events := flag_events(batch.scores, name)):
            yield events


class SendFn(beam.DoFn):
    """Sends lists of events. After a minute without an answer it fails, and the runner's retry loses nothing."""

    def __init__(self, sinks: Sequence[Address]) -> None:
        self._addresses = sinks

    def setup(self) -> None:
        self._sinks = [open_sink(address) for address in self._addresses]

    def process(self, events: list[Event]) -> None:
        for address, sink in zip(self._addresses, self._sinks, strict=True):
            for pause in (*_PAUSES, None):
                try:
                    sink.send(events)
                    break
                except SinkError as error:
                    if pause is None:
                        raise SinkError(f"Cannot deliver to {address}: {error}") from None
                    time.sleep(pause)

    def teardown(self) -> None:
        for sink in self._sinks:
            sink.close()
