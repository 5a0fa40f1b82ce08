"""The scorer for Beam's RunInference."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from apache_beam.ml.inference.base import ModelHandler, PredictionResult

from tu_transforms.beam.job import ScoringJob
from tu_transforms.records.chunk import NO_POSITION, Chunk, row_columns
from tu_transforms.scorer import Scorer
from tu_transforms.settings import DetectorSettings


class TUModelHandler(DetectorSettings, ModelHandler):
    """Gives `RunInference` the prediction and its TU from one forward pass.

    An example is one record: an array, or a dict. Its `inference` is a dict with the fields of a row of scores, or
    for an invalid record those of a row of `rejected`, which has a `reason`. The loaded model is opaque.
    The arguments are those of `Scorer`, with `model` and `reference` as paths.
    """

    def __post_init__(self) -> None:
        ModelHandler.__init__(self)
        self._job = ScoringJob.of(self, reads_time=False).checked()

    def load_model(self) -> Scorer:
        return self._job.loaded().scorer()

    def run_inference(
        self, batch: Sequence[Any], model: Scorer, inference_args: dict[str, Any] | None = None
    ) -> Iterable[PredictionResult]:
        name = model.model.inputs[0].name
        records = [example if isinstance(example, Mapping) else {name: example} for example in batch]
        chunk = Chunk("pcollection", row_columns(records), np.full(len(batch), NO_POSITION))
        rows = [row for scored in model.batches([chunk], self._job.reading) for row in scored.to_rows()]
        return [PredictionResult(example, row, model.reference.id) for example, row in zip(batch, rows, strict=True)]
