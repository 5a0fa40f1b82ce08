"""What to score with, as plain values that can be sent to a worker."""

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tu_transforms.detect.handover import Start
from tu_transforms.detect.judge import Judge
from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.summarise import Summariser
from tu_transforms.io.reference import Reference
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import Layout
from tu_transforms.scoring.loading import shared_model, shared_reference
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
    layout: Layout = field(default_factory=Layout)
    needs_time: bool = False

    def scorer(self) -> "Scorer":
        """Return this process's scorer."""
        reference = shared_reference(self.reference)
        return _scorer(shared_model(self.model), reference, self.detector, self.quantile)

    def layout_for(self, scorer: "Scorer") -> Layout:
        """Return the layout, with the reference's columns unless others have been settled on."""
        return scorer._layout(self.layout)

    def score(self, scorer: "Scorer", chunk: Chunk) -> ScoredBatch:
        """Score a chunk, rejecting its invalid records."""
        return scorer._score_chunk(chunk, self.layout, needs_time=self.needs_time)


@functools.lru_cache(maxsize=2)
def _scorer(model: "Model", reference: Reference, detector: str, quantile: float) -> "Scorer":
    from tu_transforms.scoring.scorer import Scorer  # Describing a job does not take TensorFlow.

    return Scorer(model, reference, detector=detector, quantile=quantile)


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
