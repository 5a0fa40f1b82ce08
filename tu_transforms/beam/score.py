"""The transform that scores records."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam

from tu_transforms.beam.chunking import Gather, chunks
from tu_transforms.detect import detectors
from tu_transforms.errors import SettingsError
from tu_transforms.io import files
from tu_transforms.records.layout import Layout
from tu_transforms.records.times import Clock
from tu_transforms.scoring.job import ScoringJob
from tu_transforms.scoring.scored import ScoredBatch


def names(given: Sequence[str]) -> tuple[str, ...]:
    """Return an argument that lists names. A bare string is one name, and not its letters."""
    return (given,) if isinstance(given, str) else tuple(given)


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


class ScoreBatches(beam.PTransform):
    """From records to a PCollection of ScoredBatch."""

    def __init__(self, job: ScoringJob) -> None:
        super().__init__()
        self._job = job

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        return records | Gather() | "Score" >> beam.ParDo(_ScoreFn(self._job))


class Score(beam.PTransform):
    """Score a PCollection of records, as dicts or Arrow batches, against a reference.

    A record's time is its `time_column`, or else its element's timestamp.

    Args:
        model, reference: paths. A model that the reference was not built from is refused before any record is scored.
        detector, quantile, preprocess: as for `Scorer`.
        segment_by: the column whose values `DetectShift` also judges one by one.
        features: the scalar columns that make up the model's one input, if not those of the reference.
        columns: by input or feature, the dotted path where it is found if not under its own name.
        id_column, time_column: where a record has its id and its time.
        timezone, time_format: the zone of times without one, and the `strptime` format of times that are text.
    """

    def __init__(
        self,
        *,
        model: files.PathLike,
        reference: files.PathLike,
        detector: str = detectors.DEFAULT,
        quantile: float = 0.99,
        segment_by: str | None = None,
        features: Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        id_column: str = "id",
        time_column: str = "timestamp",
        timezone: str = "UTC",
        time_format: str | None = None,
        preprocess: str | None = None,
    ) -> None:
        super().__init__()
        self._job = ScoringJob(
            model=files.absolute(model),
            reference=files.absolute(reference),
            detector=detector,
            quantile=quantile,
            preprocess=preprocess,
            layout=Layout(
                id_column=id_column,
                time_column=time_column,
                segment_column=segment_by,
                features=names(features),
                aliases=dict(columns or {}),
                clock=Clock(timezone, time_format),
            ),
        )
        self._job.check()

    def expand(self, records: beam.PCollection) -> Any:
        batches = records | ScoreBatches(self._job)
        batches.scoring_job = self._job  # DetectShift has to know what the flags mean.
        return split(batches)


def split(batches: beam.PCollection) -> Scored:
    """Take scored batches apart into scores and rejected records."""
    scores = batches | "Scores" >> beam.FlatMap(lambda batch: [batch.scores] if len(batch.scores) else [])
    rejected = batches | "Rejected" >> beam.FlatMap(lambda batch: batch.rejected)
    return Scored(batches=batches, scores=scores, rejected=rejected)


def job_of(batches: object) -> ScoringJob:
    """Return the settings of the `Score` that made a PCollection."""
    job = getattr(batches, "scoring_job", None)
    if not isinstance(job, ScoringJob):
        raise SettingsError("DetectShift takes the whole result of Score: `records | Score(...) | DetectShift(...)`.")
    return job


class _ScoreFn(beam.DoFn):
    def __init__(self, job: ScoringJob) -> None:
        self._job = job

    def setup(self) -> None:
        self._scorer = self._job.scorer()

    def process(self, element: Any) -> Iterator[ScoredBatch]:
        return self._job.score(self._scorer, chunks(element))
