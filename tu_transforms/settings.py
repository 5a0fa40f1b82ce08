"""Every setting, with its default and its help, declared once.

The arguments of the transforms, the flags of `tu`, the keys of its `--config` and the parameters of the Dataflow
templates all follow from these classes. A message names a setting in backticks, and `as_flags` rewords it for `tu`.
"""

import dataclasses
import datetime
import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

from tu_transforms.errors import SettingsError

PRODUCT = "tu-drift"
"""Every name that a monitor gives itself begins so."""

NO_SEGMENT = "(none)"
"""The segment of a record whose segment column is empty."""

WARNING, CRITICAL = "warning", "critical"
CLASSIFICATION, MULTILABEL, REGRESSION = "classification", "multilabel", "regression"
EMBEDDING = "embedding"
TASKS = CLASSIFICATION, MULTILABEL, REGRESSION, EMBEDDING

FORMATS = "parquet", "arrow", "orc", "avro", "csv", "tsv", "json", "jsonl", "npy", "npz", "tfrecord", "image"

PathLike = str | os.PathLike[str]

REQUIRED: Any = dataclasses.MISSING

_SPELLINGS = {
    "inputs": "input",
    "columns": "column",
    "detectors": "detector",
    "candidates": "candidate",
    "as_json": "json",
}
_FLAGS: dict[str, str] = {}
_NAMED = re.compile(r"(?<!\w)'[^']*'(?!\w)|`([a-z_]+)(?:=([^`]*))?`")  # Text in quotes is the user's own.


def setting(default: Any, metavar: str, help: str, *, is_path: bool = False) -> Any:
    """Declare a setting. One with several values is a repeated flag, unless its metavar has a comma."""
    return dataclasses.field(default=default, metadata={"metavar": metavar, "help": help, "is_path": is_path})


path = functools.partial(setting, is_path=True)


def flag_of(declared: dataclasses.Field[Any]) -> str:
    """Return a setting's spelling on the command line."""
    return "--" + _SPELLINGS.get(declared.name, declared.name).replace("_", "-")


def has_several(declared: dataclasses.Field[Any]) -> bool:
    """Say whether a setting is a list of names or a mapping."""
    return bool(re.search("Sequence|Mapping", str(declared.type)))


def as_flags(message: str) -> str:
    """Reword a message for the command line: `min_effect` becomes --min-effect, and `window=5m` --window 5m."""

    def reworded(found: re.Match[str]) -> str:
        return " ".join(filter(None, (_FLAGS[found[1]], found[2]))) if found[1] in _FLAGS else found[0]

    return _NAMED.sub(reworded, message) if "`" in message else message


def require_share(name: str, value: float, example: float) -> None:
    if not 0 < value <= 1:
        raise SettingsError(f"`{name}` is {value}. Give a share above 0 and up to 1, such as {example}.")


@dataclass_transform(kw_only_default=True, eq_default=False)
class Settings:
    """A group of settings. Each subclass is a dataclass that takes keywords only."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith(("tu_transforms.", "tu_pipelines.")):  # A user's subclass stays as it was written.
            dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
            _FLAGS.update({declared.name: flag_of(declared) for declared in cls.declared()})

    def __post_init__(self) -> None:
        for declared in self.declared():
            if "Sequence" in str(declared.type) and (given := getattr(self, declared.name)) is not None:
                setattr(self, declared.name, (given,) if isinstance(given, str | os.PathLike) else tuple(given))

    @classmethod
    def declared(cls) -> list[dataclasses.Field[Any]]:
        return [declared for declared in dataclasses.fields(cls) if declared.metadata]

    @classmethod
    def of(cls, source: "Settings", **others: Any) -> Self:
        """Return this group, with the values of the settings that it shares with another."""
        shared = {found.name for found in cls.declared()} & {found.name for found in source.declared()}
        return cls(**{name: getattr(source, name) for name in shared} | others)


class ModelPath(Settings):
    """Where the model is. Records that hold their own vectors need none."""

    model: PathLike | None = path(None, "PATH", "A SavedModel, a Keras or ONNX file, or what `tu convert` wrote.")


class ReferencePath(Settings):
    """Where the reference is."""

    reference: PathLike = path(REQUIRED, "PATH", "The reference that was built for the model.")


class Stated(NamedTuple):
    """What the user has said about the input files."""

    format: str | None = None
    encoding: str | None = None


UNSTATED = Stated()


class FileSettings(Settings):
    """How files are read."""

    format: str | None = setting(None, "NAME", f"What the files are, whatever their names: {', '.join(FORMATS)}.")
    encoding: str | None = setting(None, "NAME", "The encoding of CSV and JSON files that are not in Unicode.")

    @property
    def stated(self) -> Stated:
        return Stated(self.format, self.encoding)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format and self.format.removesuffix(".gz") not in FORMATS:
            raise SettingsError(f"There is no format {self.format!r}. Choose from: {', '.join(FORMATS)}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise SettingsError(f"There is no encoding {self.encoding!r}. Write one such as utf-8 or cp1250.") from None


class PredictionSettings(Settings):
    """Where a model has its prediction."""

    signature: str | None = setting(None, "NAME", "The model's signature, if it has several.")
    model_output: str | None = setting(None, "NAME", "The output that is the prediction, if several could be.")
    task: str | None = setting(None, "NAME", "The model's job: classification, multilabel, regression, embedding.")


class PreprocessSettings(Settings):
    """The user's own step before the model."""

    preprocess: str | None = setting(None, "MODULE:FUNCTION", "Your function from a record to the model's input.")


