"""`tu monitor --follow` on a cluster: Kafka or Pub/Sub in, Beam's own windows, files and sinks out."""

import dataclasses
from typing import Any

import click

from tu_pipelines.launch.launcher import Launcher
from tu_pipelines.monitor.config import MonitorConfig, starting
from tu_transforms.alarms.state import MonitorState
from tu_transforms.beam.job import MonitorJob
from tu_transforms.beam.streaming.kafka import Planner, ScoreKafka
from tu_transforms.beam.streaming.outputs import MonitorStream
from tu_transforms.beam.streaming.pubsub import ScoreMessages, read_pubsub
from tu_transforms.connectors import keys
from tu_transforms.connectors.addresses import KafkaAddress, PubSubAddress
from tu_transforms.connectors.opening import require_extra
from tu_transforms.connectors.outbox import take_over
from tu_transforms.errors import SettingsError
from tu_transforms.fitting import reference_file
from tu_transforms.output.state import Run, RunState
from tu_transforms.runs import resume
from tu_transforms.storage import files


def run(config: MonitorConfig, launcher: Launcher) -> None:
    source = _source(config, launcher)
    launcher.make_streaming()
    job, state = (config.job(), RunState(run=Run())) if launcher.dry_run else _prepare(config, launcher)

    with launcher.pipeline("Monitoring") as pipeline:
        if isinstance(source, KafkaAddress):
            pace: dict[str, Any] = {"idle_after": config.idle_seconds, "workers": launcher.workers}
            planner = Planner(job=job, folder=config.folder, start=config.start, **pace)
            (key,) = keys.keyed([source], state.sources)
            topic = dataclasses.replace(source, stored_as=key)
            positions = state.sources.get(key, {})
            elements = pipeline | "Kafka" >> ScoreKafka(address=topic, planner=planner, positions=positions)
        else:
            messages = pipeline | "PubSub" >> read_pubsub(source, config.id_attribute, config.time_attribute)
            elements = messages | "Score" >> ScoreMessages(source=str(source), job=job, shards=4 * launcher.workers)
        _ = elements | "Monitor" >> MonitorStream(job, config.folder, config.routes)


def _source(config: MonitorConfig, launcher: Launcher) -> KafkaAddress | PubSubAddress:
    source, *others = config.sources
    if others or not isinstance(source, KafkaAddress | PubSubAddress):
        raise SettingsError("On a cluster, --follow takes one Kafka or Pub/Sub --input. For files, drop --follow.")
    if isinstance(source, PubSubAddress) and not launcher.is_dataflow:
        raise SettingsError("Beam reads Pub/Sub only on Dataflow. Use that runner, or leave --runner out.")
    if isinstance(source, KafkaAddress) and (config.id_attribute or config.time_attribute):
        raise SettingsError("--id-attribute and --time-attribute are for Pub/Sub. Drop them here.")
    if config.policy.windowing.by_count:
        raise SettingsError("A stream on a cluster has no order to count records in. Give --window a duration.")
    if config.late_labels:
        raise SettingsError("A job on a cluster takes no --late-labels. Schedule `tu accuracy --alerts` on its output.")
    if config.metrics_port:
        raise SettingsError("On a cluster the counts are Beam metrics, which the runner serves. Drop --metrics-port.")
    require_extra(source)
    return source


def _prepare(config: MonitorConfig, launcher: Launcher) -> tuple[MonitorJob, RunState]:
    """Check the model and the output before a job starts, and return the job with the state that it inherits."""
    job = config.checked_job()
    state = resume.inherited(config, config.run(config.loaded.reference, cluster=True))
    if own := resume.own(config, state.run, job_resumes=launcher.resumes):
        state = dataclasses.replace(state, sources=own.sources, replay=own.replay)
    else:
        resume.clear(config, state.run)
        config.folder.write_judged((state.monitor or MonitorState()).to_json())
        take_over(config.folder, config.routes, config.night.earlier)
    config.folder.write_state(RunState(run=state.run, sources=state.sources, replay=state.replay))
    # Workers start and restart for months, and the user's file may be rebuilt meanwhile.
    files.write(config.folder.reference, files.read(reference_file.location(job.scoring.reference)))
    scoring = dataclasses.replace(job.scoring, reference=config.folder.reference)
    job = dataclasses.replace(job, scoring=scoring, output=config.folder)
    click.echo(job.tester().promise())
    return starting(job, state, config.night), state
