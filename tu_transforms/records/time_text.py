"""Times that are written as text, and can be read in one way only."""

import datetime
import re

from tu_transforms.errors import SettingsError
from tu_transforms.timestamps import zone_named

_LONGEST = 100
_OFFSET = r"[+-]\d\d(?::?\d\d)?"
# Other programs' spellings, and what they are in ISO 8601.
_RESPELLINGS = (
    (r"^(\d{4})[-_](\d\d)[-_](\d\d)[T _-](\d\d)([-_.])(\d\d)\5(\d\d)", r"\1-\2-\3T\4:\6:\7"),  # File names.
    (r"^(\d\d/\w{3}/\d{4}):", r"\1 "),  # Web servers.
    (r"(?:GMT|UTC)([+-]\d\d:?\d\d)(?: \(.*\))?$", r"\1"),  # JavaScript.
    (r"([+-]\d{4}) (?:[A-Z]{2,5}|[+-]\d+)(?: m=\S+)?$", r"\1"),  # Go.
)
_PLACE = re.compile(r"[ \[]([A-Z]\w+/[\w/+-]+|UTC(?=\]))\]?$")
# An offset counts only after minutes. Otherwise the 12-15 of a file's name would be noon, 15 hours west of Greenwich.
_ISO = re.compile(
    rf"\d{{4}}-?(\d\d-?\d\d|W\d\d-?\d)([T _-]\d\dZ?|([T _]\d\d:?\d\d|[T _-]\d\d(:?\d\d){{2}}([.,]\d+)?)(Z|{_OFFSET})?)?"
)
_CLOCK = re.compile(rf"(?<![-\d])(\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?|\d\d? ?[AP]M)( ?{_OFFSET}\b)?")
_MONTH = re.compile("JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC")
_YEAR_FIRST = re.compile(r"\d{4}[-/.](0?[1-9]|1[0-2])[-/.]\d")


class Unclear(ValueError):
    """A value could be more than one time. The message completes a sentence that starts with the value."""


def read(text: str) -> tuple[datetime.datetime, datetime.tzinfo | None]:
    """Return a time, and the zone of the place that it names, or raise ValueError."""
    if len(text) > _LONGEST:
        raise ValueError(text)
    if _ISO.fullmatch(text):
        return datetime.datetime.fromisoformat(text), None
    zone = None
    if place := _PLACE.search(text):
        try:
            text, zone = text[: place.start()], zone_named(place[1])
        except SettingsError:
            raise Unclear(f"has the unknown zone {place[1]}; write an offset") from None
    for pattern, plain in _RESPELLINGS:
        text = re.sub(pattern, plain, text)
    return datetime.datetime.fromisoformat(text) if _ISO.fullmatch(text) else _free_form(text.upper()), zone


def _free_form(text: str) -> datetime.datetime:
    """Read a date with the year first or the month by name. The parser would guess at any other number."""
    numbers = re.findall(r"\d+", _CLOCK.sub(" ", text, 1))
    by_name = _MONTH.search(text) and sorted(map(len, numbers)) in ([1, 4], [2, 4])
    if not (by_name or (_YEAR_FIRST.match(text) and len(numbers) == 3)):
        raise ValueError(text)
    from dateutil import parser

    return parser.parse(text, tzinfos=_offset)


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise Unclear(f"has the zone {name}, which means different things in different places; write an offset")
    return seconds