class ColumnSettings(PreprocessSettings):
    """Where things are in a record."""

    features: Sequence[str] = setting((), "A,B", "The scalar columns of the input, in order.")
    columns: Mapping[str, str] | None = setting(None, "NAME=PATH", "Where an input or a feature is, such as a=b.c.")
    id_column: str = setting("id", "COLUMN", "The column with a record's id.")
    time_column: str = setting("timestamp", "COLUMN", "The column with a record's event time.")
    timezone: str = setting("UTC", "ZONE", "The zone of times that have none, and of a season's hours.")
    time_format: str | None = setting(None, "FORMAT", "A pattern such as '%d/%m/%Y', or s, ms, us, ns, excel, ticks.")
    path_pattern: str | None = setting(None, "PATTERN", "Columns from paths: '{camera}/{timestamp}.jpg'.")


class SegmentSettings(Settings):
    """How the records divide."""

    segment_by: str | None = setting(None, "COLUMN", "Also treat each value of this column by itself.")


class LabelSettings(Settings):
    """Where a record's true class is."""

    label_column: str = setting("label", "COLUMN", "The column with the true class, or a regression's true value.")


class DetectorSettings(PreprocessSettings, ReferencePath, ModelPath):
    """What scores and flags a record."""

    detector: str = setting("combined", "NAME", "What flags a record: combined, tu, confidence, or another.")
    quantile: float = setting(0.99, "SHARE", "Flag records stranger than this share of calibration records.")


class ScoreSettings(SegmentSettings, ColumnSettings, DetectorSettings):
    """The arguments of `Score`."""

    prediction_column: str | None = setting(None, "NAME", "The served class, probability or value, to compare with.")
    sample: float = setting(1.0, "SHARE", "Score this share of the records, and check the columns of all.")


class AlarmSettings(Settings):
    """What makes a window, and what makes an alarm."""

    name: str | None = setting(None, "NAME", "The source of this monitor's alerts. By default it has one of its own.")
    window: str | datetime.timedelta = setting("1m", "LENGTH", "Event time (30s, 5m, 1d), or a count of records (500).")
    allowed_lateness: str | datetime.timedelta = setting("0s", "DURATION", "How long after its end a window is judged.")
    false_alarm_rate: float = setting(0.001, "CHANCE", "The chance that a clean window is called shifted.")
    min_effect: float = setting(0.25, "SIZE", "The smallest shift that counts, in standard deviations.")


class KafkaSettings(Settings):
    """How to reach Kafka."""

    kafka_config: str | None = path(None, "FILE", "Kafka client properties, for SASL, TLS and a schema registry.")


class SinkSettings(KafkaSettings):
    """Where alerts go."""

    alerts: Sequence[str] = path((), "SINK", "Also send alerts to files, topics, webhooks, Slack, Teams or PagerDuty.")
    min_severity: str = setting(WARNING, "LEVEL", "What --alerts and --fail-on-alarm heed: warning, or only critical.")


class RunSettings(LabelSettings, SinkSettings, ScoreSettings, AlarmSettings):
    """The arguments of `Monitor`."""

    output: PathLike | None = path(None, "DIR", "The folder for scores, windows, alerts and rejected records.")
    state_in: PathLike | None = path(None, "DIR", "Start from the state in an earlier run's output.")
    idle_timeout: str | None = setting(None, "DURATION", "Wait so long for a quiet partition, not by its rhythm.")
    flags: Sequence[str] = path((), "SINK", "Send flagged records to files, Kafka or Pub/Sub.")
    metrics_port: int | None = setting(None, "PORT", "Serve Prometheus metrics.")
    metrics_host: str = setting("127.0.0.1", "HOST", "The address to serve them on.")
    overwrite: bool = setting(False, "", "Replace an earlier run in the output folder.")


class BuildSettings(LabelSettings, PredictionSettings, SegmentSettings, ColumnSettings, ModelPath):
    """The arguments of `BuildReference`."""

    output: PathLike = path(REQUIRED, "REF", "The folder to write the reference in.")
    vector_column: str | None = setting(None, "NAME", "The column with each record's vector, in place of --model.")
    layers: Sequence[str] | None = setting(None, "A,B", "The layers to monitor.")
    detectors: Sequence[str] = setting((), "NAME", "Also serve nearest, empty or adversarial.")
    window: str | None = setting(None, "DURATION", "Refuse records without times. With them, any window is learnt.")
    season: str | None = setting(None, "day|week", "The season, in place of the one that the records show.")
    sample: float = setting(1.0, "SHARE", "Fit on this share of the training records.")
    initial_model: PathLike | None = path(None, "PATH", "The model before training, for the adversarial detector.")
    edge_criterion: str | None = setting(None, "NAME", "The edges that it keeps: growth, change, smallest or random.")
    edge_share: float = setting(0.025, "SHARE", "The share of each kernel's edges that it keeps.")
    decision_threshold: float | None = setting(None, "P", "The probability at which a binary model says 1.")
    allow_missing: Sequence[str] = setting((), "A,B", "Columns that may have gaps, beside those that the model fills.")
    categorical: Sequence[str] = setting((), "NAME", "A column whose numbers are codes without an order.")
    ignore_column: Sequence[str] = setting((), "NAME", "A column whose moves raise no alarm.")
    resize: str | None = setting(None, "[HxW:]METHOD", "How images are resized: bilinear, nearest, bicubic, ...")
    image_scale: str | None = setting(None, "SCALE", "Pixels for a float input: 0..255, 0..1, -1..1, imagenet, caffe.")
