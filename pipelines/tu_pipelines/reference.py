"""`tu reference`: read, validate, model, diagrams, combine, calibrate, Parquet."""

import dataclasses

import click

from tu_pipelines.commands import inspect_reference
from tu_pipelines.launch import preflight
from tu_pipelines.launch.launcher import Launcher
from tu_pipelines.settings import JsonSettings, ReferenceSettings
from tu_transforms import BuildReference
from tu_transforms.beam.build_reference import BuildJob
from tu_transforms.fitting import reference_file
from tu_transforms.records.parts import Part


def run(settings: ReferenceSettings, launcher: Launcher) -> None:
    """Build a reference, and say what is in it."""
    job = BuildJob.of(settings, hold_out=not settings.calibration)
    training, held_out = [Part(path) for path in settings.inputs], [Part(path) for path in settings.calibration]
    if not launcher.dry_run:
        job, training, held_out = _checked(settings, job)

    with launcher.pipeline("Building the reference") as pipeline:
        calibration = pipeline | "Calibration files" >> launcher.create(held_out) if settings.calibration else None
        records = pipeline | "Training files" >> launcher.create(training)
        _ = records | BuildReference.for_job(job, calibration=calibration)

    if not launcher.is_dataflow:
        click.echo(f"Wrote the reference to {settings.output}")
        inspect_reference.run(job.output, JsonSettings())


def _checked(settings: ReferenceSettings, job: BuildJob) -> tuple[BuildJob, list[Part], list[Part]]:
    """Check the output, the model and the input. Return the job with its columns settled, and both inputs' parts."""
    reference_file.check_target(job.output)
    training, held_out = (
        preflight.find_parts(paths, settings.stated) for paths in (settings.inputs, settings.calibration)
    )
    specs = job.loaded_model().inputs
    found = preflight.settle_layout(training, specs, job.layout.without_segments(), needs_time=False)
    job = dataclasses.replace(job, binding=found.remembered)
    preflight.settle_layout(
        held_out or training, specs, job.layout, needs_time=bool(settings.window or settings.season)
    )
    return job, training, held_out
