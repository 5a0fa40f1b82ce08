"""`tu reference`: read, validate, model, diagrams, combine, calibrate, Parquet."""

import click
from apache_beam.utils.shared import Shared

from tu_pipelines.commands import inspect_reference
from tu_pipelines.launch import preflight
from tu_pipelines.launch.launcher import Launcher
from tu_pipelines.settings import JsonSettings, ReferenceSettings
from tu_transforms import BuildReference
from tu_transforms.fitting.building import Build
from tu_transforms.records.parts import Part


def run(settings: ReferenceSettings, launcher: Launcher) -> None:
    """Build a reference, and say what is in it."""
    job = Build.of(settings, hold_out=not settings.calibration, shared=Shared())
    if launcher.dry_run:
        training = [Part(path) for path in settings.inputs]
        held_out = [Part(path) for path in settings.calibration]
    else:
        training = preflight.find_parts(settings.inputs, settings.stated)
        held_out = preflight.find_parts(settings.calibration, settings.stated)
        job.settle(training, held_out)

    with launcher.pipeline("Building the reference") as pipeline:
        calibration = pipeline | "Calibration files" >> launcher.create(held_out) if settings.calibration else None
        records = pipeline | "Training files" >> launcher.create(training)
        _ = records | BuildReference.for_job(job, calibration=calibration)

    if not launcher.is_dataflow:
        click.echo(f"Wrote the reference to {settings.output}")
        inspect_reference.run(job.output, JsonSettings())
