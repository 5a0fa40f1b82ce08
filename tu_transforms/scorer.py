"""From records to scores: the one step that runs the model, in every way of running."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tu_transforms.detectors.features import Arrays, concatenate, take
from tu_transforms.drift import examples, probabilities
from tu_transforms.errors import RecordError, SettingsError
from tu_transforms.fitting import grouping, identity, vectors
from tu_transforms.fitting.extraction import extract
from tu_transforms.fitting.watching import columns as watching
from tu_transforms.fitting.watching.measuring import ColumnMeasures
from tu_transforms.records.batch import Batch, decode, event_times
from tu_transforms.records.chunk import Chunk, Column, Fault, Faults
from tu_transforms.records.layout import Binding, Layout
from tu_transforms.records.memory import as_chunk
from tu_transforms.records.slices import bundles, slices
from tu_transforms.records.unpacking import Unpacker
from tu_transforms.reference import Reference
from tu_transforms.scoring import sampling, scores, served
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.settings import REGRESSION, DetectorSettings, PathLike, ScoreSettings, require_share
from tu_transforms.threads import cores, in_parallel
from tu_transforms.timestamps import NO_TIME


class Reading(NamedTuple):
    """How the records of a run are read."""

    layout: Layout
    reads_time: bool = True
    """Whether a time that cannot be read makes a record invalid."""
    needs_time: bool = False
    """Whether a time that is absent does."""
    keeps_outputs: bool = False
    """Whether the model's own outputs stay among the measures."""
    prediction_column: str | None = None
    sample: float = 1

    @classmethod
    def of(cls, settings: ScoreSettings, binding: Binding, **others: bool) -> Self:
        require_share("sample", settings.sample, 0.1)
        served = settings.prediction_column
        layout = Layout.of(settings, settings.segment_by, remembered=binding, ignored=(served,) if served else ())
        return cls(layout, prediction_column=served, sample=settings.sample, **others)

    def times(self, chunk: Chunk) -> np.ndarray:
        return event_times(self.layout.view(chunk), self.layout).times


