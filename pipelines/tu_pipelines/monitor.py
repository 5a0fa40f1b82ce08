"""`tu monitor`: read, validate, model, diagrams, score, summarise, window, test, alarm."""

import dataclasses

import apache_beam as beam
import click

from tu_pipelines import preflight, run_summary
from tu_pipelines.monitor_flags import MonitorFlags, describe_run
from tu_pipelines.running import Launcher
from tu_transforms.beam.detect_shift import JudgeWindows
from tu_transforms.beam.score import ScoreBatches
from tu_transforms.beam.write import WriteOutputs
from tu_transforms.errors import StorageError
from tu_transforms.io import files
from tu_transforms.io.outputs import OutputFolder


def run(flags: MonitorFlags) -> bool:
    """Monitor the input, and say whether an alarm fired."""
    launcher, job, folder = Launcher(flags.beam_args), flags.job(), OutputFolder(files.absolute(flags.output))
    if folder.is_used() and not flags.overwrite:
        raise StorageError(f"{flags.output} is not empty. Choose another --output, or replace it with --overwrite.")
    job.judge()
    scorer = job.scoring.scorer()
    parts = preflight.find_parts(flags.inputs, numbered=job.settings.windowing.by_count)
    layout = preflight.settle_layout(
        parts, scorer.model.inputs, job.scoring.layout_for(scorer), needs_time=job.scoring.needs_time
    )
    if any(map(folder.holds, [job.scoring.model, job.scoring.reference, *(part.path for part in parts)])):
        raise StorageError(f"Replacing {flags.output} would delete an input of this run. Choose another --output.")
    folder.clear()
    click.echo(job.settings.promise())

    with launcher.pipeline("Monitoring") as pipeline:
        scoring = dataclasses.replace(job.scoring, layout=layout)
        batches = pipeline | "Files" >> beam.Create(parts) | "Score" >> ScoreBatches(scoring)
        judged = batches | "DetectShift" >> JudgeWindows(job)
        described = describe_run(job, scorer.reference.id)
        _ = {"batches": batches, **judged} | "Write" >> WriteOutputs(folder, scorer.reference.layers, described)

    state = folder.read_state() or {}
    click.echo(run_summary.render(state, folder))
    return run_summary.alarmed(state)
