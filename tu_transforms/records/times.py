"""Event times, as microseconds since the epoch in UTC. The machine's own time zone plays no part."""

import contextlib
import datetime
import decimal
import re
import time
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from tu_transforms.errors import SettingsError
from tu_transforms.records.chunk import Column, Fault, Faults, cell
from tu_transforms.settings import ColumnSettings
from tu_transforms.timestamps import DAY, EPOCH, NO_TIME, SECOND, zone_named

_MICROSECOND = datetime.timedelta(microseconds=1)
# From the year 1000 to the year 9900, so that the borders of a record's window are dates too.
_EARLIEST = -30_610_224_000_000_000
_LATEST = 250_246_627_200_000_000
_YEAR = 365.25 * 86_400
UNITS = {
    "s": (Fraction(SECOND), 0),
    "ms": (Fraction(1000), 0),
    "us": (Fraction(1), 0),
    "ns": (Fraction(1, 1000), 0),
    "excel": (Fraction(DAY), -25_569 * DAY),
    "ticks": (Fraction(1, 10), -719_162 * DAY),
}
"""The microseconds in each unit that `time_format` can name, and the time from which it counts."""
# From 1980 to 2100 the epoch units do not overlap, and spreadsheet dates and most dates in digits fall between them.
_PLAUSIBLE = 10 * _YEAR, 130 * _YEAR
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ELAPSED = 10_000  # So small a number can only count seconds from some start.
_TICKS = 6.24e17, 6.63e17  # .NET's count from 1980 to 2100, which in nanoseconds is about 1990.
_TEN_DIGITS = re.compile(r"(\d{4}|\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])([0-5]\d)?")
_NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d*)?([eE][+-]?\d{1,2})?")
_NOT_A_TIME = "is not a time that can be read one way only; write ISO 8601, or give `time_format`"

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


@dataclass(frozen=True)
class TimeFormat:
    """The zone of times that have none, and a `strptime` format or one of the UNITS."""

    zone: str = ColumnSettings.timezone
    format: str | None = None

    def __post_init__(self) -> None:
        zone_named(self.zone)
        try:
            pattern = self.format not in UNITS and self.format
            if pattern and datetime.datetime.strptime(EPOCH.strftime(pattern), pattern).year != 1970:
                raise ValueError
        except (ValueError, re.error):
            raise SettingsError(
                f"`time_format` is {self.format!r}. Write one such as '%d/%m/%Y %H:%M', or a unit: {', '.join(UNITS)}."
            ) from None


UTC = TimeFormat()


def to_times(column: Column, name: str, clock: TimeFormat = UTC) -> tuple[np.ndarray, Faults]:
    """Return each row's time, NO_TIME where it has none, and the faults of the values that are not times."""
    if isinstance(column, pa.Array) and 0 < column.null_count < len(column):
        rows = np.flatnonzero(column.is_valid())
        times = np.full(len(column), NO_TIME)
        times[rows], found = to_times(column.drop_null(), name, clock)
        return times, {int(rows[place]): fault for place, fault in found.items()}
    plain = _all_at_once(column, clock)
    if plain is not None and ((plain >= _EARLIEST) & (plain <= _LATEST)).all():
        return plain, {}
    if isinstance(column, pa.TimestampArray):  # Python's own times end at microseconds.
        column = column.cast(pa.timestamp("us", column.type.tz and "UTC"), safe=False)
    times = np.full(len(column), NO_TIME)
    faults = {}
    for row in range(len(column)):
        value = cell(column, row)
        try:
            times[row] = parse_time(value, clock)
        except (ValueError, OverflowError) as error:
            why = f"does not match `time_format={clock.format}`" if clock.format else _NOT_A_TIME
            faults[row] = Fault("time", f"{name}: {str(value)[:40]!r} {error if isinstance(error, Unclear) else why}")
    return times, faults


def parse_time(value: Any, clock: TimeFormat = UTC) -> int:
    """Return the time that one value stands for, NO_TIME for an empty one, or raise ValueError."""
    if isinstance(value, np.generic):
        value = (value.astype("datetime64[us]") if isinstance(value, np.datetime64) else value).item()
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        value = value.strip()
        if _NUMBER.fullmatch(value) and clock.format in (None, *UNITS):
            value = decimal.Decimal(value)
    if not isinstance(value, str | datetime.date | int | float | decimal.Decimal | None) or isinstance(value, bool):
        raise ValueError(value)
    if value in (None, "") or value != value:
        return NO_TIME
    if isinstance(value, datetime.date):
        micros = _from_date(value, zone_named(clock.zone))
    elif clock.format and clock.format not in UNITS:
        text = value if isinstance(value, str) else str(value).removesuffix(".0")
        micros = _from_date(datetime.datetime.strptime(text, clock.format), zone_named(clock.zone))
    elif isinstance(value, str):
        micros = _from_text(value, zone_named(clock.zone))
    else:
        micros = _from_number(Fraction(value), clock.format or _unit_of(float(value)), clock)
    if not _EARLIEST <= micros <= _LATEST:
        raise Unclear("is before the year 1000 or after 9899, so it seems to stand for no time; give the real one")
    return micros


