"""What to score with, as plain values that can be sent to a worker."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tu_transforms.detect.handover import Start
from tu_transforms.detect.judge import Judge
from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.summarise import Summariser
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import Layout
from tu_transforms.scoring.chunk_scorer import ChunkScorer
from tu_transforms.scoring.loading import model_for, shared_reference
from tu_transforms.scoring.scored import ScoredBatch


@dataclass(frozen=True, kw_only=True)
class ScoringJob:
    """The paths of a model and its reference, the detector, and how to read the records."""

    model: str
    reference: str
    detector: str
    quantile: float
    preprocess: str | None = None
    layout: Layout = field(default_factory=Layout)
    reads_time: bool = True
    """Whether a time that cannot be read makes a record invalid. `needs_time` is the same for one that is absent."""
    needs_time: bool = False

    def scorer(self) -> ChunkScorer:
        """Return this process's scorer."""
        reference = shared_reference(self.reference)
        return _scorer(model_for(self.model, reference), reference, self.detector, self.quantile, self.preprocess)

    def score(self, scorer: ChunkScorer, chunks: Iterable[Chunk]) -> Iterator[ScoredBatch]:
        """Score chunks in this job's layout."""
        return scorer.score(chunks, self.layout, reads_time=self.reads_time, needs_time=self.needs_time)

    def check_columns(self) -> None:
        """Load the model, and refuse a column's alias that it has no use for."""
        scorer = self.scorer()
        scorer.completed(self.layout).check_names(scorer.model.inputs, {})

    def check(self) -> None:
        """Refuse settings that do not suit the reference, without loading the model."""
        reference = shared_reference(self.reference)
        reference.flagger(self.detector, self.quantile)
        Conversion.stored(reference.manifest["conversion"], self.preprocess)


_scorer = functools.lru_cache(maxsize=2)(ChunkScorer)


@dataclass(frozen=True)
class JudgingJob:
    """How to judge the windows of a scoring job, and the state that an earlier run left."""

    scoring: ScoringJob
    settings: AlarmSettings
    start: Start = field(default_factory=Start)

    def summariser(self) -> Summariser:
        """Return the reference's summariser."""
        return shared_reference(self.scoring.reference).summariser

    def judge(self) -> Judge:
        """Return a judge, or raise if the settings do not suit the reference."""
        reference = shared_reference(self.scoring.reference)
        return reference.judge(self.settings, self.scoring.detector, self.scoring.quantile)
