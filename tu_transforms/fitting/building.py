"""The two passes that build a reference: the fit, then the calibration. Beam and `Reference.fit` run the same steps."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays, concatenate, take
from tu_transforms.detectors.fit import Fit
from tu_transforms.detectors.flagger import ALWAYS, served
from tu_transforms.detectors.sample import Sample
from tu_transforms.drift import cells, probabilities
from tu_transforms.drift.absolute_error import ErrorModel
from tu_transforms.drift.cells import Column
from tu_transforms.drift.seasons import Season
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import SettingsError
from tu_transforms.fitting import gaps, grouping, identity, labelled, manifest, reference_file, soundness, task, vectors
from tu_transforms.fitting.clues import Clues
from tu_transforms.fitting.edge_choice import EdgeChoice
from tu_transforms.fitting.extraction import extract
from tu_transforms.fitting.passes import FirstPass, Pass, PassPart, Tally, without_copies
from tu_transforms.fitting.watching import columns as watching
from tu_transforms.fitting.watching import fields, influence
from tu_transforms.fitting.watching.measuring import ColumnMeasures
from tu_transforms.model.formats import is_path
from tu_transforms.model.model import Model
from tu_transforms.model.vectors import Vectors
from tu_transforms.records import trials
from tu_transforms.records.batch import Batch, content_hashes, decode
from tu_transforms.records.chunk import Chunk, row_columns
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import Layout
from tu_transforms.records.settling import Readable, settle_layout
from tu_transforms.records.slices import slices
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.unpacking import Unpacker
from tu_transforms.settings import EMBEDDING, BuildSettings, FileSettings, require_share
from tu_transforms.storage import files
from tu_transforms.threads import cores, in_parallel
from tu_transforms.timestamps import NO_TIME

HELD_OUT_ONE_IN = 5
MAX_CALIBRATION = 100_000
"""A reference keeps fewer unless it has a season."""
_HISTORY_RECORDS = 60_000
_HISTORY_VALUES = 2_000_000
_SHUFFLE = np.uint64(0x9E3779B97F4A7C15)


@dataclasses.dataclass(frozen=True)
class _Loaded:
    model: Model
    imputed: gaps.Imputed


class Build(FileSettings, BuildSettings):
    """The settings of a build, checked, and its steps."""

    hold_out: bool
    """Whether both passes read the training records, and each takes its share."""
    shared: Any = None
    """In a pipeline, Beam's handle to the one copy of the model that a process has."""
    example: Any = None
    """A few records, for a model that does not declare its inputs."""
    shown_task: str | None = None
    """What the labels say that the model does."""
    width: int = 0
    """That of the vectors in `vector_column`, once records have shown it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("model", "initial_model", "output"):
            given = getattr(self, name)
            if is_path(given):
                setattr(self, name, files.absolute(given) if given else None)
        vectors.check(self)
        conversion = Conversion(
            allow_missing=tuple(self.allow_missing),
            resize=self.resize,
            image_scale=self.image_scale,
            preprocess=self.preprocess,
        )
        self.stated_layout = Layout.of(self, self.segment_by, conversion=conversion, label_column=self.label_column)
        if self.window:
            Windowing.parse(self.window)
        self.seasons = Season(self.season, self.timezone) if self.season else None
        self.edges = EdgeChoice.asked(self)
        self.served = served(self.detectors)
        require_share("sample", self.sample, 0.1)

    def loaded_model(self) -> Model:
        """Return this process's one copy of the model."""
        model = self._loaded.model
        return model.with_task(self.shown_task) if self.shown_task else model

    @property
    def _imputed(self) -> gaps.Imputed:
        return self._loaded.imputed

    @property
    def _loaded(self) -> _Loaded:
        return self.shared.acquire(self._load) if self.shared else self._own_copy

    @functools.cached_property
    def _own_copy(self) -> _Loaded:
        return self._load()

    def _load(self) -> _Loaded:
        load = functools.partial(
            Model.load, signature=self.signature, model_output=self.model_output, task=self.task, example=self.example
        )
        if self.vector_column:
            model = Model(Vectors(self.vector_column, self.width))
        else:
            model = load(self.model, self.layers or None, decision_threshold=self.decision_threshold)
        if (others := [name for name in self.served if name not in ALWAYS]) and not model.layers:
            raise SettingsError(f"`detectors={others[0]}` needs layers to monitor, and there are none. Leave it out.")
        return _Loaded(self.edges.cut(model, load) if self.edges else model, gaps.imputed(model))

    @functools.cached_property
    def layout(self) -> Layout:
        """What the user said about the columns, completed by what the model knows of them."""
        model = self.loaded_model()
        layout = self.stated_layout
        if not layout.features and model.inputs[0].name not in layout.aliases:
            layout = dataclasses.replace(layout, features=model.features)
        return gaps.allowing(layout, self._imputed, {model.inputs[0].name: layout.features})

    def settle(self, training: Sequence[Readable], calibration: Sequence[Readable]) -> None:
        """Check the output, the model and the first records, and keep to the columns that those have."""
        if self.output:
            reference_file.check_target(self.output)
        if self.vector_column:
            self.width = self.knowing(self.clues_in(chunk for part in training for chunk in part.chunks())).width
        specs = self.loaded_model().inputs
        found = settle_layout(training, specs, self.layout.without_segments(), needs_time=False)
        self.layout = dataclasses.replace(self.layout, remembered=found.remembered)
        settle_layout(calibration or training, specs, self.layout, needs_time=self._needs_time)

    def clues_in(self, chunks: Iterable[Chunk]) -> Clues:
        """Return what the task or the vectors' width depends on. If both are known, read nothing."""
        if self.vector_column and not self.width:
            records = Unpacker([InputSpec(self.vector_column, "float32", (None,))], self.stated_layout).all(chunks)
            return Clues(widths=vectors.widths_in(records, self.vector_column, self.stated_layout))
        records = Unpacker(self.loaded_model().inputs, self.stated_layout).all(chunks)
        return Clues(task.labels_in(records, self.stated_layout)) if task.is_open(self.loaded_model()) else Clues()

    def knowing(self, clues: Clues) -> "Build":
        """Return the build for the task and the width that those clues show."""
        job = copy.copy(self)
        if self.vector_column:
            job.width = self.width or vectors.commonest(clues.widths, self.vector_column)
        else:
            job.shown_task = task.shown_by(clues.labels, self.loaded_model())
        return job

    def fit_parts(self, chunks: Iterable[Chunk]) -> Iterator[PassPart]:
        """Observe training records."""
        # Only calibration records need a segment.
        layout = self.layout if self.hold_out else self.layout.without_segments()
        return self._parts(chunks, functools.partial(self._fit_part, layout))

    def first_pass(self, state: Pass) -> FirstPass:
        """End the first pass."""
        advice = "Check the training records, or raise `sample`." if self.sample < 1 else "Check the training records."
        state.tally.require_records("fit the reference on", advice)
        assert state.fitting is not None
        model, sampled, whole = self.loaded_model(), state.rows("columns"), state.rows("whole")
        inputs = {spec.name: whole[f"/{spec.name}"] for spec in model.inputs}
        seen, binding = vectors.watched_model(model, state.tally.binding)
        columns, unwatched = watching.learn(sampled, inputs, seen, binding, self.layout, self)
        probes = identity.probes(model, inputs, self._imputed)
        if function := self.layout.conversion.preprocess:
            records = sampled if watching.RECORD in sampled else whole
            distinct = records[watching.RECORD][np.unique(records["key"], return_index=True)[1]]
            if len(tried := trials.made(function, list(distinct), *watching.quotable(columns))):
                probes["preprocess"] = tried
        fit = grouping.completed(state.fitting.finish(), columns, state.rows("places"))
        return FirstPass(fit, state.tally, probes, columns, unwatched, self._history(columns, state))

    def calibration_parts(self, chunks: Iterable[Chunk], first: FirstPass) -> Iterator[PassPart]:
        """Measure calibration records."""
        layout = dataclasses.replace(self.layout, remembered=first.tally.binding)
        layout = gaps.allowing(layout, self._imputed, first.tally.binding)
        return self._parts(chunks, functools.partial(self._calibration_part, layout, first))

    def contents(self, state: Pass, first: FirstPass) -> dict[str, Any]:
        """End the second pass, and return the fields of the reference."""
        state.tally.require_records("calibrate on", "Give more distinct records, or others with `calibration`.")
        model = self.loaded_model()
        calibration = without_copies(state.rows("calibration"), state.tally, first.tally)
        labels = labelled.described(calibration, self.layout, model)
        task.require_rivals(calibration, model)
        soundness.require_working(calibration, model, first.tally.binding)
        impact = self._impact(model, first, calibration, state.rows("pool"))
        layout = gaps.allowing(self.layout, self._imputed, first.tally.binding)
        described = manifest.described(self, layout, model, first, state.tally, calibration) | {"labels": labels}
        unused = ["key", "target", *labelled.FOR_CHECKS]
        if "error" not in calibration:
            unused += ["prediction", "real_error"]
        if "knots" not in impact:
            unused += ["label", "logits"]
        if (calibration["time"] == NO_TIME).all():
            unused.append("time")
        return {
            "manifest": described,
            "fitted": Fit(first.fit.means, first.fit.arrays | identity.kept_entries(model)),
            "calibration": _without(calibration, unused),
            "history": first.history,
            "probes": first.probes,
            "impact": impact,
        }

    @property
    def _needs_time(self) -> bool:
        return bool(self.window or self.season)

    def _parts(self, chunks: Iterable[Chunk], work: Callable[[Model, Chunk], PassPart]) -> Iterator[PassPart]:
        model = self.loaded_model()
        records = Unpacker(model.inputs, self.layout).all(chunks)
        pieces = (piece for chunk in records for piece in slices(chunk, model.inputs, cores()))
        return in_parallel(functools.partial(work, model), pieces)

    def _fit_part(self, layout: Layout, model: Model, chunk: Chunk) -> PassPart:
        batch = decode(chunk, model.inputs, gaps.allowing(layout, self._imputed, layout.remembered), reads_time=False)
        if batch.faults and self._imputed and not layout.remembered:  # Only now are the columns' names known.
            batch = decode(chunk, model.inputs, gaps.allowing(layout, self._imputed, batch.binding), reads_time=False)
        rows, keys = self._share(batch, calibrating=False)
        if self.sample < 1:  # Shuffled, so that it is independent of the samples that take the lowest hashes.
            rows = rows[keys[rows] * _SHUFFLE < self.sample * 2.0**64]
        faults = dict(batch.faults)
        runs = list(extract(model, batch.inputs, rows, faults))
        samples = {}
        if runs:
            used = np.concatenate([run for run, _ in runs])
            needed = identity.records_needed(model)
            lowest = used[np.argsort(keys[used])][:needed]
            samples["whole"] = Sample(needed).add(_whole(batch, lowest, model, layout) | {"key": keys[lowest]})
            values = watching.sample(vectors.watched_batch(batch, model), used, vectors.watched_inputs(model), layout)
            samples["columns"] = Sample(watching.sample_size(values)).add(values | {"key": keys[used]})
            if runs[0][1].is_encoded or runs[0][1].seen is not None:
                samples["places"] = grouping.places(batch, used, keys[used])
            timed = batch.times[used] != NO_TIME
            if timed.any():
                size = watching.SAMPLE if watching.RECORD in values else _HISTORY_RECORDS
                past = values | {"key": keys[used], "time": batch.times[used]}
                samples["history"] = Sample(min(size, _HISTORY_VALUES // max(len(values), 1))).add(take(past, timed))
        tally = Tally.of(batch, [run for run, _ in runs], keys, faults)
        return PassPart(len(chunk), tally, samples, [(extracted, keys[run]) for run, extracted in runs])

    def _calibration_part(self, layout: Layout, first: FirstPass, model: Model, chunk: Chunk) -> PassPart:
        batch = decode(chunk, model.inputs, layout, reads_time=self._needs_time, needs_time=self._needs_time)
        rows, keys = self._share(batch, calibrating=True)
        faults = {} if self.hold_out else dict(batch.faults)  # The first pass has counted those.
        runs = [
            first.fit.measure(extracted, self.served)
            | probabilities.centred(extracted.logits)
            | {"row": run}
            | {"answers": extracted.logits if extracted.prediction is None else extracted.prediction}
            for run, extracted in extract(model, batch.inputs, rows, faults)
        ]
        tally = Tally.of(batch, [run["row"] for run in runs], keys, faults)
        if not runs:
            return PassPart(len(chunk), tally, {}, [])
        measures = concatenate(runs)
        used = measures.pop("row")
        measures.pop("direction", None)
        measures |= {"key": keys[used], "time": batch.times[used]}
        measures |= labelled.measure(batch, used, measures["answers"], layout, model)
        if first.columns:
            seen = vectors.watched_batch(batch, model)
            values = watching.read(first.columns, seen, used, vectors.watched_inputs(model), layout)
            measures |= _watched(first.columns, values)
        if layout.segment_column:
            measures["segment"] = batch.segments.to_numpy(zero_copy_only=False)[used]
        samples = {"calibration": Sample(MAX_CALIBRATION).add(measures)}
        # An embedding is no prediction, so no column has an influence on one.
        if model.task != EMBEDDING and (pooled := influence.pool(first.columns, batch, used, model, layout)):
            pooled |= {name: measures[name] for name in ("key", "predicted_class", "doubt", "cells")}
            samples["pool"] = Sample(influence.pool_size(model), per_class=True).add(pooled)
        return PassPart(len(chunk), tally, samples, [])

    def _share(self, batch: Batch, *, calibrating: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return a pass's rows of a batch, and every row's content hash."""
        rows = batch.valid
        keys = np.zeros(len(batch.chunk), np.uint64)
        keys[rows] = content_hashes(batch.inputs, rows)
        if self.hold_out:
            is_held_out = keys[rows] % HELD_OUT_ONE_IN == 0
            rows = rows[is_held_out == calibrating]
        return rows, keys

    def _history(self, columns: Sequence[Column], state: Pass) -> Arrays:
        """Return the times, cells and levels of some training records."""
        past = state.rows("history")
        if not past or not columns:
            return {}
        values = past
        if watching.are_own(columns):
            chunk = Chunk("", row_columns(list(past[watching.RECORD])), np.arange(len(past["time"])))
            values = fields.values(self.layout.view(chunk), columns, chunk.positions)
        return {"time": past["time"], **_watched(columns, values)}

    def _impact(self, model: Model, first: FirstPass, calibration: Arrays, pooled: Arrays) -> Arrays:
        shares = np.bincount(calibration["predicted_class"], minlength=model.classes) / len(calibration["key"])
        impact = {
            "columns": cells.stored(first.columns),
            **influence.changes(first.columns, pooled, shares, model, self.layout),
        }
        if fitted := ErrorModel.fit(calibration):
            errors, calibration["error"] = fitted
            return impact | errors.stored()
        chances = probabilities.Probabilities.fit(calibration, model.classes)
        return impact | (vars(chances) if chances else {})


def _watched(columns: Sequence[Column], values: Arrays) -> Arrays:
    measures = ColumnMeasures(columns)(values)
    return {name: measures[name] for name in ("cells", "levels")}


def _without(table: Arrays, names: Sequence[str]) -> Arrays:
    return {name: column for name, column in table.items() if name not in names}


def _whole(batch: Batch, rows: np.ndarray, model: Model, layout: Layout) -> Arrays:
    """Return the inputs of some rows, and the records that `preprocess` got. Those of open shape are each boxed."""
    found = {}
    for spec in model.inputs:
        array = batch.inputs[spec.name][rows]
        found[f"/{spec.name}"] = np.fromiter(array, object, len(rows)) if None in spec.shape else array
    if layout.conversion.preprocess:
        found[watching.RECORD] = np.fromiter(map(layout.records(batch.chunk), rows.tolist()), object, len(rows))
    return found
