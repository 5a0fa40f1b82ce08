"""The settings of the commands, beside those that they share with the transforms."""

from collections.abc import Sequence

from tu_transforms.report.settings import LabelFileSettings
from tu_transforms.settings import (
    REQUIRED,
    WARNING,
    AlarmSettings,
    BuildSettings,
    ColumnSettings,
    FileSettings,
    ModelPath,
    PredictionSettings,
    ReferencePath,
    ScoreSettings,
    SegmentSettings,
    Settings,
    path,
    setting,
)


class KafkaSettings(Settings):
    """How to reach Kafka."""

    kafka_config: str | None = path(None, "FILE", "Kafka client properties, for SASL and TLS.")


class ReferenceSettings(FileSettings, BuildSettings):
    """The flags of `tu reference`."""

    inputs: Sequence[str] = path(REQUIRED, "PATH", "Training records.")
    calibration: Sequence[str] = path((), "PATH", "Clean records that the model never saw.")


class MonitorSettings(FileSettings, KafkaSettings, ScoreSettings, AlarmSettings):
    """The flags of `tu monitor`."""

    inputs: Sequence[str] = path(REQUIRED, "SOURCE", "Files, kafka://... or pubsub://...")
    output: str = path(REQUIRED, "DIR", "The folder for scores, windows, alerts and rejected records.")
    follow: bool = setting(False, "", "Keep running as records arrive; resume after a stop or a crash.")
    state_in: str | None = path(None, "DIR", "Start from the state in an earlier run's output.")
    start: str = setting("earliest", "WHEN", "Where a new monitor starts: earliest, latest or a time.")
    idle_timeout: str = setting("5s", "DURATION", "A partition this quiet no longer holds windows open.")
    id_attribute: str | None = setting(None, "NAME", "On Dataflow: the Pub/Sub attribute to drop duplicates by.")
    time_attribute: str | None = setting(None, "NAME", "On Dataflow: the Pub/Sub attribute with the event time.")
    alerts: Sequence[str] = path((), "SINK", "Also send alerts to files, Kafka, Pub/Sub or a webhook.")
    min_severity: str = setting(WARNING, "LEVEL", "What --alerts and --fail-on-alarm heed: warning, or only critical.")
    flags: Sequence[str] = path((), "SINK", "Send flagged records to files, Kafka or Pub/Sub.")
    metrics_port: int | None = setting(None, "PORT", "Serve Prometheus metrics.")
    metrics_host: str = setting("127.0.0.1", "HOST", "The address to serve them on.")
    overwrite: bool = setting(False, "", "Replace an earlier run in the output folder.")
    fail_on_alarm: bool = setting(False, "", "Exit with status 3 if an alarm fired or is still firing.")


class JsonSettings(Settings):
    """How a result is printed."""

    as_json: bool = setting(False, "", "Print JSON.")


class InspectSettings(JsonSettings, PredictionSettings):
    """The flags of `tu inspect`."""


class EvaluateSettings(JsonSettings, FileSettings, ColumnSettings, ReferencePath, ModelPath):
    """The flags of `tu evaluate`."""

    inputs: Sequence[str] = path(REQUIRED, "CLEAN", "Clean records, not seen before.")
    against: Sequence[str] = path(REQUIRED, "NAME=PATH", "Records that should be flagged.")


class SelectSettings(JsonSettings, FileSettings, SegmentSettings, ColumnSettings):
    """The flags of `tu select`."""

    inputs: Sequence[str] = path(REQUIRED, "UNLABELLED", "The records to serve.")
    candidates: Sequence[str] = path(REQUIRED, "MODEL=REF", "A model to rank.")
    calibrated: bool = setting(False, "", "Rank by TU's place among each model's calibration records.")


class AccuracySettings(JsonSettings, LabelFileSettings):
    """The flags of `tu accuracy`."""

    labels: Sequence[str] = path(REQUIRED, "PATH", "Records with an id and the true class.")
