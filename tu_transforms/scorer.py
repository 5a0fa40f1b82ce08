"""Scores for records, with or without Beam."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.errors import InputError
from tu_transforms.fitting.identity import model_for
from tu_transforms.model.model import Model
from tu_transforms.records.chunk import Chunk, Column, arrow_columns, distinct, row_columns
from tu_transforms.reference import Reference
from tu_transforms.scoring.chunk_scorer import ChunkScorer
from tu_transforms.settings import DetectorSettings, PathLike
from tu_transforms.storage import files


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
        loaded = model if isinstance(model, Model) else model_for(files.absolute(model), self.reference)
        self._scorer = ChunkScorer(loaded, self.reference, detector, quantile, preprocess)
        self.model = self._scorer.model

    def score(self, x: Any) -> pa.Table:
        """Return one row of scores per record, in order.

        `x` is an array with one record a row, a dict of such arrays by input or column name, a list of dicts, an
        Arrow table or a pandas frame. An invalid record raises a TuDriftError that names it.
        """
        return self._scorer.table(as_chunk(x, self.model.inputs[0].name))


def as_chunk(x: Any, name: str) -> Chunk:
    """Return what `Scorer.score` takes as a chunk. A bare array becomes the column `name`."""
    columns: Mapping[str, Column]
    if isinstance(x, pa.Table | pa.RecordBatch):
        columns = arrow_columns(x)
    elif hasattr(x, "iloc"):
        columns = _frame_columns(x.to_frame(name) if x.ndim == 1 else x)
    elif isinstance(x, list) and x and isinstance(x[0], Mapping):
        columns = row_columns(x)
    else:
        named = x if isinstance(x, Mapping) else {name: x}
        columns = {key: values if isinstance(values, list) else _array(values) for key, values in named.items()}
    lengths = {len(column) if getattr(column, "ndim", 1) else -1 for column in columns.values()}
    if len(lengths) != 1 or -1 in lengths:
        raise InputError("Give arrays of one length, with one record a row. A single record is x[None].")
    return Chunk("input", columns, np.arange(lengths.pop()), has_schema=True)


def _frame_columns(frame: Any) -> dict[str, Column]:
    """Convert each column by itself, so that one that Arrow cannot hold matters only if it is used."""
    named = [(level, frame.index.get_level_values(level)) for level in frame.index.names if level not in (None, *frame)]
    named += frame.items()
    names = distinct([str(name) for name, _ in named])
    return {name: _array(values) for name, (_, values) in zip(names, named, strict=True)}


def _array(values: Any) -> Column:
    if not hasattr(values, "isna"):
        return np.asarray(values)
    try:
        return arrow_columns(pa.table({"": pa.array(values)}))[""]
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return [None if is_missing else value for value, is_missing in zip(values, values.isna(), strict=True)]
