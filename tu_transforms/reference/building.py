"""The two passes that build a reference: the fit, then the calibration. Both tallies merge in any order."""

import collections
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tu_transforms.detectors.features import Arrays, Features
from tu_transforms.detectors.fit import Fit, Fitting
from tu_transforms.detectors.sample import Sample
from tu_transforms.drift import history
from tu_transforms.drift.summary import MIN_RECORDS
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import InputError, SettingsError
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch, content_hashes, decode
from tu_transforms.records.chunk import Chunk, Faults
from tu_transforms.records.layout import Binding, Layout
from tu_transforms.reference import identity
from tu_transforms.reference.edge_choice import EdgeChoice
from tu_transforms.reference.extraction import extract, select
from tu_transforms.reference.reference import Reference

HELD_OUT_ONE_IN = 5
MAX_CALIBRATION = 20_000
_EXAMPLES = 3
_SHUFFLE = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Tally:
    """What became of the records of one pass."""

    used: int = 0
    rejected: collections.Counter[str] = field(default_factory=collections.Counter)
    examples: list[str] = field(default_factory=list)
    content: int = 0
    """The sum of the used records' hashes, which names the set whatever its order."""
    binding: Binding = field(default_factory=dict)

    def merge(self, other: "Tally") -> None:
        if self.binding and other.binding and self.binding != other.binding:
            raise InputError("The records do not agree on their columns or their order. Name them with `features`.")
        self.binding = self.binding or other.binding
        self.used += other.used
        self.rejected += other.rejected
        self.examples = sorted(self.examples + other.examples)[:_EXAMPLES]
        self.content = (self.content + other.content) % 2**64

    def to_json(self) -> dict[str, Any]:
        """Return the counts for the manifest."""
        return {"used": self.used, "rejected": dict(sorted(self.rejected.items())), "examples": self.examples}

    def require_records(self, purpose: str, advice: str) -> None:
        if not self.used:
            why = f" {self.rejected.total()} were invalid, such as {self.examples[0]}." if self.examples else ""
            raise InputError(f"There is no valid record to {purpose}.{why} {advice}")


@dataclass
class Pass:
    """A pass in the making: its tally, its sample of records, and in the first pass the fit."""

    sample: Sample
    tally: Tally = field(default_factory=Tally)
    fitting: Fitting | None = None
    past: Sample = field(default_factory=lambda: Sample(history.RECORDS_PER_WINDOW, windows=history.MAX_WINDOWS))

    def add(self, part: "PassPart", detectors: tuple[str, ...]) -> Self:
        self.tally.merge(part.tally)
        for rows in part.samples:
            self.sample.add(rows)
            if "window" in rows:
                self.past.add(rows)
        for extracted, keys in part.extracted:
            self.fitting = self.fitting or Fitting(extracted, detectors)
            self.fitting.add(extracted, keys)
        return self

    def merge(self, other: "Pass") -> Self:
        self.sample.merge(other.sample)
        self.past.merge(other.past)
        self.tally.merge(other.tally)
        if self.fitting and other.fitting:
            self.fitting.merge(other.fitting)
        self.fitting = self.fitting or other.fitting
        return self


@dataclass(frozen=True)
class PassPart:
    """What one chunk adds to a pass."""

    tally: Tally
    samples: list[Arrays]
    extracted: list[tuple[Features, np.ndarray]]


@dataclass(frozen=True)
class Fitted:
    """The result of the first pass."""

    fit: Fit
    tally: Tally
    probe_inputs: Arrays


