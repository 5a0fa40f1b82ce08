"""The reference: what a model's training data looks like from the inside."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from tu_transforms.detectors.features import Arrays, take
from tu_transforms.detectors.fit import Fit
from tu_transforms.detectors.flagger import Flagger
from tu_transforms.detectors.frechet import FrechetMeans
from tu_transforms.detectors.measures import embeddings
from tu_transforms.detectors.whitening import BINS
from tu_transforms.drift import absolute_error, cells, history, shapes
from tu_transforms.drift.absolute_error import ErrorModel
from tu_transforms.drift.cells import Column
from tu_transforms.drift.groups.search import Search
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.probabilities import Probabilities
from tu_transforms.drift.quantile_sketch import LEVELS
from tu_transforms.drift.seasons import Season
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.tester import Calibration, WindowTester
from tu_transforms.fitting import reference_file
from tu_transforms.fitting.reference_file import Row
from tu_transforms.model.runtime import as_text
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import listing
from tu_transforms.records.preprocess import Preprocess
from tu_transforms.settings import PathLike

_MEAN = "frechet_mean"
_STEADY_CALIBRATION = 20_000


@dataclass(frozen=True, repr=False, eq=False)
class Reference:
    """A reference, from `Reference.fit`, `tu reference` or `BuildReference`. It can be pickled.

    `fit`, `read`, `write`, `id`, `layers`, `tu_quantiles`, `fit_counts` and `calibration_counts` are public. The rest
    may change.
    """

    manifest: dict[str, Any]
    fitted: Fit
    calibration: Arrays
    history: Arrays
    """The `time`, `cells` and `levels` of some training records, if they have times."""
    probes: Arrays
    """Made-up inputs (`input/NAME`) with the model's `logits`, and the trials of `preprocess`."""
    impact: Arrays
    """The watched `columns` and their `changes`, and the fields of the `Probabilities` or the `ErrorModel`."""

    @classmethod
    def fit(cls, model: Any, train: Any, *, calibration: Any = None, **settings: Any) -> "Reference":
        """Build a reference in this process, as `tu reference` does.

        Args:
            model: a path, a `Model`, a Keras model, a PyTorch module, or scikit-learn's MLP, alone or in a pipeline.
                With the setting `vector_column`, it is None.
            train: records as `Scorer.score` takes them, or a path, a glob or a list of paths.
            calibration: clean records that the model never saw, in any of those forms. Without them, a fifth of
                `train` is held out.
            settings: the flags of `tu reference`, with underscores. With `output`, the reference is also written.
        """
        from tu_transforms.fitting.in_process import build  # Reading a reference needs none of what this imports.

        built = cls.built(build(model, train, calibration, settings))
        if settings.get("output"):
            built.write(settings["output"])
        return _from_bytes(built._to_bytes())  # Its arrays then have the very types of one that is read.

    @classmethod
    def built(cls, contents: dict[str, Any]) -> "Reference":
        """Return the reference that a build has made, with the season that its records show unless one was named."""
        found = cls(**contents)
        if found.season:
            return found
        tests = ["mean_diagram", "tu", "class_mix", *["columns"] * bool(found.columns)]
        records = found.calibration | {"ood": np.zeros(len(found.calibration["predicted_class"]))}
        season = history.season_of(records, found.summariser, tests, found.manifest["timezone"])
        if season:
            return dataclasses.replace(found, manifest=found.manifest | {"season": season.length})
        return dataclasses.replace(found, calibration=take(found.calibration, slice(_STEADY_CALIBRATION)))

    @classmethod
    def read(cls, path: PathLike) -> "Reference":
        """Open a reference. A missing, damaged or newer one raises a TuDriftError."""
        return cls._of_rows(*reference_file.read(path))

    def write(self, path: PathLike) -> None:
        """Save the reference in a folder, or in a file whose name ends in .parquet."""
        reference_file.write(path, self.manifest, self._rows())

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._to_bytes(),)

    def _to_bytes(self) -> bytes:
        return reference_file.to_bytes(self.manifest, self._rows())

    @classmethod
    def _of_rows(cls, manifest: dict[str, Any], rows: list[Row]) -> "Reference":
        means: dict[str, list[Row]] = {}
        sections: dict[str, Arrays] = {name: {} for name in ("fit", "calibration", "history", "probes", "impact")}
        for row in rows:
            section, _, name = row.name.partition("/")
            if section in sections:
                sections[section][name] = row.array
            elif row.name == _MEAN:
                means.setdefault(row.layer or "", []).append(row)
        counts = np.array([row.count for row in next(iter(means.values()), [])] or [manifest["fit_records"]["used"]])
        diagrams = {layer: np.stack([row.array for row in found]) for layer, found in means.items()}
        calibration = sections["calibration"]
        if "segment" in calibration:
            calibration["segment"] = np.array([name.decode() for name in calibration["segment"]], object)
        return cls(manifest, Fit(FrechetMeans(counts, diagrams), sections.pop("fit")), **sections)

    def _rows(self) -> list[Row]:
        rows = [
            Row(_MEAN, mean, layer, label, int(self.fit_counts[label]))
            for layer, means in self.fitted.means.diagrams.items()
            for label, mean in enumerate(means)
        ]
        rows.append(Row("tu_quantile_levels", np.array(LEVELS)))
        rows.append(Row("tu_quantiles", np.array(list(self.tu_quantiles.values()))))
        sections = {"fit": self.fitted.arrays, "calibration": self.calibration, "history": self.history}
        for section, arrays in (sections | {"probes": self.probes, "impact": self.impact}).items():
            rows += [Row(f"{section}/{name}", array) for name, array in arrays.items()]
        return rows

    def __repr__(self) -> str:
        left_out = f", without the columns {listing(names)}" if (names := self.manifest.get("unwatched")) else ""
        what = f"layers {', '.join(self.layers)}" if self.layers else "vectors"
        return f"<Reference {self.id} of {what}{left_out}>"

    @property
    def id(self) -> str:
        """A hash of the model, the policy and the records that the reference was built from."""
        return str(self.manifest["id"])

    @property
    def layers(self) -> tuple[str, ...]:
        """The names of the monitored layers."""
        return tuple(self.fitted.means.diagrams)

    @property
    def fit_counts(self) -> np.ndarray:
        """How many records each class's Fréchet means come from."""
        return self.fitted.means.counts

    @property
    def calibration_counts(self) -> np.ndarray:
        """How many calibration records were predicted as each class."""
        return np.bincount(self.calibration["predicted_class"], minlength=len(self.fit_counts))

    @property
    def tu_quantiles(self) -> dict[str, float]:
        """The quantiles of the calibration records' TU, by level. Without layers there are none."""
        if not self.layers:
            return {}
        return dict(zip(map(str, LEVELS), np.quantile(self.calibration["tu"], LEVELS).tolist(), strict=True))

    @cached_property
    def summariser(self) -> Summariser:
        """Summarises windows in the terms of this reference."""
        noise = embeddings.NOISE if self.fitted.is_encoded else self.fitted.means.noise
        return Summariser(self.id, self.calibration, len(self.fit_counts), noise, self.columns)

    @property
    def task(self) -> str:
        return str(self.manifest["model"]["task"])

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return cells.restored(self.impact["columns"]) if "columns" in self.impact else ()

    @cached_property
    def probabilities(self) -> Probabilities | None:
        stored = {name: self.impact.get(name) for name in ("knots", "levels", "scaling")}
        return Probabilities(**cast(Arrays, stored)) if "knots" in self.impact else None

    @cached_property
    def error_model(self) -> ErrorModel | None:
        return ErrorModel.restored(self.impact)

    @cached_property
    def season(self) -> Season | None:
        length = self.manifest["season"]
        return Season(length, self.manifest["timezone"]) if length else None

    @cached_property
    def _search(self) -> Search | None:
        points = self.fitted.sketches()
        return None if points is None else Search(points, list(map(as_text, self.fitted.arrays["sketch_places"])))

    def conversion(self, preprocess: Preprocess | None) -> Conversion:
        """Return what is done to records outside the model, or refuse another function than the reference's."""
        return Conversion.stored(self.manifest["conversion"], preprocess, self.probes.get("preprocess"))

    def for_windows(self, measures: Arrays) -> Arrays:
        """Return flagged measures, with those added that the season and the estimate need."""
        added = {"slot": self.season.slots(measures["time"])} if self.season else {}
        if self.columns and "levels" not in self.calibration:
            added["levels"] = shapes.typical_levels(self.columns, measures["cells"])
        if "predicted_class" not in measures:  # The records are outside a sample.
            return measures | added
        if self.probabilities:
            added |= {"right": self.probabilities.right(measures), "familiar": measures["p_value"] > 0.5}
        if self.error_model and "error" not in measures:  # Calibration records have theirs, from other folds.
            added["error"] = self.error_model.expected(measures)
        return measures | added

    def flagger(self, detector: str, quantile: float) -> Flagger:
        """Return a calibrated detector."""
        return Flagger(self.fitted, self.calibration, self.manifest["detectors"], detector, quantile)

    def tester(self, policy: AlarmPolicy, detector: str, quantile: float) -> WindowTester:
        """Return the tester of windows whose records that detector flagged."""
        flag, passes = self.flagger(detector, quantile), [self.manifest[f"{p}_records"] for p in ("fit", "calibration")]
        records = self.for_windows(flag(self.calibration))
        records |= self.probabilities.of_calibration(records) if self.probabilities else {}
        records |= absolute_error.of_calibration(records) if self.error_model else {}
        counted = passes if self.manifest["held_out"] else passes[1:]
        invalid = sum(sum(records["rejected"].values()) for records in counted)
        # Every invalid training record was counted, but only a sample of the valid ones.
        fitted = passes[0]["used"] / self.manifest.get("sample", 1) if self.manifest["held_out"] else 0
        calibration = Calibration(
            reference_id=self.id,
            layers={layer: min(BINS, means.shape[1]) for layer, means in self.fitted.means.diagrams.items()},
            records=records,
            history=self.history,
            invalid_share=invalid / (invalid + fitted + passes[1]["used"]),
            summariser=self.summariser,
            columns=self.columns,
            changes=self.impact.get("changes"),
            swaps=self.impact.get("swaps"),
            probabilities=self.probabilities,
            season=self.season,
            class_names=tuple(self.manifest["model"]["class_names"]),
            search=self._search,
        )
        return WindowTester(calibration, policy)


def _from_bytes(content: bytes) -> Reference:
    return Reference._of_rows(*reference_file.from_bytes(content))
