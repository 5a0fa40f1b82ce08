"""The two passes that build a reference: the fit, then the calibration."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays, concatenate
from tu_transforms.detectors.fit import Fit
from tu_transforms.detectors.sample import Sample
from tu_transforms.drift import cells, history, probabilities
from tu_transforms.drift.cells import Column
from tu_transforms.drift.seasons import Season
from tu_transforms.drift.summary import MIN_RECORDS
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import InputError, SettingsError
from tu_transforms.fitting import identity, labelled
from tu_transforms.fitting.edge_choice import EdgeChoice
from tu_transforms.fitting.extraction import extract, select
from tu_transforms.fitting.passes import Pass, PassPart, Tally
from tu_transforms.fitting.watching import columns as watching
from tu_transforms.fitting.watching import influence
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch, content_hashes, decode
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import Layout
from tu_transforms.reference import Reference
from tu_transforms.timestamps import NO_TIME

HELD_OUT_ONE_IN = 5
MAX_CALIBRATION = 20_000
MAX_SEASONAL_CALIBRATION = 100_000
_SHUFFLE = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Fitted:
    """The result of the first pass."""

    fit: Fit
    tally: Tally
    probe_inputs: Arrays
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Builder:
    """The steps of a build. With `hold_out`, both passes read the same records and each takes its share."""

    hold_out: bool
    detectors: tuple[str, ...]
    windowing: Windowing | None = None
    edges: EdgeChoice | None = None
    sample: float = 1.0
    """The share of the training records to fit on."""
    season: Season | None = None

    def __post_init__(self) -> None:
        if not 0 < self.sample <= 1:
            raise SettingsError(f"`sample` is {self.sample}. Give a share above 0 and up to 1, such as 0.1.")
        if self.windowing and (self.hold_out or self.windowing.by_count):
            raise SettingsError(
                "Learning normal variation takes whole windows of time. "
                "Give `window` a duration, and `calibration` a stretch of clean records with their times."
            )

    def fit_part(self, model: Model, layout: Layout, chunk: Chunk) -> PassPart:
        """Observe a chunk of training records."""
        batch, rows, keys = self._share(model, layout, chunk, calibrating=False)
        if self.sample < 1:  # Shuffled, so that it is independent of the samples that take the lowest hashes.
            rows = rows[keys[rows] * _SHUFFLE < self.sample * 2.0**64]
        faults = dict(batch.faults)
        runs = list(extract(model, batch.inputs, rows, faults))
        samples = {}
        if runs:
            used = np.concatenate([run for run, _ in runs])
            lowest = used[np.argsort(keys[used])]
            probes = _probes(model, batch, lowest[: identity.PROBES])
            samples["probes"] = Sample(identity.PROBES).add(probes | {"key": keys[lowest[: identity.PROBES]]})
            values = watching.sample(batch, used, model.inputs, layout)
            samples["columns"] = Sample(watching.SAMPLE).add(values | {"key": keys[used]})
        tally = Tally.of(batch, [run for run, _ in runs], keys, faults)
        return PassPart(tally, samples, [(extracted, keys[run]) for run, extracted in runs])

    def calibration_part(self, model: Model, layout: Layout, chunk: Chunk, fitted: Fitted) -> PassPart:
        """Measure a chunk of calibration records."""
        batch, rows, keys = self._share(model, layout, chunk, calibrating=True)
        faults = {} if self.hold_out else dict(batch.faults)  # The first pass has counted those.
        runs = [
            fitted.fit.measure(extracted, self.detectors) | probabilities.centred(extracted.logits) | {"row": run}
            for run, extracted in extract(model, batch.inputs, rows, faults)
        ]
        tally = Tally.of(batch, [run["row"] for run in runs], keys, faults)
        if not runs:
            return PassPart(tally, {}, [])
        measures = concatenate(runs)
        used = measures.pop("row")
        measures |= {"key": keys[used], "time": batch.times[used], "label": labelled.read(batch, layout, model)[used]}
        if fitted.columns:
            values = watching.read(fitted.columns, batch, used, model.inputs, layout)
            measures["cells"] = watching.measure(fitted.columns, values)["cells"]
        if layout.segment_column:
            measures["segment"] = batch.segments.to_numpy(zero_copy_only=False)[used]
        samples = {"calibration": Sample(MAX_SEASONAL_CALIBRATION if self.season else MAX_CALIBRATION).add(measures)}
        if self.windowing:  # An odd multiplier shuffles the windows, so that a sample of them spans the seasons.
            windows = (measures["time"] // self.windowing.size).astype(np.uint64) * _SHUFFLE
            past = Sample(history.RECORDS_PER_WINDOW, windows=history.MAX_WINDOWS)
            samples["past"] = past.add(measures | {"window": windows})
        if pooled := influence.pool(fitted.columns, batch, used, model, layout):
            pooled |= {name: measures[name] for name in ("key", "predicted_class", "doubt")}
            samples["pool"] = Sample(influence.pool_size(model), per_class=True).add(pooled)
        return PassPart(tally, samples, [])

    def fitted(self, model: Model, layout: Layout, state: Pass) -> Fitted:
        """End the first pass."""
        advice = "Check `inputs`, or raise `sample`." if self.sample < 1 else "Check `inputs`."
        state.tally.require_records("fit the reference on", advice)
        rows = state.rows("probes")
        inputs = rows["boxed"][0] if "boxed" in rows else {name[1:]: x for name, x in rows.items() if name != "key"}
        assert state.fitting is not None
        columns = watching.learn(state.rows("columns"), model.inputs, state.tally.binding, layout)
        return Fitted(state.fitting.finish(), state.tally, inputs, columns)

    def reference(
        self, model: Model, layout: Layout, fitted: Fitted, state: Pass, settings: dict[str, Any]
    ) -> Reference:
        """End the second pass. `settings` go into the manifest."""
        state.tally.require_records("calibrate on", "Give more distinct records, or others with `calibration`.")
        calibration, past = state.rows("calibration"), state.rows("past")
        distinct = len(np.unique(keys := calibration.pop("key")))
        past = {name: column for name, column in past.items() if name not in ("key", "label", "logits")}
        labels = labelled.described(calibration, layout, model)
        impact = self._impact(model, layout, fitted.columns, calibration, state.rows("pool"))
        known = [int((keys * calibration[name].astype(np.uint64)).sum()) for name in ("label", "time")]
        unused = ["label", "logits"] * ("knots" not in impact) + ["time"] * bool((calibration["time"] == NO_TIME).all())
        calibration = {name: column for name, column in calibration.items() if name not in unused}
        if self.windowing and (found := len(history.usable_windows(past))) < history.MIN_WINDOWS:
            raise InputError(
                f"The calibration records fill {found} windows of {self.windowing}, and normal variation takes "
                f"{history.MIN_WINDOWS} with {MIN_RECORDS} records or more. Give a longer stretch or another `window`."
            )
        window = str(self.windowing) if self.windowing else None
        described = identity.describe(model)
        made_from: list[object] = [model.fingerprint, [layer["index"] for layer in described["layers"]]]
        made_from += [fitted.tally.content, state.tally.content, self.detectors, window, model.decision_threshold]
        made_from += sorted(set(calibration.get("segment", ())))
        made_from += [[column.key for column in fitted.columns], known[: 1 + bool(self.season)], repr(self.season)]
        made_from += [model.task, described["inner"]]
        kept = identity.kept_entries(model)
        made_from += [hashlib.sha256(entries.astype("<i8").tobytes()).hexdigest() for entries in kept.values()]
        manifest = {
            "id": hashlib.sha256(json.dumps(made_from).encode()).hexdigest()[:16],
            "model": described,
            **settings,
            "columns": {name: list(columns) for name, columns in fitted.tally.binding.items()},
            "detectors": [name for name in self.detectors if name != "confidence" or model.classes > 1],
            "window": window,
            "season": self.season and self.season.length,
            "timezone": layout.clock.zone,
            "watched": [column.name for column in fitted.columns],
            "labels": labels,
            "held_out": self.hold_out,
            "fit_records": fitted.tally.to_json(),
            "calibration_records": state.tally.to_json() | {"distinct_kept": distinct},
        }
        if self.sample < 1:
            manifest["sample"] = self.sample
        if self.edges:
            manifest["edges"] = self.edges.to_json() | {"shapes": [list(x.shape) for x in model.available_layers]}
        fit = Fit(fitted.fit.means, fitted.fit.arrays | kept)
        return Reference(manifest, fit, calibration, past, identity.probes(model, fitted.probe_inputs), impact)

    def _impact(
        self, model: Model, layout: Layout, columns: tuple[Column, ...], calibration: Arrays, pooled: Arrays
    ) -> Arrays:
        shares = np.bincount(calibration["predicted_class"], minlength=model.classes) / len(calibration["tu"])
        impact = {
            "columns": cells.stored(columns),
            "changes": influence.changes(columns, pooled, shares, model, layout),
        }
        fitted = probabilities.Probabilities.fit(calibration, model.classes)
        return impact | (vars(fitted) if fitted else {})

    def _share(
        self, model: Model, layout: Layout, chunk: Chunk, *, calibrating: bool
    ) -> tuple[Batch, np.ndarray, np.ndarray]:
        """Return the decoded chunk, this pass's rows of it, and every row's content hash."""
        timed = calibrating and bool(self.windowing or self.season)
        if not calibrating and not self.hold_out:  # Only calibration records need a segment.
            layout = layout.without_segments()
        batch = decode(chunk, model.inputs, layout, reads_time=timed, needs_time=timed)
        rows, keys = batch.valid, np.zeros(len(chunk), np.uint64)
        keys[rows] = content_hashes(batch.inputs, rows)
        return batch, rows[(keys[rows] % HELD_OUT_ONE_IN == 0) == calibrating] if self.hold_out else rows, keys


def _probes(model: Model, batch: Batch, rows: np.ndarray) -> Arrays:
    """Records of different shapes cannot share an array, so there each is boxed."""
    if all(None not in spec.shape for spec in model.inputs):
        return {f"/{name}": array for name, array in select(batch.inputs, rows).items()}
    return {"boxed": np.array([select(batch.inputs, rows[k : k + 1]) for k in range(len(rows))], object)}
