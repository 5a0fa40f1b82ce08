"""Every setting, with its default and its help, declared once.

The arguments of the transforms, the flags of `tu`, the keys of its `--config` and the parameters of the Dataflow
templates all follow from these classes. A message names a setting in backticks, and `as_flags` rewords it for `tu`.
"""

import dataclasses
import datetime
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self, dataclass_transform

from tu_transforms.errors import SettingsError

PathLike = str | os.PathLike[str]

_FLAGS: dict[str, str] = {}
_NAMED = re.compile(r"(?<!\w)'[^']*'(?!\w)|`([a-z_]+)(?:=([^`]*))?`")  # Text in quotes is the user's own.


def setting(
    help: str,
    metavar: str | None = None,
    *,
    default: Any = dataclasses.MISSING,
    flag: str | None = None,
    many: Literal["repeated", "commas", "pairs"] | None = None,
    is_path: bool = False,
) -> Any:
    """Declare a setting. `many` says how a command line gives several values, and `flag` is for another spelling."""
    facts = {"help": help, "metavar": metavar, "flag": flag, "many": many, "is_path": is_path}
    return dataclasses.field(default=default, metadata=facts)


def flag_of(declared: dataclasses.Field[Any]) -> str:
    """Return a setting's spelling on the command line."""
    return "--" + (declared.metadata["flag"] or declared.name).replace("_", "-")


def as_flags(message: str) -> str:
    """Reword a message for the command line: `min_effect` becomes --min-effect, and `window=5m` --window 5m."""

    def reworded(found: re.Match[str]) -> str:
        return " ".join(filter(None, (_FLAGS[found[1]], found[2]))) if found[1] in _FLAGS else found[0]

    return _NAMED.sub(reworded, message) if "`" in message else message


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(setting, dataclasses.field))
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
            if declared.metadata["many"] in ("repeated", "commas"):
                given = getattr(self, declared.name)  # A bare string is one name, and not its letters.
                names = (given,) if isinstance(given, str) else () if given is None else tuple(given)
                setattr(self, declared.name, names)

    @classmethod
    def declared(cls) -> list[dataclasses.Field[Any]]:
        """Return the fields that are settings."""
        return [declared for declared in dataclasses.fields(cls) if declared.metadata]

    @classmethod
    def of(cls, source: "Settings", **others: Any) -> Self:
        """Return this group, with the values of the settings that it shares with another."""
        shared = {found.name for found in cls.declared()} & {found.name for found in source.declared()}
        return cls(**{name: getattr(source, name) for name in shared} | others)


class ModelPath(Settings):
    """Where the model is."""

    model: PathLike = setting("A SavedModel, or a .keras or .h5 file.", "PATH", is_path=True)


class ReferencePath(Settings):
    """Where the reference is."""

    reference: PathLike = setting("The reference that was built for the model.", "PATH", is_path=True)


class FileSettings(Settings):
    """How text files are read."""

    encoding: str | None = setting("The encoding of CSV and JSON files, if it is guessed wrong.", "NAME", default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise SettingsError(f"There is no encoding {self.encoding!r}. Write one such as utf-8 or cp1250.") from None


class PredictionSettings(Settings):
    """Where a model has its prediction."""

    signature: str | None = setting("The model's signature, if it has several.", "NAME", default=None)
    model_output: str | None = setting("The output that is the prediction, if several could be.", "NAME", default=None)


class PreprocessSettings(Settings):
    """The user's own step before the model."""

    preprocess: str | None = setting(
        "Your function from a record to the model's input.", "MODULE:FUNCTION", default=None
    )


class ColumnSettings(PreprocessSettings):
    """Where things are in a record."""

    features: Sequence[str] = setting("The scalar columns of the input, in order.", "A,B", default=(), many="commas")
    columns: Mapping[str, str] | None = setting(
        "Where an input or feature is, if its name does not tell.",
        "NAME=PATH",
        default=None,
        flag="column",
        many="pairs",
    )
    id_column: str = setting("The column with a record's id.", "COLUMN", default="id")
    time_column: str = setting("The column with a record's event time.", "COLUMN", default="timestamp")
    timezone: str = setting("The zone of times that have none.", "ZONE", default="UTC")
    time_format: str | None = setting("How times are written, such as '%d/%m/%Y %H:%M'.", "FORMAT", default=None)
    path_pattern: str | None = setting("Columns from paths: '{camera}/{timestamp}.jpg'.", "PATTERN", default=None)


class SegmentSettings(Settings):
    """How the records divide."""

    segment_by: str | None = setting("Also treat each value of this column by itself.", "COLUMN", default=None)


class DetectorSettings(PreprocessSettings, ReferencePath, ModelPath):
    """What scores and flags a record."""

    detector: str = setting("What flags a record: combined, tu, confidence, or another.", "NAME", default="combined")
    quantile: float = setting("Flag records stranger than this share of calibration records.", "SHARE", default=0.99)


class ScoreSettings(SegmentSettings, ColumnSettings, DetectorSettings):
    """The arguments of `Score`."""


class AlarmSettings(Settings):
    """What makes a window, and what makes an alarm."""

    name: str = setting("The source of this monitor's alerts.", "NAME", default="tu-drift")
    window: str | datetime.timedelta = setting(
        "Event time (30s, 5m, 1d) or, for files, a number of records (500).", "LENGTH", default="1m"
    )
    allowed_lateness: str | datetime.timedelta = setting(
        "How long after its end a window is judged.", "DURATION", default="0s"
    )
    false_alarm_rate: float = setting("The chance that a clean window is called shifted.", "CHANCE", default=0.001)
    min_effect: float = setting("The smallest shift that counts, in standard deviations.", "SIZE", default=0.25)


class BuildSettings(PredictionSettings, SegmentSettings, ColumnSettings, ModelPath):
    """The arguments of `BuildReference`."""

    output: PathLike = setting("The folder to write the reference in.", "REF", is_path=True)
    layers: Sequence[str] | None = setting("The layers to monitor.", "A,B", default=None, many="commas")
    detectors: Sequence[str] = setting(
        "Also serve nearest, empty or adversarial.", "NAME", default=(), flag="detector", many="repeated"
    )
    window: str | None = setting(
        "Learn how much the calibration's windows of this length vary.", "DURATION", default=None
    )
    sample: float = setting("Fit on this share of the training records.", "SHARE", default=1.0)
    initial_model: PathLike | None = setting(
        "The model before training, for the adversarial detector.", "PATH", default=None, is_path=True
    )
    edge_criterion: str | None = setting(
        "Which edges that detector keeps: growth, change, smallest or random. "
        "The default is growth, or smallest without an initial model.",
        "NAME",
        default=None,
    )
    edge_share: float = setting("The share of each kernel's edges that it keeps.", "SHARE", default=0.025)
    decision_threshold: float | None = setting("The probability at which a binary model says 1.", "P", default=None)
    allow_missing: Sequence[str] = setting("Columns that the model imputes.", "A,B", default=(), many="commas")
    resize: str | None = setting(
        "How images are resized: bilinear, nearest, bicubic, ...", "[HxW:]METHOD", default=None
    )
    image_scale: str | None = setting(
        "Pixels for a float input: 0..255, 0..1, -1..1, imagenet or caffe.", "SCALE", default=None
    )
