"""The settings of the commands, beside those that they share with the transforms."""

from collections.abc import Sequence

from tu_transforms.settings import (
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
    setting,
)


class KafkaSettings(Settings):
    """How to reach Kafka."""

    kafka_config: str | None = setting("Kafka client properties, for SASL and TLS.", "FILE", default=None, is_path=True)


class ReferenceSettings(FileSettings, BuildSettings):
    """The flags of `tu reference`."""

    inputs: Sequence[str] = setting("Training records.", "PATH", flag="input", many="repeated", is_path=True)
    calibration: Sequence[str] = setting(
        "Clean records that the model never saw.", "PATH", default=(), many="repeated", is_path=True
    )


class MonitorSettings(FileSettings, KafkaSettings, ScoreSettings, AlarmSettings):
    """The flags of `tu monitor`."""

    inputs: Sequence[str] = setting(
        "Files, kafka://... or pubsub://...", "SOURCE", flag="input", many="repeated", is_path=True
    )
    output: str = setting("The folder for scores, windows, alerts and rejected records.", "DIR", is_path=True)
    follow: bool = setting("Keep running as records arrive; resume after a stop or a crash.", default=False)
    state_in: str | None = setting(
        "Start from the state in an earlier run's output.", "DIR", default=None, is_path=True
    )
    start: str = setting("Where a new monitor starts: earliest, latest or a time.", "WHEN", default="earliest")
    idle_timeout: str = setting("A partition this quiet no longer holds windows open.", "DURATION", default="5s")
    id_attribute: str | None = setting(
        "On Dataflow: the Pub/Sub attribute to drop duplicates by.", "NAME", default=None
    )
    time_attribute: str | None = setting(
        "On Dataflow: the Pub/Sub attribute with the event time.", "NAME", default=None
    )
    alerts: Sequence[str] = setting(
        "Also send alerts to files, Kafka, Pub/Sub or a webhook.", "SINK", default=(), many="repeated", is_path=True
    )
    flags: Sequence[str] = setting(
        "Send flagged records to files, Kafka or Pub/Sub.", "SINK", default=(), many="repeated", is_path=True
    )
    metrics_port: int | None = setting("Serve Prometheus metrics.", "PORT", default=None)
    metrics_host: str = setting("The address to serve them on.", "HOST", default="127.0.0.1")
    overwrite: bool = setting("Replace an earlier run in the output folder.", default=False)
    fail_on_alarm: bool = setting("Exit with status 3 if an alarm fired or is still firing.", default=False)


class JsonSettings(Settings):
    """How a result is printed."""

    as_json: bool = setting("Print JSON.", default=False, flag="json")


class InspectSettings(JsonSettings, PredictionSettings):
    """The flags of `tu inspect`."""


class EvaluateSettings(JsonSettings, FileSettings, ColumnSettings, ReferencePath, ModelPath):
    """The flags of `tu evaluate`."""

    inputs: Sequence[str] = setting(
        "Clean records, not seen before.", "CLEAN", flag="input", many="repeated", is_path=True
    )
    against: Sequence[str] = setting("Records that should be flagged.", "NAME=PATH", many="repeated", is_path=True)


class SelectSettings(JsonSettings, FileSettings, SegmentSettings, ColumnSettings):
    """The flags of `tu select`."""

    inputs: Sequence[str] = setting("The records to serve.", "UNLABELLED", flag="input", many="repeated", is_path=True)
    candidates: Sequence[str] = setting(
        "A model to rank.", "MODEL=REF", flag="candidate", many="repeated", is_path=True
    )
    calibrated: bool = setting("Rank by TU's place among each model's calibration records.", default=False)


class ReportSettings(FileSettings):
    """The flags of `tu report`, apart from its output."""

    inputs: Sequence[str] = setting(
        "The monitored files, to show what is in them.", "PATH", default=(), flag="input", many="repeated", is_path=True
    )
