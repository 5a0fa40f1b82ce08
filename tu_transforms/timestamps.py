"""Times and durations. Both are whole microseconds, and times count from the epoch in UTC."""

import datetime
import re
import zoneinfo

from tu_transforms.errors import SettingsError

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
NO_TIME = -(2**63)
SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
LONGEST = 3660 * DAY

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND, "ms": 1000}


def duration(text: str | int | datetime.timedelta, setting: str) -> int:
    """Return the microseconds in a duration such as `90s`: a whole number of milliseconds, ten years at most."""
    micros = -1
    if isinstance(text, datetime.timedelta):
        micros = text // datetime.timedelta(microseconds=1)
    elif match := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)(ms|[smhdw])|0", str(text).strip()):
        micros = round(float(match[1]) * _UNITS[match[2]]) if match[1] else 0
    if not 0 <= micros <= LONGEST or micros % 1000:
        raise SettingsError(
            f"`{setting}={text}` is not a usable duration. Give a number and a unit: 30s, 5m, 2h or 1d."
        )
    return micros


def duration_text(micros: int) -> str:
    """Return a duration in its largest whole unit, days at most."""
    return next(f"{micros // size}{unit}" for unit, size in _UNITS.items() if unit != "w" and micros % size == 0)


def iso(micros: int) -> str:
    return (EPOCH + datetime.timedelta(microseconds=int(micros))).isoformat().replace("+00:00", "Z")


def from_iso(text: str) -> int:
    return (datetime.datetime.fromisoformat(text) - EPOCH) // datetime.timedelta(microseconds=1)


def zone_named(name: str) -> datetime.tzinfo:
    """Return the zone of a name such as Europe/Paris, or of an offset such as +01:00."""
    try:
        if name.startswith(("+", "-")):
            return datetime.datetime.strptime(name, "%z").tzinfo or datetime.UTC
        return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        raise SettingsError(f"There is no time zone {name!r}. Write one as Europe/Paris or +01:00.") from None
