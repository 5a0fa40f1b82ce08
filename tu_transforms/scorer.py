"""Scores for records, with or without Beam."""

from typing import Any

import pyarrow as pa

from tu_transforms.fitting.identity import model_for
from tu_transforms.model.model import Model
from tu_transforms.records.memory import as_chunk
from tu_transforms.reference import Reference
from tu_transforms.scoring.chunk_scorer import ChunkScorer
from tu_transforms.settings import DetectorSettings, PathLike


class Scorer:
    """Scores records against a reference. Threads may share one. Only `score` is public.

    Args:
        model, reference: loaded, or their paths. A model that the reference was not built from is refused.
        detector: which detector gives `score`, `p_value` and `ood`.
        quantile: between 0 and 1. About `1 - quantile` of clean records are flagged.
        preprocess: `MODULE:FUNCTION`, if the reference was built with one.
    """

    def __init__(
        self,
        model: Model | PathLike,
        reference: Reference | PathLike,
        *,
        detector: str = DetectorSettings.detector,
        quantile: float = DetectorSettings.quantile,
        preprocess: str | None = None,
    ) -> None:
        self.reference = reference if isinstance(reference, Reference) else Reference.read(reference)
        loaded = model_for(model, self.reference)
        self._scorer = ChunkScorer(loaded, self.reference, detector, quantile, preprocess)
        self.model = self._scorer.model

    def score(self, x: Any) -> pa.Table:
        """Return one row of scores per record, in order.

        `x` is an array with one record a row, a dict of such arrays by input or column name, a list of dicts, an
        Arrow table or a pandas frame. An invalid record raises a TuDriftError that names it.
        """
        return self._scorer.table(as_chunk(x, self.model.inputs[0].name))
