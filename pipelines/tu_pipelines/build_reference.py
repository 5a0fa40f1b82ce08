"""`tu reference`: read, validate, model, diagrams, combine, calibrate, Parquet."""

import dataclasses

import click

from tu_pipelines import describe_reference, preflight
from tu_pipelines.column_flags import ColumnFlags
from tu_pipelines.running import Launcher
from tu_transforms import Reference
from tu_transforms.beam.build_reference import BuildJob, BuildSteps
from tu_transforms.detect.detectors import served
from tu_transforms.detect.windowing import Windowing
from tu_transforms.io import files, reference_file
from tu_transforms.io.inputs import Part
from tu_transforms.records.conversion import Conversion
from tu_transforms.scoring.building import Builder
from tu_transforms.scoring.edge_choice import EdgeChoice
from tu_transforms.scoring.loading import ModelChoice


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReferenceFlags(ColumnFlags):
    """The flags as they were typed."""

    model: str
    inputs: tuple[str, ...]
    calibration: tuple[str, ...]
    output: str
    layers: tuple[str, ...]
    detectors: tuple[str, ...]
    window: str | None
    segment_by: str | None
    signature: str | None
    model_output: str | None
    decision_threshold: float | None
    allow_missing: tuple[str, ...]
    resize: str | None
    image_scale: str | None
    initial_model: str | None
    edge_criterion: str | None
    edge_share: float
    sample: float
    beam_args: tuple[str, ...]

    def job(self) -> BuildJob:
        """Return the work that the flags describe."""
        conversion = Conversion(
            allow_missing=self.allow_missing,
            resize=self.resize,
            image_scale=self.image_scale,
            preprocess=self.preprocess,
        )
        parts = (self.layers or None, self.signature, self.model_output, self.decision_threshold)
        return BuildJob(
            model=ModelChoice(files.absolute(self.model), *parts),
            output=files.absolute(self.output),
            layout=dataclasses.replace(self.layout(self.segment_by), conversion=conversion),
            builder=Builder(
                hold_out=not self.calibration,
                detectors=served(self.detectors),
                windowing=Windowing.parse(self.window) if self.window else None,
                edges=EdgeChoice.asked(self.detectors, self.edge_criterion, self.edge_share, self.initial_model),
                sample=self.sample,
            ),
        )


def run(flags: ReferenceFlags) -> None:
    """Build a reference, and say what is in it."""
    launcher, job = Launcher(flags.beam_args), flags.job()
    training, held_out = [Part(path) for path in flags.inputs], [Part(path) for path in flags.calibration]
    if not launcher.dry_run:
        reference_file.check_target(job.output)
        training, held_out = preflight.find_parts(flags.inputs), preflight.find_parts(flags.calibration)
        specs = job.loaded_model().inputs
        found = preflight.settle_layout(training, specs, job.layout.without_segments(), needs_time=False)
        job = dataclasses.replace(job, layout=dataclasses.replace(job.layout, remembered=found.remembered))
        preflight.settle_layout(held_out or training, specs, job.layout, needs_time=bool(flags.window))

    with launcher.pipeline("Building the reference") as pipeline:
        calibrating = pipeline | "Calibration files" >> launcher.create(held_out) if flags.calibration else None
        _ = pipeline | "Training files" >> launcher.create(training) | "BuildReference" >> BuildSteps(job, calibrating)

    if not launcher.is_dataflow:
        click.echo(f"Wrote the reference to {flags.output}")
        click.echo(describe_reference.render(describe_reference.describe(Reference.read(job.output))))
