"""From chunks of records to scored batches: the work behind `Scorer`, the transforms and the commands."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tu_transforms.detectors.features import Arrays, concatenate, take
from tu_transforms.drift import logit_sample, probabilities
from tu_transforms.errors import RecordError
from tu_transforms.fitting import identity
from tu_transforms.fitting.extraction import extract
from tu_transforms.fitting.watching import columns as watching
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch, decode
from tu_transforms.records.chunk import Chunk, Fault, Faults
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import Layout
from tu_transforms.records.slices import bundles, slices
from tu_transforms.reference import Reference
from tu_transforms.scoring import scores
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.threads import cores, in_parallel
from tu_transforms.timestamps import NO_TIME


class ChunkScorer:
    """A model bound to its reference, with a calibrated detector. Threads may share one."""

    owner: object = None
    """What shares this scorer. It stays alive for as long as a step holds the scorer."""

    def __init__(
        self, model: Model, reference: Reference, detector: str, quantile: float, preprocess: str | None
    ) -> None:
        self.reference = reference
        self._flagger = reference.flagger(detector, quantile)
        self._conversion = Conversion.stored(reference.manifest["conversion"], preprocess)
        self.model = identity.bound(model, reference)
        if detector == "adversarial":
            self.model = identity.with_edges(self.model, reference)
        self._schema = scores.schema(reference)
        columns = reference.manifest["columns"]
        names = [spec.name for spec in self.model.inputs] if len(columns) == 1 else columns
        self._remembered = dict(zip(names, map(tuple, columns.values()), strict=True))
        self._is_text = watching.texts_among(reference.columns)
        self._plain_layout = self.completed(Layout())

    def completed(self, layout: Layout) -> Layout:
        """Return a layout with the reference's conversion, and its columns unless others have been settled on."""
        remembered = layout.remembered or self._remembered
        return dataclasses.replace(layout, remembered=remembered, conversion=self._conversion, is_text=self._is_text)

    def score(
        self, chunks: Iterable[Chunk], layout: Layout, *, reads_time: bool = True, needs_time: bool = False
    ) -> Iterator[ScoredBatch]:
        """Score chunks on all cores, in batches of bounded size and in order. Invalid records are rejected."""
        work = functools.partial(self._bundle, self.completed(layout), reads_time, needs_time)
        return itertools.chain.from_iterable(in_parallel(work, bundles(self._slices(chunks), self.model.inputs)))

    def table(self, chunk: Chunk) -> pa.Table:
        """Return the scores of a chunk and nothing else, or raise RecordError if a record is invalid."""
        tables, faults = [], []
        for table, found in in_parallel(self._table, self._slices([chunk])):
            tables.append(table)
            faults += found
        if faults:
            position, fault = min(faults)
            raise RecordError(f"Record {position} is invalid ({len(faults)} in all): {fault.reason}")
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables)

    def _slices(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        return (part for chunk in chunks for part in slices(chunk, self.model.inputs, cores()))

    def _table(self, chunk: Chunk) -> tuple[pa.Table, list[tuple[int, Fault]]]:
        batch = decode(chunk, self.model.inputs, self._plain_layout, reads_time=False)
        measures, faults = self._measure(batch.inputs, batch.valid, windows=False)
        faults = batch.faults | faults
        table = scores.table(self._schema, self.reference.id, batch, measures["row"], measures)
        return table, [(chunk.positions[row], fault) for row, fault in faults.items()]

    def _bundle(self, layout: Layout, reads_time: bool, needs_time: bool, chunks: list[Chunk]) -> list[ScoredBatch]:
        known, specs = self.reference.summariser.segments, self.model.inputs
        batches = [
            decode(chunk, specs, layout, reads_time=reads_time, needs_time=needs_time, segments=known)
            for chunk in chunks
        ]
        alike = (list(group) for _, group in itertools.groupby(batches, _form))
        return [self._scored(*found, layout) for group in alike for found in self._together(group, layout)]

    def _together(self, batches: list[Batch], layout: Layout) -> Iterator[tuple[Batch, Arrays, Faults]]:
        """Measure batches of one form at once, and yield each with its own measures and faults."""
        borders = np.cumsum([0, *(len(batch.chunk) for batch in batches)]).tolist()
        valid = np.concatenate([batch.valid + start for batch, start in zip(batches, borders, strict=False)])
        measures, faults = self._measure(concatenate([dict(batch.inputs) for batch in batches]), valid, windows=True)
        parts = [slice(*ends) for ends in itertools.pairwise(np.searchsorted(measures["row"], borders))]
        rows = [measures["row"][part] - start for part, start in zip(parts, borders, strict=False)]
        if scored := [(batch, own) for batch, own in zip(batches, rows, strict=True) if len(own)]:
            measures = self._for_windows(measures, scored, layout)
        for batch, part, own, (start, stop) in zip(batches, parts, rows, itertools.pairwise(borders), strict=True):
            failed = {row - start: fault for row, fault in faults.items() if start <= row < stop}
            yield batch, (take(measures, part) if len(own) else {}) | {"row": own}, batch.faults | failed

    def _scored(self, batch: Batch, measures: Arrays, faults: Faults, layout: Layout) -> ScoredBatch:
        chunk = batch.chunk
        measures["id"] = batch.ids.to_numpy(zero_copy_only=False)[measures["row"]]
        rows = np.full(len(chunk), -1)
        rows[measures["row"]] = np.arange(len(measures["row"]))
        return ScoredBatch(
            scores=scores.table(self._schema, self.reference.id, batch, measures["row"], measures),
            rejected=[batch.rejection(row, faults[row]) for row in sorted(faults)],
            measures=measures,
            rows=rows,
            times=batch.times,
            by_message_time=batch.times == chunk.message_times,
            ordinals=chunk.records_before + chunk.positions,
            segments=batch.segments.to_numpy(zero_copy_only=False) if layout.segment_column else None,
            late=np.zeros(len(chunk), bool),
        )

    def _for_windows(self, measures: Arrays, scored: list[tuple[Batch, np.ndarray]], layout: Layout) -> Arrays:
        """Add what the columns, the season and the estimate need to the measures of some batches' rows."""
        columns, times = self.reference.columns, np.concatenate([batch.times[rows] for batch, rows in scored])
        values = [watching.read(columns, batch, rows, self.model.inputs, layout) for batch, rows in scored]
        watched = watching.measure(columns, concatenate(values))
        fingerprints = watched.pop("fingerprint", np.zeros(len(times), np.uint64))
        if "logits" in measures:
            positions = np.concatenate([batch.chunk.positions[rows] for batch, rows in scored])
            watched["draw"] = logit_sample.draws(fingerprints, np.where(times == NO_TIME, positions, times))
        return self.reference.for_windows(measures | watched | ({"time": times} if self.reference.season else {}))

    def _measure(self, inputs: Mapping[str, np.ndarray], valid: np.ndarray, *, windows: bool) -> tuple[Arrays, Faults]:
        """Return the measures of the valid records, each with its `row`, and the faults of those that fail."""
        faults, estimates = Faults(), windows and self.reference.probabilities is not None
        runs = [
            self.reference.fit.measure(
                extracted, [self._flagger.detector, *["confidence"] * estimates], windows=windows
            )
            | (probabilities.centred(extracted.logits) if estimates else {})
            | ({"row": rows, "confidence": extracted.confidence} if self.model.classes > 1 else {"row": rows})
            | ({} if extracted.prediction is None else {"prediction": extracted.prediction})
            for rows, extracted in extract(self.model, inputs, valid, faults)
        ]
        if not runs:
            return {"row": np.empty(0, int)}, faults
        measures = concatenate(runs)
        return self._flagger(take(measures, np.argsort(measures["row"])) if len(runs) > 1 else measures), faults


def _form(batch: Batch) -> object:
    """Return what is equal for batches whose inputs can be joined. One whose records differ in shape stays alone."""
    if any(
        array.dtype == object and len(array) and isinstance(array.flat[0], np.ndarray)
        for array in batch.inputs.values()
    ):
        return id(batch)
    return [(name, array.dtype, array.shape[1:]) for name, array in batch.inputs.items()]
