"""What a report may be given beside a monitor's results."""

from collections.abc import Sequence

from tu_transforms.settings import FileSettings, LabelSettings, path, setting


class LabelFileSettings(LabelSettings, FileSettings):
    """Where the true classes of scored records are."""

    labels: Sequence[str] = path((), "PATH", "Records with an id and the true class.")
    id_column: str = setting("id", "COLUMN", "The column with a record's id.")


class InputFileSettings(FileSettings):
    """Where the scored records are."""

    inputs: Sequence[str] = path((), "PATH", "The monitored files, to show what is in them.")


class ReportSettings(InputFileSettings, LabelFileSettings):
    """The arguments of `Report.of_folders`."""

    training: Sequence[str] = path(
        (), "PATH", "The reference's training files, to show the records most like a group's."
    )