def _from_text(text: str, zone: datetime.tzinfo) -> int:
    """Read ISO 8601, or a date with the year first or the month by name. The parser would guess at any other."""
    if len(text) > _LONGEST:
        raise ValueError(text)
    if not _ISO.fullmatch(text):
        if place := _PLACE.search(text):
            text = text[: place.start()]
            try:
                zone = zone_named(place[1])
            except SettingsError:
                raise Unclear(f"has the unknown zone {place[1]}; write an offset") from None
        for pattern, plain in _RESPELLINGS:
            text = re.sub(pattern, plain, text)
    if _ISO.fullmatch(text):
        return _from_date(datetime.datetime.fromisoformat(text), zone)
    text = text.upper()
    digits = sorted(map(len, re.findall(r"\d+", _CLOCK.sub(" ", text, 1))))
    is_month_named = _MONTH.search(text) and digits in ([1, 4], [2, 4])
    is_year_first = _YEAR_FIRST.match(text) and len(digits) == 3
    if not (is_month_named or is_year_first):
        raise ValueError(text)
    return _from_date(parser.parse(text, tzinfos=_offset), zone)


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise Unclear(f"has the zone {name}, which means different things in different places; write an offset")
    return seconds


def _from_date(value: datetime.date, zone: datetime.tzinfo) -> int:
    moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise Unclear(f"came twice or never in {zone}, as the clocks changed; write times with an offset")
    return (moment - EPOCH) // _MICROSECOND


def _from_number(number: Fraction, unit: str, clock: TimeFormat) -> int:
    micros = number * UNITS[unit][0] + UNITS[unit][1]
    if unit != "excel":
        return int(micros // 1) if UNITS[unit][0] < 1 else round(micros)
    # A spreadsheet counts local days, and its fractions stand for whole milliseconds.
    return _from_date(EPOCH.replace(tzinfo=None) + round(micros / 1000) * 1000 * _MICROSECOND, zone_named(clock.zone))


def _unit_of(number: float) -> str:
    """Return the epoch unit of a number that can be nothing else."""
    if 0 <= number < _ELAPSED:
        return "s"
    digits = f"{number:.0f}"
    is_date = len(digits) == 10 and _TEN_DIGITS.fullmatch(digits) and number > time.time() + _YEAR
    is_ticks = _TICKS[0] < number < _TICKS[1]
    for unit, scale in _PER_SECOND.items():
        if _PLAUSIBLE[0] <= number / scale < _PLAUSIBLE[1] and not (is_date or is_ticks):
            return unit
    raise Unclear(
        "is a number that could be several times; give `time_format` with a pattern such as %Y%m%d%H, "
        f"or with its unit: {', '.join(UNITS)}"
    )


def _all_at_once(column: Column, clock: TimeFormat) -> np.ndarray | None:
    """Return the times of a column that holds one plain kind of them."""
    if isinstance(column, list) or (isinstance(column, pa.Array) and column.null_count):
        return None
    if isinstance(column, pa.StringArray | pa.LargeStringArray):
        if clock.format not in (None, *_PER_SECOND) or pc.match_substring_regex(column, r"[T ]\d\d-").true_count:
            return None
        for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.int64()):
            with contextlib.suppress(pa.ArrowInvalid):
                column[:1].cast(kind)  # Arrow is slow to fail on a whole column.
                return _all_at_once(column.cast(kind), clock)
        return None
    values = column.to_numpy(zero_copy_only=False) if isinstance(column, pa.Array) else column
    if values.ndim != 1 or not len(values):
        return None
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]")
        is_utc = clock.zone == "UTC" or (isinstance(column, pa.TimestampArray) and column.type.tz)
        return values.astype(np.int64) if is_utc else _in_zone(values, clock.zone)
    if values.dtype.kind not in "if":
        return None
    low, high = float(values.min()), float(values.max())
    now = time.time()
    for unit, scale in _PER_SECOND.items():  # Recent times have no second meaning.
        if clock.format in (None, unit) and low >= 25 * _YEAR * scale and high <= (now + _YEAR) * scale:
            values = values.astype(np.int64 if values.dtype.kind == "i" else np.float64)
            scaled = values // 1000 if unit == "ns" else values * (SECOND // scale)
            return scaled if scaled.dtype.kind == "i" else np.rint(scaled).astype(np.int64)
    return None


def _in_zone(values: np.ndarray, zone: str) -> np.ndarray | None:
    """Return None where Arrow cannot tell: as the clocks change, and after 2037, where its tables of zones end."""
    with contextlib.suppress(pa.ArrowInvalid):
        if (values < np.datetime64("2037")).all():
            return np.asarray(pc.assume_timezone(pa.array(values), zone).cast(pa.int64()))
    return None
