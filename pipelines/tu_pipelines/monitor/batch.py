"""`tu monitor` on files."""

import dataclasses
import tempfile

import apache_beam as beam
import click

from tu_pipelines.launch import preflight
from tu_pipelines.launch.launcher import Launcher
from tu_pipelines.monitor import summary
from tu_pipelines.monitor.config import MonitorConfig, starting
from tu_pipelines.settings import MonitorSettings
from tu_transforms import DetectShift, Score
from tu_transforms.beam.job import MonitorJob
from tu_transforms.beam.write import write_outputs
from tu_transforms.connectors.outbox import deliver
from tu_transforms.errors import SettingsError
from tu_transforms.labels.reading import LabelReader
from tu_transforms.output.state import Run, RunState
from tu_transforms.records import settling
from tu_transforms.records.parts import Part
from tu_transforms.records.unpacking import Unpacker
from tu_transforms.runs import resume
from tu_transforms.runs.config import Night
from tu_transforms.runs.night_labels import NightLabels
from tu_transforms.storage import files


def _flow(config: MonitorConfig, launcher: Launcher, job: MonitorJob, parts: list[Part], state: RunState) -> None:
    with tempfile.TemporaryDirectory(prefix="tu-drift-") as scratch, launcher.pipeline("Monitoring") as pipeline:
        job = dataclasses.replace(job, scratch=scratch if launcher.in_process else None)
        scored = pipeline | "Files" >> launcher.create(parts) | Score.for_job(job.scoring)
        shifts = scored | DetectShift.for_job(job)
        done = write_outputs(scored, shifts, config.folder, job, state)
        if launcher.is_dataflow:  # Nobody waits for the job, so it delivers its own events.
            _ = done | "Deliver" >> beam.Map(deliver, config.policy.name, config.routes, config.night.earlier)


def run(config: MonitorConfig, launcher: Launcher) -> bool:
    """Monitor the input once, however often this is retried, and say whether an alarm fired or is still firing."""
    folder = config.folder
    if launcher.dry_run:
        config.night = Night(None)  # Looking for the earlier night would open a path.
        _flow(config, launcher, config.job(), [Part(path) for path in config.inputs], RunState(run=Run()))
        return False
    if config.night.is_backfill:
        click.echo("Later nights have run, so this one is a backfill. It sends nothing to the sinks.")
        config.routes = []
    elif config.state_in and not config.night.earlier:
        click.echo("No earlier run has left a state, so this one is the first.")
    job, parts, state = _checked(config)
    with resume.claim(config):
        if resume.own(config, state.run) and folder.is_finished():
            click.echo("This run has finished before. Its results stand.")
        else:
            resume.clear(config, state.run, (part.path for part in parts))
            folder.write_state(state)
            click.echo(job.tester().promise())
            _flow(config, launcher, job, parts, state)
            if launcher.is_dataflow:
                return False
        alarmed = summary.show(folder, config.min_severity)
        deliver(folder.path, config.policy.name, config.routes, config.night.earlier)
    return alarmed


def _checked(config: MonitorConfig) -> tuple[MonitorJob, list[Part], RunState]:
    """Check the settings, the model and the input. Return the job, its parts, and the state of a run under way."""
    if config.metrics_port:
        raise SettingsError("--metrics-port needs --follow: a bounded run is over before it is scraped.")
    defaults = MonitorSettings.start, MonitorSettings.idle_timeout
    if config.id_attribute or config.time_attribute or (config.start, config.idle_timeout) != defaults:
        raise SettingsError("--start, --idle-timeout, --id-attribute and --time-attribute need --follow. Drop them.")
    job = config.checked_job()
    scorer = config.loaded.scorer()
    state = resume.inherited(config, config.run(scorer.reference))
    if state.replay:
        raise SettingsError("--state-in is a streaming job's output. Only --follow on its topic can take over from it.")
    night = config.night
    job = dataclasses.replace(
        starting(job, state, night),
        seen=resume.seen(config, state, night.earlier),
        is_night=bool(config.state_in) and not night.is_backfill,
        may_backfill=night.is_named,
    )

    patterns = config.inputs
    if config.state_in and all(isinstance(path, str) and not files.match(path) for path in config.sources):
        click.echo(f"No file matches {', '.join(patterns)}, so this run counts as an empty one.", err=True)
        patterns = ()
    windowing = config.policy.windowing
    before = job.start.next_ordinal(windowing) if windowing.by_count else 0
    layout = scorer.completed(config.reading.layout)
    counting = {"numbered": windowing.by_count, "before": before, "unpack": Unpacker(scorer.model.inputs, layout)}
    parts = preflight.find_parts(patterns, config.stated, config.is_own, **counting)
    layout = settling.settle_layout(parts, scorer.model.inputs, layout, needs_time=config.reading.needs_time)
    job = dataclasses.replace(job, scoring=dataclasses.replace(job.scoring, binding=layout.remembered))
    run = config.run(scorer.reference, files=preflight.fingerprint(parts))
    if config.label_sources:
        job = dataclasses.replace(job, labels=_labels(config, run, job))
    if windowing.by_count and parts and _is_repeated(run, night):
        click.echo("The input is the same as that of the run before, so this run counts as an empty one.", err=True)
        parts = []
    return job, parts, dataclasses.replace(state, run=run, monitor=None)


def _labels(config: MonitorConfig, run: Run, job: MonitorJob) -> NightLabels:
    patterns = [source for source in config.label_sources if isinstance(source, str)]
    if len(patterns) < len(config.label_sources):
        raise SettingsError("--late-labels from Kafka or Pub/Sub need --follow. Give this run files.")
    if not any(map(files.match, patterns)):
        click.echo(f"No file matches {', '.join(patterns)}, so there are no labels yet.", err=True)
    reader = LabelReader.of(run, config.label_column, config.loaded.scorer().model.output_width)
    return NightLabels(patterns, config.label_stated, reader, config.policy, job.start.closed)


def _is_repeated(run: Run, night: Night) -> bool:
    """Say whether the input has the content of the earlier night's. Windows that count have no times to show that."""
    earlier = night.earlier.read_state() if night.earlier else None
    return bool(earlier and preflight.content_of(earlier.run.files) == preflight.content_of(run.files))
