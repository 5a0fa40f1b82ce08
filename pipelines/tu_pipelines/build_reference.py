"""`tu reference`: read, validate, model, diagrams, combine, calibrate, Parquet."""

import dataclasses

import apache_beam as beam
import click

from tu_pipelines import describe_reference, preflight
from tu_pipelines.running import Launcher
from tu_transforms import Reference
from tu_transforms.beam.build_reference import BuildJob, BuildSteps
from tu_transforms.detect.detectors import served
from tu_transforms.detect.windowing import Windowing
from tu_transforms.io import files, reference_file
from tu_transforms.io.inputs import Part
from tu_transforms.records.layout import Layout
from tu_transforms.scoring.building import Builder
from tu_transforms.scoring.loading import shared_model


def run(
    *,
    model: str,
    inputs: tuple[str, ...],
    calibration: tuple[str, ...],
    output: str,
    layers: tuple[str, ...],
    detectors: tuple[str, ...],
    window: str | None,
    segment_by: str | None,
    features: tuple[str, ...],
    id_column: str,
    time_column: str,
    beam_args: tuple[str, ...],
) -> None:
    """Build a reference, and say what is in it."""
    launcher = Launcher(beam_args)
    builder = Builder(not calibration, served(detectors), Windowing.parse(window) if window else None)
    layout = Layout(id_column=id_column, time_column=time_column, segment_column=segment_by, features=features)
    training, held_out = [Part(path) for path in inputs], [Part(path) for path in calibration]
    if not launcher.dry_run:
        reference_file.check_target(output)
        training, held_out = preflight.find_parts(inputs), preflight.find_parts(calibration)
        specs = shared_model(files.absolute(model), layers or None).inputs
        found = preflight.settle_layout(training, specs, layout.without_segments(), needs_time=False)
        layout = dataclasses.replace(layout, remembered=found.remembered)
        preflight.settle_layout(held_out or training, specs, layout, needs_time=bool(window))
    job = BuildJob(
        model=files.absolute(model),
        output=files.absolute(output),
        layers=layers or None,
        layout=layout,
        builder=builder,
    )

    with launcher.pipeline("Building the reference") as pipeline:
        calibrating = pipeline | "Calibration files" >> beam.Create(held_out) if calibration else None
        _ = pipeline | "Training files" >> beam.Create(training) | "BuildReference" >> BuildSteps(job, calibrating)

    if not launcher.is_dataflow:
        click.echo(f"Wrote the reference to {output}")
        click.echo(describe_reference.render(describe_reference.describe(Reference.read(output))))
