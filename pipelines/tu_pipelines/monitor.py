"""`tu monitor` on files: read, validate, model, diagrams, score, summarise, window, test, alarm."""

import dataclasses

import apache_beam as beam
import click

from tu_pipelines import preflight, resuming, run_summary
from tu_pipelines.monitor_flags import MonitorFlags, describe_run
from tu_pipelines.running import Launcher
from tu_transforms.beam.detect_shift import JudgeWindows
from tu_transforms.beam.score import ScoreBatches
from tu_transforms.beam.write import WriteOutputs
from tu_transforms.detect.handover import Start, hand_over
from tu_transforms.errors import SettingsError, StorageError
from tu_transforms.io import files
from tu_transforms.io.lock import locked
from tu_transforms.io.outputs import OutputFolder
from tu_transforms.io.sinks.open import open_sink
from tu_transforms.live.outbox import Outbox

DELIVERY_SECONDS = 60


def run(flags: MonitorFlags) -> bool:
    """Monitor the input, and say whether an alarm fired or is still firing."""
    launcher, job, folder = Launcher(flags.beam_args), flags.job(), OutputFolder(files.absolute(flags.output))
    if flags.metrics_port:
        raise SettingsError("--metrics-port needs --follow: a bounded run is over before it is scraped.")
    described, earlier = describe_run(flags, job), resuming.earlier_state(flags)
    job = dataclasses.replace(job, start=hand_over(earlier, described) if earlier else Start())
    job.judge()
    layers = job.scoring.scorer().reference.layers
    job, parts = preflight.monitor_input(flags, job)
    described["files"] = preflight.fingerprint(parts)
    for route in flags.routes():
        open_sink(route.address).close()
    with locked(folder.path):
        if resuming.own_state(flags, folder, described) and folder.is_finished():
            click.echo("This run has finished before. Its results stand.")
        else:
            resuming.clear(flags, folder, (part.path for part in parts))
            base = {"run": described, "sources": earlier.get("sources", {})}
            folder.write_state(base)
            click.echo(job.settings.promise())
            with launcher.pipeline("Monitoring") as pipeline:
                batches = pipeline | "Files" >> beam.Create(parts) | "Score" >> ScoreBatches(job.scoring)
                judged = batches | "DetectShift" >> JudgeWindows(job)
                _ = judged | "Write" >> WriteOutputs(folder, layers, base)
        state = folder.read_state() or {}
        click.echo(run_summary.render(state, folder))
        _deliver(flags, folder)
    return run_summary.alarmed(state)


def _deliver(flags: MonitorFlags, folder: OutputFolder) -> None:
    outbox = Outbox(folder, flags.name, flags.routes(), resuming.earlier_folder(flags))
    outbox.start()
    if owed := outbox.close(DELIVERY_SECONDS):
        raise StorageError(f"The outputs are whole, but {', '.join(owed)} is down. Run the same command to deliver.")
