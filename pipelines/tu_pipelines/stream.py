"""`tu monitor --follow` on a cluster: Kafka or Pub/Sub in, Beam's own windows, files and sinks out."""

import dataclasses
from typing import Any

import click

from tu_pipelines import resuming
from tu_pipelines.monitor_flags import MonitorFlags, describe_run
from tu_pipelines.running import Launcher
from tu_transforms.beam.streaming.kafka import ScoreKafka
from tu_transforms.beam.streaming.monitor import MonitorStream
from tu_transforms.beam.streaming.pubsub import ScoreMessages, read_pubsub
from tu_transforms.detect.handover import hand_over
from tu_transforms.errors import SettingsError, StorageError
from tu_transforms.io import files
from tu_transforms.io.addresses import KafkaAddress, PubSubAddress
from tu_transforms.io.outputs import OutputFolder
from tu_transforms.io.sinks.open import open_sink
from tu_transforms.io.sources.start import parse_start
from tu_transforms.live.planner import Planner
from tu_transforms.scoring.job import JudgingJob


def run(flags: MonitorFlags, launcher: Launcher) -> bool:
    """Start the job. Its alarms are for its sinks to tell, so this returns False."""
    job, folder, source = flags.job(), OutputFolder(files.absolute(flags.output)), _source(flags, launcher)
    launcher.make_streaming()
    earlier: dict[str, Any] = {}
    if not launcher.dry_run:
        job, earlier = _prepare(flags, launcher, job, folder)

    with launcher.pipeline("Monitoring") as pipeline:
        if isinstance(source, KafkaAddress):
            planner = Planner(
                job=job, folder=folder, start=flags.start, idle_after=flags.idle_seconds, workers=launcher.workers
            )
            offsets = earlier.get("sources", {}).get(source.key, {}).get("offsets", {})
            elements = pipeline | "Kafka" >> ScoreKafka(source, planner, offsets)
        else:
            messages = pipeline | "PubSub" >> read_pubsub(source, flags.id_attribute, flags.time_attribute)
            elements = messages | "Score" >> ScoreMessages(str(source), job, shards=4 * launcher.workers)
        _ = elements | "Monitor" >> MonitorStream(job, folder, flags.routes())
    return False


def _source(flags: MonitorFlags, launcher: Launcher) -> KafkaAddress | PubSubAddress:
    source, *others = flags.sources()
    if others or not isinstance(source, KafkaAddress | PubSubAddress):
        raise SettingsError("On a cluster, --follow takes one Kafka or Pub/Sub --input. For files, drop --follow.")
    if isinstance(source, PubSubAddress) and not launcher.is_dataflow:
        raise SettingsError("Beam reads Pub/Sub only on Dataflow. Use that runner, or leave --runner out.")
    if isinstance(source, KafkaAddress) and (flags.id_attribute or flags.time_attribute):
        raise SettingsError("--id-attribute and --time-attribute are for Pub/Sub. Drop them here.")
    if flags.job().settings.windowing.by_count:
        raise SettingsError("A stream on a cluster has no order to count records in. Give --window a duration.")
    if flags.metrics_port:
        raise SettingsError("On a cluster the counts are Beam metrics, which the runner serves. Drop --metrics-port.")
    parse_start(flags.start)
    for route in flags.routes():
        open_sink(route.address).close()
    return source


def _prepare(
    flags: MonitorFlags, launcher: Launcher, job: JudgingJob, folder: OutputFolder
) -> tuple[JudgingJob, dict[str, Any]]:
    """Check the model and the output before a job starts, and return the job with the state that it inherits."""
    described, earlier = describe_run(flags, job) | {"cluster": True}, resuming.earlier_state(flags)
    job = dataclasses.replace(job, start=hand_over(earlier, described)) if earlier else job
    job.judge()
    job.scoring.check_columns()
    if launcher.resumes:
        resuming.require_same_settings(flags, (folder.read_state() or {"run": described})["run"], described)
    elif folder.is_used() and not flags.overwrite:
        raise StorageError(
            f"{flags.output} is not empty. Go on with --savepoint_path (Flink) or --update (Dataflow), choose "
            "another --output, or replace it with --overwrite."
        )
    else:
        resuming.clear(flags, folder, ())
    folder.write_state({"run": described})
    click.echo(job.settings.promise())
    return job, earlier
