"""The transform that scores records."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from tu_transforms.beam.chunking import Gather, chunks
from tu_transforms.beam.job import ScoringJob
from tu_transforms.beam.transform import JobTransform
from tu_transforms.errors import SettingsError
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.settings import ScoreSettings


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


def job_of(batches: object) -> ScoringJob:
    """Return the settings of the `Score` that made a PCollection."""
    job = getattr(batches, "scoring_job", None)
    if not isinstance(job, ScoringJob):
        raise SettingsError("DetectShift takes the whole result of Score: `records | Score(...) | DetectShift(...)`.")
    return job


class _ScoreChunksFn(beam.DoFn):
    def __init__(self, job: ScoringJob) -> None:
        self._job = job

    def setup(self) -> None:
        self._loaded = self._job.loaded()
        self._loaded.scorer()

    def process(self, element: Any) -> Iterator[ScoredBatch]:
        return self._job.score(chunks(element))
