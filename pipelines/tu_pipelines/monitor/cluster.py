"""`tu monitor --follow` on a cluster: Kafka or Pub/Sub in, Beam's own windows, files and sinks out."""

import dataclasses
from typing import Any

import click

from tu_pipelines.launch.launcher import Launcher
from tu_pipelines.monitor.config import MonitorConfig, starting
from tu_pipelines.settings import MonitorSettings
from tu_transforms.alarms.state import MonitorState
from tu_transforms.beam.job import MonitorJob
from tu_transforms.beam.streaming.kafka import ScoreKafka
from tu_transforms.beam.streaming.outputs import MonitorStream
from tu_transforms.beam.streaming.planner import Planner
from tu_transforms.beam.streaming.pubsub import ScoreMessages, WatchMessages, read_pubsub
from tu_transforms.connectors import addresses, keys
from tu_transforms.connectors.addresses import KafkaAddress, PubSubAddress
from tu_transforms.connectors.opening import require_extra
from tu_transforms.connectors.outbox import take_over
from tu_transforms.errors import SettingsError
from tu_transforms.fitting import reference_file
from tu_transforms.output.state import Run, RunState
from tu_transforms.runs import resume
from tu_transforms.storage import files

_FOR_FILES = "A stream has messages, and no files."
_FOR_LABELS = "A streaming job takes no labels. Schedule `tu accuracy --alerts` on its output."
_FOR_METRICS = "On a cluster the counts are Beam metrics, which the runner serves."
_REFUSED = {
    **dict.fromkeys(("format", "encoding", "path_pattern"), _FOR_FILES),
    "late_labels": _FOR_LABELS,
    **dict.fromkeys(("metrics_port", "metrics_host"), _FOR_METRICS),
}
"""The settings that a streaming job cannot honour, each with the reason."""
_REFUSED_FOR_KAFKA = dict.fromkeys(("id_attribute", "time_attribute"), "Only Pub/Sub has such attributes.")
_REFUSED_FOR_PUBSUB = {
    "start": "Dataflow reads a subscription from where it stands. Seek the subscription to start elsewhere.",
    "idle_timeout": "Dataflow keeps the watermark of Pub/Sub itself.",
}


def run(config: MonitorConfig, launcher: Launcher) -> None:
    _check(config, launcher)
    source = config.sources[0]
    launcher.make_streaming()
    job, state = (config.job(), RunState(run=Run())) if launcher.dry_run else _prepare(config, launcher)

    with launcher.pipeline("Monitoring") as pipeline:
        if not isinstance(source, PubSubAddress):
            pace: dict[str, Any] = {"idle_after": config.idle_seconds, "workers": launcher.workers}
            planner = Planner(job=job, folder=config.folder, start=config.start, **pace)
            topics = [
                found for found in keys.keyed(config.sources, state.sources).values() if isinstance(found, KafkaAddress)
            ]
            elements = pipeline | "Kafka" >> ScoreKafka(addresses=topics, planner=planner, positions=state.sources)
        else:
            messages = pipeline | "PubSub" >> read_pubsub(source, config.id_attribute, config.time_attribute)
            elements = messages | "Score" >> ScoreMessages(source=str(source), job=job, shards=4 * launcher.workers)
            _ = elements | "Watch" >> WatchMessages(job=job, folder=config.folder)
        _ = elements | "Monitor" >> MonitorStream(job, config.folder, config.routes)


def _check(config: MonitorConfig, launcher: Launcher) -> None:
    """Refuse the sources and the flags that a streaming job cannot honour."""
    source, *others = config.sources
    is_kafka = all(isinstance(topic, KafkaAddress) for topic in config.sources)
    if not is_kafka and (others or not isinstance(source, PubSubAddress)):
        raise SettingsError(
            "On a cluster, --follow takes Kafka topics, or one Pub/Sub --input. For files, drop --follow."
        )
    if not is_kafka and not launcher.is_dataflow:
        raise SettingsError("Beam reads Pub/Sub only on Dataflow. Use that runner, or leave --runner out.")
    if config.policy.windowing.by_count:
        raise SettingsError("A stream on a cluster has no order to count records in. Give --window a duration.")
    for name, reason in (_REFUSED | (_REFUSED_FOR_KAFKA if is_kafka else _REFUSED_FOR_PUBSUB)).items():
        if getattr(config, name) != getattr(MonitorSettings, name):
            raise SettingsError(f"This job cannot honour `{name}`. {reason}")
    if config.kafka_config and not is_kafka and not any(isinstance(to.address, KafkaAddress) for to in config.routes):
        raise SettingsError("This job cannot honour `kafka_config`. Neither its source nor a sink is Kafka.")
    require_extra(source)


def _prepare(config: MonitorConfig, launcher: Launcher) -> tuple[MonitorJob, RunState]:
    """Check the model and the output before a job starts, and return the job with the state that it inherits."""
    job = config.checked_job()
    state = resume.inherited(config, config.run(config.loaded.reference, cluster=True))
    if own := resume.own(config, state.run, job_resumes=launcher.resumes):
        earlier = keys.keyed([addresses.parse(text) for text in own.run.inputs], own.sources)
        is_kafka = isinstance(config.sources[0], KafkaAddress)
        if is_kafka and list(earlier) != list(keys.keyed(config.sources, own.sources)):
            raise SettingsError(
                f"The job that wrote {config.output} read {', '.join(earlier)}. Give the same topics in that order, "
                f"or choose a new `output` and add `state_in={config.output}`."
            )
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
