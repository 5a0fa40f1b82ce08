"""Windows of event time or of a number of records. Times are microseconds since the epoch, in UTC."""

import datetime
from dataclasses import dataclass
from typing import Any

from tu_transforms.errors import SettingsError
from tu_transforms.timestamps import LONGEST, duration, duration_text, iso

NO_WINDOW = dict.fromkeys(("start", "end", "first", "last"))


@dataclass(frozen=True)
class Windowing:
    """Back-to-back windows, each known by its index. Window 0 starts at the epoch, or at the first record."""

    size: int
    by_count: bool = False

    @classmethod
    def parse(cls, window: str | int | datetime.timedelta) -> "Windowing":
        """Read `30s`, `5m` or `1d` as event time, and a bare number as a count of records."""
        by_count = str(window).isascii() and str(window).isdigit()
        size = int(str(window)) if by_count else duration(window, "window")
        if not 0 < size <= LONGEST:
            raise SettingsError(f"`window={window}` is out of range. Give a duration such as 5m, or a count.")
        return cls(size, by_count)

    def __str__(self) -> str:
        return str(self.size) if self.by_count else duration_text(self.size)

    def end(self, index: int) -> int:
        """Return the first time or place after a window."""
        return (index + 1) * self.size

    def borders(self, index: int | None, records: int | None = None) -> dict[str, Any]:
        """Return the fields that place a window, or none, in the outputs. `records` shortens a last count window."""
        if index is None:
            return dict(NO_WINDOW)
        start = index * self.size
        if self.by_count:
            return {"start": None, "end": None, "first": start, "last": start + (records or self.size) - 1}
        return {"start": iso(start), "end": iso(self.end(index)), "first": None, "last": None}
