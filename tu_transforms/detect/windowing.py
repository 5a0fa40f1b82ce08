"""Windows of event time or of a number of records. Times are microseconds since the epoch, in UTC."""

import datetime
import re
from dataclasses import dataclass
from typing import Any

from tu_transforms.errors import SettingsError

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
NO_TIME = -(2**63)
SECOND = 1_000_000

_UNITS = {"w": 604_800_000_000, "d": 86_400_000_000, "h": 3_600_000_000, "m": 60_000_000, "s": SECOND, "ms": 1000}
_LONGEST = 3660 * _UNITS["d"]


@dataclass(frozen=True)
class Windowing:
    """Back-to-back windows, each known by its index. Window 0 starts at the epoch, or at the first record."""

    size: int
    by_count: bool = False

    @classmethod
    def parse(cls, window: str | int | datetime.timedelta) -> "Windowing":
        """Read `30s`, `5m` or `1d` as event time, and a bare number as a count of records."""
        by_count = str(window).isascii() and str(window).isdigit()
        size = int(str(window)) if by_count else duration(window, "--window")
        if not 0 < size <= _LONGEST:
            raise SettingsError(f"--window {window} is out of range. Give a duration such as 5m, or a count.")
        return cls(size, by_count)

    def __str__(self) -> str:
        return str(self.size) if self.by_count else duration_text(self.size)

    def end(self, index: int) -> int:
        """Return the first time or place after a window."""
        return (index + 1) * self.size

    def borders(self, index: int, records: int | None = None) -> dict[str, Any]:
        """Return the fields that place a window in the outputs. `records` shortens a last count window."""
        start = index * self.size
        if self.by_count:
            return {"start": None, "end": None, "first": start, "last": start + (records or self.size) - 1}
        return {"start": iso(start), "end": iso(self.end(index)), "first": None, "last": None}


def duration(text: str | int | datetime.timedelta, flag: str) -> int:
    """Return the microseconds in a duration such as `90s`: a whole number of milliseconds, ten years at most."""
    micros = -1
    if isinstance(text, datetime.timedelta):
        micros = text // datetime.timedelta(microseconds=1)
    elif match := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)(ms|[smhdw])|0", str(text).strip()):
        micros = round(float(match[1]) * _UNITS[match[2]]) if match[1] else 0
    if not 0 <= micros <= _LONGEST or micros % 1000:
        raise SettingsError(f"{flag} {text} is not a usable duration. Give a number and a unit: 30s, 5m, 2h or 1d.")
    return micros


def duration_text(micros: int) -> str:
    """Return a duration in its largest whole unit, days at most."""
    return next(f"{micros // size}{unit}" for unit, size in _UNITS.items() if unit != "w" and micros % size == 0)


def iso(micros: int) -> str:
    """Return a time in ISO 8601."""
    return (EPOCH + datetime.timedelta(microseconds=int(micros))).isoformat().replace("+00:00", "Z")
