"""From whatever a PCollection holds to chunks, and from those to scores."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from tu_transforms.beam.job import JobTransform, ScoringJob
from tu_transforms.records.chunk import NO_POSITION, Chunk, arrow_columns
from tu_transforms.records.limits import CHUNK_ROWS, rows_per_chunk
from tu_transforms.records.memory import of_rows
from tu_transforms.records.parts import Part
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.settings import ScoreSettings
from tu_transforms.timestamps import NO_TIME

_SOURCE = "pcollection"


@dataclasses.dataclass(frozen=True)
class Parts:
    """Parts that one worker reads in a row, so that its cores do not run dry between them."""

    parts: Sequence[Part]


@beam.ptransform_fn
def Gather(records: beam.PCollection) -> beam.PCollection:
    """Batch single records, wrap Arrow batches, and let parts of files and ready chunks through.

    An element's timestamp goes into its chunk first, since the chunk can have only one.
    """
    return records | "Unwindow" >> beam.WindowInto(GlobalWindows()) | "Batch" >> beam.ParDo(_GatherFn())


def chunks(element: Parts | Part | Chunk) -> Iterator[Chunk]:
    """Read an element of Gather. Files are read in the step that uses them, so no runner stores their records."""
    if isinstance(element, Parts):
        return (chunk for part in element.parts for chunk in part.chunks())
    return element.chunks() if isinstance(element, Part) else iter([element])


class _GatherFn(beam.DoFn):
    def start_bundle(self) -> None:
        self._rows: list[Any] = []
        self._stamps: list[Timestamp] = []
        self._limit = CHUNK_ROWS

    def process(self, element: Any, stamp: Timestamp = beam.DoFn.TimestampParam) -> Iterator[Any]:
        if isinstance(element, Parts | Part | Chunk):
            yield element
        elif isinstance(element, pa.Table | pa.RecordBatch):
            step = rows_per_chunk(element.nbytes / max(len(element), 1))
            for start in range(0, len(element), step):
                piece = element.slice(start, step)
                yield _chunk(arrow_columns(piece), [stamp] * len(piece))
        else:
            row = element._asdict() if hasattr(element, "_asdict") else element
            if not self._rows and isinstance(row, Mapping):
                self._limit = rows_per_chunk(sum(getattr(value, "nbytes", 8) for value in row.values()))
            self._rows.append(row)
            self._stamps.append(stamp)
            if len(self._rows) >= self._limit:
                yield self._flush()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if self._rows:
            yield self._flush()

    def _flush(self) -> WindowedValue:
        rows, stamps = of_rows(self._rows), self._stamps
        self.start_bundle()
        chunk = dataclasses.replace(_chunk(rows.columns, stamps), faults=rows.faults)
        return GlobalWindows.windowed_value(chunk, min(stamps))


def _chunk(columns: Mapping[str, Any], stamps: list[Timestamp]) -> Chunk:
    times = np.array([stamp.micros for stamp in stamps], np.int64)
    times[np.abs(times) > -MIN_TIMESTAMP.micros // 100] = NO_TIME  # The two ends of Beam's time mean "no time".
    return Chunk(_SOURCE, columns, np.full(len(stamps), NO_POSITION), message_times=times)


class Scored(dict[str, beam.PCollection]):
    """The result of `Score`, which `DetectShift` takes. Every record is in `scores` or in `rejected`.

    Those two are public. Its keys, and what it gives any other transform, may change.
    """

    @property
    def scores(self) -> beam.PCollection:
        """Arrow tables, with one row per valid record."""
        return self["scores"]

    @property
    def rejected(self) -> beam.PCollection:
        """One dict per invalid record."""
        return self["rejected"]

    def __or__(self, transform: Any) -> Any:
        return self["batches"] | transform


@beam.ptransform_fn
def ScoreBatches(records: beam.PCollection, *, job: ScoringJob) -> beam.PCollection:
    """From records to a PCollection of ScoredBatch."""
    return records | Gather() | "Score" >> beam.ParDo(_ScoreChunksFn(job))


class Score(JobTransform, ScoreSettings):
    """Score a PCollection of records, as dicts or Arrow batches, against a reference.

    A record's time is its `time_column`, or else its element's timestamp. A model that the reference was not built
    from is refused before any record is scored.
    """

    def __post_init__(self) -> None:
        self._take(ScoringJob.of(self).checked())

    def expand(self, records: beam.PCollection) -> Any:
        batches = records | ScoreBatches(job=self.job)
        batches.scoring_job = self.job  # DetectShift has to know how the records were flagged.
        rejected = batches | "Rejected" >> beam.FlatMap(lambda batch: batch.rejected)
        return Scored(batches=batches, scores=batches | "Scores" >> beam.FlatMap(score_tables), rejected=rejected)


def score_tables(element: Any) -> list[Any]:
    """Return the table of a scored batch, unless it is empty."""
    return [element.scores] if isinstance(element, ScoredBatch) and len(element.scores) else []


class _ScoreChunksFn(beam.DoFn):
    def __init__(self, job: ScoringJob) -> None:
        self._job = job

    def setup(self) -> None:
        self._loaded = self._job.loaded()
        self._loaded.scorer()

    def process(self, element: Any) -> Iterator[ScoredBatch]:
        return self._job.score(chunks(element))