class Scorer:
    """Scores records against a reference. Threads may share one, and it can be pickled. Only `score` is public.

    Args:
        model: a path, or a model in memory. One that the reference was not built from is refused. A
            reference of vectors takes None.
        reference: a `Reference`, or its path.
        detector: which detector gives `score`, `p_value` and `ood`.
        quantile: between 0 and 1. About `1 - quantile` of clean records are flagged.
        preprocess: the function that the reference was built with, if any.
    """

    def __init__(
        self,
        model: Any,
        reference: Reference | PathLike,
        *,
        detector: str = DetectorSettings.detector,
        quantile: float = DetectorSettings.quantile,
        preprocess: Any = None,
    ) -> None:
        self.reference = reference if isinstance(reference, Reference) else Reference.read(reference)
        self._settings = {"detector": detector, "quantile": quantile, "preprocess": preprocess}
        self._flagger = self.reference.flagger(detector, quantile)
        self._conversion = self.reference.conversion(preprocess)
        self.model = identity.bound(identity.model_for(model, self.reference), self.reference)
        if detector == "adversarial":
            self.model = identity.with_edges(self.model, self.reference)
        self.schema = scores.schema(self.reference)
        self._plain_layout = self.completed(Layout())
        self._measure_columns = ColumnMeasures(self.reference.columns)
        self._unpack = Unpacker(self.model.inputs, self._plain_layout)
        is_regression = self.reference.task == REGRESSION and "prediction" in self.reference.calibration
        spread = self.reference.calibration["prediction"].std(axis=0) if is_regression else 0.0
        self._compare = served.Comparison(self.model, spread)

    def __reduce__(self) -> Any:
        return functools.partial(Scorer, **self._settings), (
            None if self.model.is_stand_in else self.model,
            self.reference,
        )

    def score(self, x: Any) -> pa.Table:
        """Return one row of scores per record, in order.

        `x` is an array with one record a row, a dict of such arrays by input or column name, a list of dicts, an
        Arrow table or a pandas frame. An invalid record raises a TuDriftError that names it.
        """
        tables = []
        faults: list[tuple[int, Fault]] = []
        chunk = self._unpack(as_chunk(x, self.model.inputs[0].name))
        for table, found in in_parallel(self._table, self._slices([chunk])):
            tables.append(table)
            faults += found
        if faults:
            position, fault = min(faults)
            raise RecordError(f"Record {position} is invalid ({len(faults)} in all): {fault.reason}")
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables or [self.schema.empty_table()])

    def batches(self, chunks: Iterable[Chunk], reading: Reading) -> Iterator[ScoredBatch]:
        """Score chunks on all cores, in batches of bounded size and in order. Invalid records are rejected."""
        work = functools.partial(self._bundle, reading._replace(layout=self.completed(reading.layout)))
        return itertools.chain.from_iterable(in_parallel(work, bundles(self._slices(chunks), self.model.inputs)))

    def completed(self, layout: Layout) -> Layout:
        """Return a layout with the reference's conversion, and its columns unless others have been settled on."""
        columns = self.reference.manifest["columns"]
        names = [spec.name for spec in self.model.inputs] if len(columns) == 1 else columns
        return dataclasses.replace(
            layout,
            remembered=layout.remembered or dict(zip(names, map(tuple, columns.values()), strict=True)),
            conversion=self._conversion,
            is_text=watching.texts_among(self.reference.columns),
        )

    def unpacker(self, layout: Layout) -> Unpacker:
        """Return what takes logged requests apart into this model's records."""
        return Unpacker(self.model.inputs, self.completed(layout))

    def check_columns(self, reading: Reading) -> None:
        """Refuse a column that the model has no use for."""
        self.completed(reading.layout).check_names(self.model.inputs, {})
        if reading.prediction_column and self.model.is_stand_in:
            raise SettingsError("`prediction_column` needs a model to compare with, and vectors have none. Drop it.")

    def _slices(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        return (part for chunk in chunks if len(chunk) for part in slices(chunk, self.model.inputs, cores()))

    def _table(self, chunk: Chunk) -> tuple[pa.Table, list[tuple[int, Fault]]]:
        batch = decode(chunk, self.model.inputs, self._plain_layout, reads_time=False)
        measures, faults = self._measure(batch.inputs, batch.valid, None)
        table = scores.table(self.schema, self.reference.id, batch, measures)
        faults = vectors.reworded(batch.faults | faults, self.model)
        return table, [(chunk.positions[row], fault) for row, fault in faults.items()]

    def _bundle(self, reading: Reading, chunks: list[Chunk]) -> list[ScoredBatch]:
        decoded = functools.partial(
            decode,
            specs=self.model.inputs,
            layout=reading.layout,
            reads_time=reading.reads_time,
            needs_time=reading.needs_time,
            segments=self.reference.summariser.segments,
        )
        alike = itertools.groupby(map(decoded, chunks), _form)
        return [scored for _, batches in alike for scored in self._together(list(batches), reading)]

    def _together(self, batches: list[Batch], reading: Reading) -> Iterator[ScoredBatch]:
        """Measure batches of one form in one call of the model, and give each its own measures and faults."""
        borders = np.cumsum([0, *(len(batch.chunk) for batch in batches)]).tolist()
        chosen = [sampling.chosen(batch, reading.sample) for batch in batches]
        valid = np.concatenate([rows + start for rows, start in zip(chosen, borders, strict=False)])
        answers = [served.column_of(reading.layout.view(batch.chunk), reading.prediction_column) for batch in batches]
        compares = any(column is not None for column in answers) and not self.model.is_stand_in
        inputs = concatenate([dict(batch.inputs) for batch in batches])
        measures, faults = self._measure(inputs, valid, reading, compares=compares)
        parts = [slice(*ends) for ends in itertools.pairwise(np.searchsorted(measures["row"], borders))]
        rows = [measures["row"][part] - start for part, start in zip(parts, borders, strict=False)]
        scored = [(batch, own) for batch, own in zip(batches, rows, strict=True) if len(own)]
        if scored:
            measures = self._for_windows(measures, scored, reading.layout)
        for number, batch in enumerate(batches):
            start, stop = borders[number : number + 2]
            failed = {row - start: fault for row, fault in faults.items() if start <= row < stop}
            own_measures = take(measures, parts[number]) | {"row": rows[number]}
            own_measures = self._with_skew(own_measures, answers[number], reading)
            own_measures = self._with_unscored(own_measures, batch, chosen[number], reading.layout)
            table = scores.table(self.schema, self.reference.id, batch, own_measures)
            yield ScoredBatch.of(batch, table, own_measures, vectors.reworded(batch.faults | failed, self.model))

    def _with_unscored(self, measures: Arrays, batch: Batch, chosen: np.ndarray, layout: Layout) -> Arrays:
        """Add the valid rows that were not `chosen`, with what windows need of them."""
        if len(chosen) == len(batch.valid):
            return measures
        others = np.setdiff1d(batch.valid, chosen)
        return sampling.with_unscored(measures, self._for_windows({"row": others}, [(batch, others)], layout))

    def _with_skew(self, measures: Arrays, answers: Column | None, reading: Reading) -> Arrays:
        """Replace any measures that served answers are compared with by the outcome."""
        if "decision" not in measures:
            return measures
        if answers is not None and len(measures["row"]):
            measures |= self._compare(answers, measures, is_named=bool(reading.prediction_column))
        used_up = ["decision"] if reading.keeps_outputs else ["decision", "outputs"]
        return {name: values for name, values in measures.items() if name not in used_up}

    def _for_windows(self, measures: Arrays, scored: list[tuple[Batch, np.ndarray]], layout: Layout) -> Arrays:
        """Add what the columns, the groups, the season and the estimate need to the measures of some batches' rows."""
        columns = self.reference.columns
        times = np.concatenate([batch.times[rows] for batch, rows in scored])
        seen = [(vectors.watched_batch(batch, self.model), rows) for batch, rows in scored]
        values = [watching.read(columns, *part, vectors.watched_inputs(self.model), layout) for part in seen]
        watched = self._measure_columns(concatenate(values))
        if "direction" in measures:
            watched |= concatenate([grouping.measure(*part, self.model, columns, layout) for part in scored])
        fingerprints = watched.pop("fingerprint", np.zeros(len(times), np.uint64))
        if "logits" in measures or "direction" in measures:
            positions = np.concatenate([batch.chunk.positions[rows] for batch, rows in scored])
            watched["draw"] = examples.draws(fingerprints, np.where(times == NO_TIME, positions, times))
        return self.reference.for_windows(measures | watched | {"time": times})

    def _measure(
        self, inputs: Mapping[str, np.ndarray], valid: np.ndarray, reading: Reading | None, *, compares: bool = False
    ) -> tuple[Arrays, Faults]:
        """Return the measures of the valid records, each with its `row`, and the faults of those that fail.

        Without a `reading` they are for no window, and have only what the scores need.
        """
        estimates = reading is not None and self.reference.probabilities is not None
        detectors = [self._flagger.detector, "confidence"] if estimates else [self._flagger.detector]
        faults = Faults()
        runs = []
        for rows, features in extract(self.model, inputs, valid, faults):
            measures = self.reference.fitted.measure(features, detectors, windows=reading is not None) | {"row": rows}
            if estimates:
                measures |= probabilities.centred(features.logits)
            if self.model.classes > 1:
                measures["confidence"] = features.confidence
            if features.prediction is not None:
                measures["prediction"] = features.prediction
            if reading and (reading.keeps_outputs or compares) and features.outputs is not None:
                measures["outputs"] = features.outputs
            if compares:
                measures["decision"] = features.logits
            runs.append(measures)
        if not runs:
            return {"row": np.empty(0, int)}, faults
        measures = concatenate(runs)
        if len(runs) > 1:
            measures = take(measures, np.argsort(measures["row"]))
        return self._flagger(measures), faults


def _form(batch: Batch) -> object:
    """Return what is equal for batches whose inputs can be joined. One whose records differ in shape stays alone."""
    for array in batch.inputs.values():
        if array.dtype == object and len(array) and isinstance(array.flat[0], np.ndarray):
            return id(batch)
    return [(name, array.dtype, array.shape[1:]) for name, array in batch.inputs.items()]
