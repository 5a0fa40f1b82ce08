"""The flags that say where things are in the records. Each command has its own, since each has its own input."""

from dataclasses import dataclass, fields
from typing import Any

from tu_transforms.errors import SettingsError
from tu_transforms.records.layout import Layout
from tu_transforms.records.times import Clock


@dataclass(frozen=True, kw_only=True)
class ColumnFlags:
    """The flags as they were typed."""

    features: tuple[str, ...]
    column: tuple[str, ...]
    id_column: str
    time_column: str
    timezone: str
    time_format: str | None
    path_pattern: str | None
    preprocess: str | None

    @staticmethod
    def take(flags: dict[str, Any]) -> "ColumnFlags":
        """Take these flags out of a command's."""
        return ColumnFlags(**{field.name: flags.pop(field.name) for field in fields(ColumnFlags)})

    def layout(self, segment_by: str | None = None) -> Layout:
        """Return the layout that the flags describe."""
        aliases = {}
        for text in self.column:
            name, _, path = (part.strip() for part in text.partition("="))
            if not name or not path:
                raise SettingsError(f"--column is {text!r}. Write NAME=COLUMN, such as amount=payload.txn.amount.")
            aliases[name] = path
        return Layout(
            id_column=self.id_column,
            time_column=self.time_column,
            segment_column=segment_by,
            features=self.features,
            aliases=aliases,
            path_pattern=self.path_pattern,
            clock=Clock(self.timezone, self.time_format),
        )
