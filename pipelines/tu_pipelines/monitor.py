"""`tu monitor` on files: read, validate, model, diagrams, score, summarise, window, test, alarm."""

import dataclasses
from typing import Any

import apache_beam as beam
import click

from tu_pipelines import preflight, resuming, run_summary
from tu_pipelines.monitor_flags import MonitorFlags, describe_run
from tu_pipelines.running import Launcher
from tu_transforms.beam.detect_shift import JudgeWindows
from tu_transforms.beam.score import ScoreBatches
from tu_transforms.beam.write import WriteOutputs
from tu_transforms.detect.handover import Start, hand_over
from tu_transforms.io import files
from tu_transforms.io.inputs import Part
from tu_transforms.io.outputs import OutputFolder
from tu_transforms.live.outbox import deliver
from tu_transforms.scoring.job import JudgingJob


def run(flags: MonitorFlags, launcher: Launcher) -> bool:
    """Monitor the input, and say whether an alarm fired or is still firing."""
    job, folder = flags.job(), OutputFolder(files.absolute(flags.output))
    if launcher.dry_run:
        _run_pipeline(flags, launcher, job, folder, [Part(path) for path in flags.inputs], {})
        return False
    described, earlier = describe_run(flags, job), resuming.earlier_state(flags)
    job = dataclasses.replace(job, start=hand_over(earlier, described) if earlier else Start())
    job, parts = preflight.monitor_input(flags, job)
    described["files"] = preflight.fingerprint(parts)
    with resuming.claim(flags, folder):
        if resuming.own_state(flags, folder, described) and folder.is_finished():
            click.echo("This run has finished before. Its results stand.")
        else:
            resuming.clear(flags, folder, (part.path for part in parts))
            folder.write_state(base := {"run": described, "sources": earlier.get("sources", {})})
            click.echo(job.settings.promise())
            _run_pipeline(flags, launcher, job, folder, parts, base)
            if launcher.is_dataflow:
                return False
        state = folder.read_state() or {}
        click.echo(run_summary.render(state, folder))
        deliver(folder.path, flags.name, flags.routes(), resuming.earlier_folder(flags))
    return run_summary.alarmed(state)


def _run_pipeline(
    flags: MonitorFlags,
    launcher: Launcher,
    job: JudgingJob,
    folder: OutputFolder,
    parts: list[Part],
    state: dict[str, Any],
) -> None:
    with launcher.pipeline("Monitoring") as pipeline:
        batches = pipeline | "Files" >> launcher.create(parts) | "Score" >> ScoreBatches(job.scoring)
        judged = batches | "DetectShift" >> JudgeWindows(job)
        done = judged | "Write" >> WriteOutputs(folder, job.scoring.reference, state)
        if launcher.is_dataflow:  # Nobody waits for the job, so it delivers its own events.
            _ = done | "Deliver" >> beam.Map(deliver, flags.name, flags.routes(), resuming.earlier_folder(flags))
