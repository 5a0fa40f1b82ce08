"""From chunks of records to scored batches: the work behind `Scorer`, the transforms and the commands."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from tu_transforms.detect.observed import Arrays, concatenate, take
from tu_transforms.io import scores
from tu_transforms.io.reference import Reference
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import Layout
from tu_transforms.records.slices import slices
from tu_transforms.scoring import identity
from tu_transforms.scoring.observe import observe
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.scoring.threads import cores, in_parallel

if TYPE_CHECKING:
    from tu_transforms.model.model import Model


class ChunkScorer:
    """A model bound to its reference, with a calibrated detector. Threads may share one."""

    def __init__(
        self, model: "Model", reference: Reference, detector: str, quantile: float, preprocess: str | None
    ) -> None:
        self.reference = reference
        self._flagger = reference.flagger(detector, quantile)
        self._conversion = Conversion.stored(reference.manifest["conversion"], preprocess)
        self.model = identity.bound(model, reference)
        if detector == "adversarial":
            self.model = identity.with_edges(self.model, reference)
        self.schema = scores.schema(reference.layers)
        columns = reference.manifest["columns"]
        names = [spec.name for spec in self.model.inputs] if len(columns) == 1 else columns
        self._remembered = dict(zip(names, map(tuple, columns.values()), strict=True))

    def completed(self, layout: Layout) -> Layout:
        """Return a layout with the reference's conversion, and its columns unless others have been settled on."""
        remembered = layout.remembered or self._remembered
        return dataclasses.replace(layout, remembered=remembered, conversion=self._conversion)

    def score(self, chunks: Iterable[Chunk], layout: Layout, *, needs_time: bool = False) -> Iterator[ScoredBatch]:
        """Score chunks on all cores, in batches of bounded size and in order. Invalid records are rejected."""
        parts = (part for chunk in chunks for part in slices(chunk, self.model.inputs, cores()))
        return in_parallel(functools.partial(self._score, self.completed(layout), needs_time), parts)

    def _score(self, layout: Layout, needs_time: bool, chunk: Chunk) -> ScoredBatch:
        batch = decode(chunk, self.model.inputs, layout, needs_time=needs_time)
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
            scores=scores.table(self.schema, batch, measures["row"], measures),
            rejected=[batch.rejection(row, faults[row]) for row in sorted(faults)],
            measures=measures,
            rows=rows,
            times=batch.times,
            by_message_time=batch.times == chunk.message_times,
            ordinals=chunk.records_before + chunk.positions,
            segments=batch.segments.to_numpy(zero_copy_only=False) if layout.segment_column else None,
            late=np.zeros(len(chunk), bool),
        )
