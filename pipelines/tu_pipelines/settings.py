"""The settings of the commands, beside those that they share with the transforms."""

from collections.abc import Sequence

from tu_transforms.report.settings import LabelFileSettings
from tu_transforms.settings import (
    REQUIRED,
    BuildSettings,
    ColumnSettings,
    FileSettings,
    ModelPath,
    PredictionSettings,
    ReferencePath,
    RunSettings,
    SegmentSettings,
    Settings,
    SinkSettings,
    path,
    setting,
)


class ReferenceSettings(FileSettings, BuildSettings):
    """The flags of `tu reference`."""

    inputs: Sequence[str] = path(REQUIRED, "PATH", "Training records.")
    calibration: Sequence[str] = path((), "PATH", "Clean records that the model never saw.")


class FailureSettings(Settings):
    """What an alarm does to the exit status."""

    fail_on_alarm: bool = setting(False, "", "Exit with status 3 if an alarm fired or is still firing.")


class MonitorSettings(FailureSettings, FileSettings, RunSettings):
    """The flags of `tu monitor`."""

    inputs: Sequence[str] = path(REQUIRED, "SOURCE", "Files, kafka://... or pubsub://...")
    output: str = path(REQUIRED, "DIR", "The folder for scores, windows, alerts and rejected records.")
    late_labels: Sequence[str] = path((), "SOURCE", "Labels that come later: files, kafka://... or pubsub://...")
    follow: bool = setting(False, "", "Keep running as records arrive; resume after a stop or a crash.")
    start: str = setting("earliest", "WHEN", "Where a new monitor starts: earliest, latest or a time.")
    id_attribute: str | None = setting(None, "NAME", "On Dataflow: the Pub/Sub attribute to drop duplicates by.")
    time_attribute: str | None = setting(None, "NAME", "On Dataflow: the Pub/Sub attribute with the event time.")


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
    calibrated: bool = setting(True, "", "Rank by TU's place among each model's calibration records, or by mean TU.")


class AccuracySettings(FailureSettings, SinkSettings, JsonSettings, LabelFileSettings):
    """The flags of `tu accuracy`."""

    labels: Sequence[str] = path(REQUIRED, "PATH", "Records with an id and the true class.")
