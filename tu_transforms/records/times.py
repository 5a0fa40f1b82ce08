"""Event times, as microseconds since the epoch in UTC. The machine's own time zone plays no part."""

import contextlib
import datetime
import decimal
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.errors import SettingsError
from tu_transforms.records.chunk import Column, Fault, Faults, cell
from tu_transforms.settings import ColumnSettings
from tu_transforms.timestamps import EPOCH, NO_TIME, zone_named

_MICROSECOND = datetime.timedelta(microseconds=1)
# From the year 1000 to the year 9900, so that the borders of a record's window are dates too.
_EARLIEST, _LATEST = -30_610_224_000_000_000, 250_246_627_200_000_000
# An epoch number's unit follows from its size: 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
_UNITS = ((1e11, 1_000_000), (1e14, 1_000), (1e17, 1))
_NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d*)?([eE][+-]?\d{1,2})?")
_DATE_AS_NUMBER = re.compile(r"(19[7-9]|20\d)\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
_UNAMBIGUOUS = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d|(?=.*\b\d{4}\b).*(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)")
_NOT_A_TIME = "is not a time that can be read one way only; write ISO 8601 or an epoch number, or give `time_format`"


class _Unclear(ValueError):
    """A value could be more than one time. The message completes a sentence that starts with the value."""


@dataclass(frozen=True)
class TimeFormat:
    """The zone of times that have none, and the `strptime` format of those that are text."""

    zone: str = ColumnSettings.timezone
    format: str | None = None

    def __post_init__(self) -> None:
        self.tzinfo()
        try:
            if self.format and datetime.datetime.strptime(EPOCH.strftime(self.format), self.format).year != 1970:
                raise ValueError
        except (ValueError, re.error):
            raise SettingsError(f"`time_format` is {self.format!r}. Write one such as '%d/%m/%Y %H:%M'.") from None

    def tzinfo(self) -> datetime.tzinfo:
        return zone_named(self.zone)


UTC = TimeFormat()


def to_times(column: Column, name: str, clock: TimeFormat = UTC) -> tuple[np.ndarray, Faults]:
    """Return each row's time, NO_TIME where it has none, and the faults of the values that are not times."""
    times = None if clock.format else _all_at_once(column, clock.zone)
    if times is not None and ((times >= _EARLIEST) & (times <= _LATEST)).all():
        return times, {}
    if isinstance(column, pa.TimestampArray):  # Python's own times end at microseconds.
        column = column.cast(pa.timestamp("us", column.type.tz and "UTC"), safe=False)
    times, faults = np.full(len(column), NO_TIME), {}
    for row in range(len(column)):
        value = cell(column, row)
        try:
            times[row] = parse_time(value, clock)
        except (ValueError, OverflowError) as error:
            why = f"does not match `time_format={clock.format}`" if clock.format else _NOT_A_TIME
            faults[row] = Fault("time", f"{name}: {str(value)[:40]!r} {error if isinstance(error, _Unclear) else why}")
    return times, faults


def parse_time(value: Any, clock: TimeFormat = UTC) -> int:
    """Return the time that one value stands for, NO_TIME for an empty one, or raise ValueError."""
    if isinstance(value, np.generic):
        value = (value.astype("datetime64[us]") if isinstance(value, np.datetime64) else value).item()
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str) or (clock.format and isinstance(value, int)):
        value = _from_text(str(value).strip(), clock.format)
    if not isinstance(value, datetime.date | int | float | decimal.Decimal | None) or isinstance(value, bool):
        raise ValueError(value)
    if value is None or value != value:
        return NO_TIME
    micros = _from_date(value, clock) if isinstance(value, datetime.date) else _from_epoch(value)
    if not _EARLIEST <= micros <= _LATEST:
        raise ValueError(value)
    return micros


def _from_text(text: str, format: str | None) -> datetime.datetime | float | None:
    if not text:
        return None
    if format:
        return datetime.datetime.strptime(text, format)
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    # With the year first, or the month by name, day and month cannot be mistaken. "GMT+1" is read two ways.
    if len(text) > 100 or not _UNAMBIGUOUS.match(text := text.upper()) or re.search(r"(UTC|GMT) ?[+-]", text):
        raise ValueError(text)
    from dateutil import parser

    readings = {parser.parse(text, default=datetime.datetime(2000, day, day), tzinfos=_offset) for day in (1, 3)}
    if len(readings) > 1:  # The parser has filled in a day or a month.
        raise ValueError(text)
    return readings.pop()


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise _Unclear(f"has the zone {name}, which means different things in different places; write an offset")
    return seconds


def _from_date(value: datetime.date, clock: TimeFormat) -> int:
    moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=clock.tzinfo())
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise _Unclear(f"came twice or never in {clock.zone}, as the clocks changed; write times with an offset")
    return (moment - EPOCH) // _MICROSECOND


def _from_epoch(number: float | decimal.Decimal) -> int:
    if _DATE_AS_NUMBER.fullmatch(str(int(number))):
        raise _Unclear("could be a date or an epoch number; for a date give `time_format`, such as %Y%m%d")
    for limit, micros in _UNITS:
        if -limit < number < limit:
            return round(number * micros)
    return int(number // 1000)


def _all_at_once(column: Column, zone: str) -> np.ndarray | None:
    """Return the times of a column that holds one plain kind of them. Those without a zone are in `zone`."""
    if isinstance(column, list) or (isinstance(column, pa.Array) and column.null_count):
        return None
    if isinstance(column, pa.StringArray | pa.LargeStringArray):
        for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.int64()):
            with contextlib.suppress(pa.ArrowInvalid):
                return _all_at_once(column.cast(kind), zone)
        return None
    values = column.to_numpy(zero_copy_only=False) if isinstance(column, pa.Array) else column
    if values.ndim != 1 or not len(values):
        return None
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]")
        is_utc = zone == "UTC" or (isinstance(column, pa.TimestampArray) and column.type.tz)
        return values.astype(np.int64) if is_utc else _in_zone(values, zone)
    if values.dtype.kind not in "if" or not ((sizes := np.abs(values.astype(np.float64))) < 9e18).all():
        return None
    if any(((sizes >= 1.97e7 * scale) & (sizes < 2.1e7 * scale)).any() for scale in (1, 1e4, 1e6)):
        return None  # These may be dates written as numbers.
    values = values.astype(np.int64 if values.dtype.kind == "i" else np.float64)
    scaled = np.select(
        [sizes < limit for limit, _ in _UNITS], [values * micros for _, micros in _UNITS], values // 1000
    )
    return scaled if scaled.dtype.kind == "i" else np.rint(scaled).astype(np.int64)


def _in_zone(values: np.ndarray, zone: str) -> np.ndarray | None:
    """Return None where Arrow cannot tell: as the clocks change, and after 2037, where its tables of zones end."""
    with contextlib.suppress(pa.ArrowInvalid):
        if (values < np.datetime64("2037")).all():
            return np.asarray(pc.assume_timezone(pa.array(values), zone).cast(pa.int64()))
    return None
