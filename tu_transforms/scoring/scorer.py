"""Scores for records, with or without Beam."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.detect import detectors
from tu_transforms.detect.observed import Arrays, concatenate, take
from tu_transforms.errors import InputError, RecordError
from tu_transforms.io import files, scores
from tu_transforms.io.reference import Reference
from tu_transforms.model.model import Model
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk, Column, arrow_columns, row_columns
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import Layout
from tu_transforms.scoring import identity
from tu_transforms.scoring.loading import model_for
from tu_transforms.scoring.observe import observe
from tu_transforms.scoring.scored import ScoredBatch


class Scorer:
    """Scores records against a reference. Threads may share one.

    Args:
        model, reference: loaded, or their paths. A model that the reference was not built from is refused.
        detector: which detector gives `score`, `p_value` and `ood`.
        quantile: between 0 and 1. About `1 - quantile` of clean records are flagged.
        preprocess: `MODULE:FUNCTION`, if the reference was built with one.
    """

    def __init__(
        self,
        model: Model | files.PathLike,
        reference: Reference | files.PathLike,
        *,
        detector: str = detectors.DEFAULT,
        quantile: float = 0.99,
        preprocess: str | None = None,
    ) -> None:
        self.reference = reference if isinstance(reference, Reference) else Reference.read(reference)
        self._flagger = self.reference.flagger(detector, quantile)
        self._conversion = Conversion.stored(self.reference.manifest["conversion"], preprocess)
        loaded = model if isinstance(model, Model) else model_for(files.absolute(model), self.reference)
        self.model = identity.bound(loaded, self.reference)
        if detector == "adversarial":
            self.model = identity.with_edges(self.model, self.reference)
        self._schema = scores.schema(self.reference.layers)
        columns = self.reference.manifest["columns"]
        names = [spec.name for spec in self.model.inputs] if len(columns) == 1 else columns
        self._remembered = dict(zip(names, map(tuple, columns.values()), strict=True))

    def score(self, x: Any) -> pa.Table:
        """Return one row of scores per record, in order.

        `x` is an array with one record a row, a dict of such arrays by input or column name, a list of dicts, an
        Arrow table or a pandas frame. An invalid record raises a TuDriftError that names it.
        """
        scored = self._score_chunk(self._chunk(x), Layout())
        if scored.rejected:
            first, count = scored.rejected[0], len(scored.rejected)
            raise RecordError(f"Record {first['position']} is invalid ({count} in all): {first['reason']}")
        return scored.scores

    def _layout(self, layout: Layout) -> Layout:
        return dataclasses.replace(
            layout, remembered=layout.remembered or self._remembered, conversion=self._conversion
        )

    def _score_chunk(self, chunk: Chunk, layout: Layout, *, needs_time: bool = False) -> ScoredBatch:
        batch = decode(chunk, self.model.inputs, self._layout(layout), needs_time=needs_time)
        faults = dict(batch.faults)
        runs = [
            self.reference.fit.measure(observed, [self._flagger.detector])
            | {"row": rows, "confidence": observed.confidence}
            for rows, observed in observe(self.model, batch.inputs, batch.valid, faults)
        ]
        measures: Arrays = {"row": np.empty(0, int)}
        if runs:
            measures = concatenate(runs)
            measures = self._flagger(take(measures, np.argsort(measures["row"])) if len(runs) > 1 else measures)
            measures["id"] = batch.ids.to_numpy(zero_copy_only=False)[measures["row"]]
        rows = np.full(len(chunk), -1)
        rows[measures["row"]] = np.arange(len(measures["row"]))
        return ScoredBatch(
            scores=scores.table(self._schema, batch, measures["row"], measures),
            rejected=[batch.rejection(row, faults[row]) for row in sorted(faults)],
            measures=measures,
            rows=rows,
            times=batch.times,
            by_message_time=batch.times == chunk.message_times,
            ordinals=chunk.records_before + chunk.positions,
            segments=batch.segments.to_numpy(zero_copy_only=False) if layout.segment_column else None,
            late=np.zeros(len(chunk), bool),
        )

    def _chunk(self, x: Any) -> Chunk:
        columns: Mapping[str, Column]
        if isinstance(x, pa.Table | pa.RecordBatch) or hasattr(x, "iloc"):
            columns = arrow_columns(pa.table(x))
        elif isinstance(x, list) and x and isinstance(x[0], Mapping):
            columns = row_columns(x)
        else:
            named = x if isinstance(x, Mapping) else {self.model.inputs[0].name: x}
            columns = {
                name: values if isinstance(values, list) else np.asarray(values) for name, values in named.items()
            }
        lengths = {len(column) if getattr(column, "ndim", 1) else -1 for column in columns.values()}
        if len(lengths) != 1 or -1 in lengths:
            raise InputError("Give arrays of one length, with one record a row. A single record is x[None].")
        return Chunk("input", columns, np.arange(lengths.pop()), has_schema=True)
