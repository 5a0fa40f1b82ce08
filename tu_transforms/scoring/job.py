"""What to score with, as plain values that can be sent to a worker."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tu_transforms.detect.handover import Start
from tu_transforms.detect.judge import Judge
from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.summarise import Summariser
from tu_transforms.io.reference import Reference
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import Layout
from tu_transforms.records.slices import slices
from tu_transforms.scoring.loading import model_for, shared_reference
from tu_transforms.scoring.scored import ScoredBatch

if TYPE_CHECKING:
    from tu_transforms.model.model import Model
    from tu_transforms.scoring.scorer import Scorer


@dataclass(frozen=True, kw_only=True)
class ScoringJob:
    """The paths of a model and its reference, the detector, and how to read the records."""

    model: str
    reference: str
    detector: str
    quantile: float
    preprocess: str | None = None
    layout: Layout = field(default_factory=Layout)
    needs_time: bool = False

    def scorer(self) -> "Scorer":
        """Return this process's scorer."""
        reference = shared_reference(self.reference)
        return _scorer(model_for(self.model, reference), reference, self.detector, self.quantile, self.preprocess)

    def layout_for(self, scorer: "Scorer") -> Layout:
        """Return the layout, with the reference's columns unless others have been settled on."""
        return scorer._layout(self.layout)

    def score(self, scorer: "Scorer", chunk: Chunk) -> Iterator[ScoredBatch]:
        """Score a chunk, rejecting its invalid records."""
        for part in slices(chunk, scorer.model.inputs):
            yield scorer._score_chunk(part, self.layout, needs_time=self.needs_time)

    def check(self) -> None:
        """Refuse settings that do not suit the reference, without loading the model."""
        reference = shared_reference(self.reference)
        reference.flagger(self.detector, self.quantile)
        Conversion.stored(reference.manifest["conversion"], self.preprocess)


@functools.lru_cache(maxsize=2)
def _scorer(model: "Model", reference: Reference, detector: str, quantile: float, preprocess: str | None) -> "Scorer":
    from tu_transforms.scoring.scorer import Scorer  # Describing a job does not take TensorFlow.

    return Scorer(model, reference, detector=detector, quantile=quantile, preprocess=preprocess)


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