@dataclass(frozen=True)
class Builder:
    """The steps of a build. With `hold_out`, both passes read the same records and each takes its share."""

    hold_out: bool
    detectors: tuple[str, ...]
    windowing: Windowing | None = None
    edges: EdgeChoice | None = None
    sample: float = 1.0
    """The share of the training records to fit on."""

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
        samples = []
        for run, _ in runs if all(None not in spec.shape for spec in model.inputs) else ():
            lowest = run[np.argsort(keys[run])[: identity.PROBES]]
            samples.append({"key": keys[lowest]} | {f"/{n}": x for n, x in select(batch.inputs, lowest).items()})
        if runs and not samples:  # Records of different shapes cannot share an array, so each is boxed.
            used = np.concatenate([run for run, _ in runs])
            lowest = used[np.argsort(keys[used])[:1]]
            samples.append({"key": keys[lowest], "boxed": np.array([select(batch.inputs, lowest)], object)})
        tally = _tally(batch, [run for run, _ in runs], keys, faults)
        return PassPart(tally, samples, [(extracted, keys[run]) for run, extracted in runs])

    def calibration_part(self, model: Model, layout: Layout, chunk: Chunk, fit: Fit) -> PassPart:
        """Measure a chunk of calibration records."""
        batch, rows, keys = self._share(model, layout, chunk, calibrating=True)
        faults = {} if self.hold_out else dict(batch.faults)  # The first pass has counted those.
        used, samples = [], []
        for run, extracted in extract(model, batch.inputs, rows, faults):
            used.append(run)
            measures = fit.measure(extracted, self.detectors) | {"key": keys[run]}
            if layout.segment_column:
                measures["segment"] = batch.segments.to_numpy(zero_copy_only=False)[run]
            if self.windowing:  # An odd multiplier shuffles the windows, so that a sample of them spans the seasons.
                measures["window"] = (batch.times[run] // self.windowing.size).astype(np.uint64) * _SHUFFLE
            samples.append(measures)
        return PassPart(_tally(batch, used, keys, faults), samples, [])

    def fitted(self, state: Pass) -> Fitted:
        """End the first pass."""
        advice = "Check `inputs`, or raise `sample`." if self.sample < 1 else "Check `inputs`."
        state.tally.require_records("fit the reference on", advice)
        rows = state.sample.rows()
        inputs = rows["boxed"][0] if "boxed" in rows else {name[1:]: x for name, x in rows.items() if name != "key"}
        assert state.fitting is not None
        return Fitted(state.fitting.finish(), state.tally, inputs)

    def reference(self, model: Model, fitted: Fitted, state: Pass, settings: dict[str, Any]) -> Reference:
        """End the second pass. `settings` go into the manifest."""
        state.tally.require_records("calibrate on", "Give more distinct records, or others with `calibration`.")
        calibration = dict(state.sample.rows())
        distinct = len(np.unique(calibration.pop("key")))
        calibration.pop("window", None)
        past = {name: column for name, column in state.past.rows().items() if name != "key"}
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
        kept = identity.kept_entries(model)
        made_from += [hashlib.sha256(entries.astype("<i8").tobytes()).hexdigest() for entries in kept.values()]
        manifest = {
            "id": hashlib.sha256(json.dumps(made_from).encode()).hexdigest()[:16],
            "model": described,
            **settings,
            "columns": {name: list(columns) for name, columns in fitted.tally.binding.items()},
            "detectors": list(self.detectors),
            "window": window,
            "held_out": self.hold_out,
            "fit_records": fitted.tally.to_json(),
            "calibration_records": state.tally.to_json() | {"distinct_kept": distinct},
        }
        if self.sample < 1:
            manifest["sample"] = self.sample
        if self.edges:
            manifest["edges"] = self.edges.to_json() | {"shapes": [list(x.shape) for x in model.available_layers]}
        fit = Fit(fitted.fit.means, fitted.fit.arrays | kept)
        return Reference(manifest, fit, calibration, past, identity.probes(model, fitted.probe_inputs))

    def _share(
        self, model: Model, layout: Layout, chunk: Chunk, *, calibrating: bool
    ) -> tuple[Batch, np.ndarray, np.ndarray]:
        """Return the decoded chunk, this pass's rows of it, and every row's content hash."""
        timed = calibrating and self.windowing is not None
        if not calibrating and not self.hold_out:  # Only calibration records need a segment.
            layout = layout.without_segments()
        batch = decode(chunk, model.inputs, layout, reads_time=timed, needs_time=timed)
        rows, keys = batch.valid, np.zeros(len(chunk), np.uint64)
        keys[rows] = content_hashes(batch.inputs, rows)
        return batch, rows[(keys[rows] % HELD_OUT_ONE_IN == 0) == calibrating] if self.hold_out else rows, keys


def _tally(batch: Batch, runs: list[np.ndarray], keys: np.ndarray, faults: Faults) -> Tally:
    chunk = batch.chunk
    examples = [f"{chunk.source}#{chunk.positions[row]}: {faults[row].reason}" for row in sorted(faults)[:_EXAMPLES]]
    return Tally(
        used=sum(map(len, runs)),
        rejected=collections.Counter(fault.cause for fault in faults.values()),
        examples=examples,
        content=sum(int(keys[run].sum()) for run in runs) % 2**64,
        binding=batch.binding if runs else {},
    )
