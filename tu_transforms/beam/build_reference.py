"""The batch transform that builds a reference."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import apache_beam as beam
from apache_beam.utils.shared import Shared

from tu_transforms.beam import counting
from tu_transforms.beam.chunking import Gather, chunks
from tu_transforms.beam.transform import JobTransform, MergeFn
from tu_transforms.detectors.flagger import served
from tu_transforms.drift.seasons import Season
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import SettingsError
from tu_transforms.fitting import reference_file
from tu_transforms.fitting.building import Builder, Fitted
from tu_transforms.fitting.edge_choice import EdgeChoice
from tu_transforms.fitting.passes import Pass, PassPart
from tu_transforms.model.model import Model
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import Binding, Layout
from tu_transforms.records.slices import slices
from tu_transforms.settings import BuildSettings
from tu_transforms.storage import files
from tu_transforms.threads import cores, in_parallel


class BuildJob(BuildSettings):
    """The settings of a build, checked, and its steps as Beam calls them."""

    hold_out: bool
    """Whether a share of the training records stands in for calibration records."""
    binding: Binding = dataclasses.field(default_factory=dict)
    shared: Shared = dataclasses.field(default_factory=Shared)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model, self.output = files.absolute(self.model), files.absolute(self.output)
        conversion = Conversion(
            allow_missing=tuple(self.allow_missing),
            resize=self.resize,
            image_scale=self.image_scale,
            preprocess=self.preprocess,
        )
        self.layout = Layout.of(
            self, self.segment_by, conversion=conversion, remembered=self.binding, label_column=self.label_column
        )
        windowing = Windowing.parse(self.window) if self.window else None
        season, edges = Season(self.season, self.timezone) if self.season else None, EdgeChoice.asked(self)
        self.builder = Builder(self.hold_out, served(self.detectors), windowing, edges, self.sample, season)

    def loaded_model(self) -> Model:
        """Return this process's one copy of the model."""
        return cast(Model, self.shared.acquire(self._load))

    def fit_parts(self, element: Any) -> Iterator[PassPart]:
        model = self.loaded_model()
        return _parts(element, model, functools.partial(self.builder.fit_part, model, self.layout))

    def fitted(self, state: Pass) -> Fitted:
        return self.builder.fitted(self.loaded_model(), self.layout, state)

    def calibration_parts(self, element: Any, fitted: Fitted) -> Iterator[PassPart]:
        model, layout = self.loaded_model(), dataclasses.replace(self.layout, remembered=fitted.tally.binding)
        return _parts(element, model, functools.partial(self.builder.calibration_part, model, layout, fitted=fitted))

    def write(self, calibrated: Pass, fitted: Fitted) -> str:
        choice = {"layers": self.layers or None, "signature": self.signature, "output": self.model_output}
        is_assumed = not self.task and self.loaded_model().is_task_assumed
        settings = {
            "model_choice": choice | {"decision_threshold": self.decision_threshold, "is_assumed": is_assumed},
            "conversion": self.layout.conversion.to_json(),
        }
        self.builder.reference(self.loaded_model(), self.layout, fitted, calibrated, settings).write(self.output)
        return str(self.output)

    def _load(self) -> Model:
        load = functools.partial(Model.load, signature=self.signature, model_output=self.model_output, task=self.task)
        model = load(self.model, self.layers or None, decision_threshold=self.decision_threshold)
        return self.builder.edges.cut(model, load) if self.builder.edges else model


def _parts(element: Any, model: Model, work: Callable[[Chunk], PassPart]) -> Iterator[PassPart]:
    cut = (part for chunk in chunks(element) for part in slices(chunk, model.inputs, cores()))
    for read, part in in_parallel(lambda chunk: (len(chunk), work(chunk)), cut):
        counting.count({"read": read})
        yield part


class BuildReference(JobTransform, BuildSettings):
    """Build a reference from a bounded PCollection of training records, as dicts or Arrow batches.

    `calibration` is a PCollection of records that the model never saw. Without it a fifth of the input is held out.
    The result is a PCollection that holds `output` once the reference is written.
    """

    calibration: beam.PCollection | None = None

    def __post_init__(self) -> None:
        reference_file.check_target(self.output)
        self._take(BuildJob.of(self, hold_out=self.calibration is None))

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        if not records.is_bounded:
            raise SettingsError("BuildReference needs a bounded PCollection. Save the training records to files first.")
        job: BuildJob = self.job
        training = records | "Training" >> Gather()
        calibration = training if self.calibration is None else self.calibration | "Calibration" >> Gather()
        fitted = beam.pvalue.AsSingleton(
            training
            | "Diagrams" >> beam.FlatMap(job.fit_parts)
            | "FrechetMeans" >> beam.CombineGlobally(_CombinePass(job.builder))
            | "Fit" >> beam.Map(job.fitted)
        )
        return (
            calibration
            | "Measure" >> beam.FlatMap(job.calibration_parts, fitted)
            | "Quantiles" >> beam.CombineGlobally(_CombinePass(job.builder))
            | "Write" >> beam.Map(job.write, fitted)
        )


@dataclasses.dataclass
class _CombinePass(MergeFn):
    builder: Builder

    def create_accumulator(self) -> Pass:
        return Pass()

    def add_input(self, state: Pass, part: PassPart) -> Pass:
        return state.add(part, self.builder.detectors)

    def merge(self, one: Pass, other: Pass) -> Pass:
        return one.merge(other)
