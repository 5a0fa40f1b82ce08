"""Event times, as microseconds since the epoch in UTC."""

import datetime
import decimal
import re
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.detect.windowing import EPOCH, NO_TIME
from tu_transforms.records.chunk import Column, Fault, Faults, cell

_MICROSECOND = datetime.timedelta(microseconds=1)
# From the year 1000 to the year 9900, so that the borders of a record's window are dates too.
_EARLIEST, _LATEST = -30_610_224_000_000_000, 250_246_627_200_000_000
# An epoch number's unit follows from its size: 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
_UNITS = ((1e11, 1_000_000), (1e14, 1_000), (1e17, 1))
_NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d*)?([eE][+-]?\d{1,2})?")
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")


def to_times(column: Column, name: str) -> tuple[np.ndarray, Faults]:
    """Return each row's time, NO_TIME where it has none, and the faults of the values that are not times."""
    times = _all_at_once(column)
    if times is not None and ((times >= _EARLIEST) & (times <= _LATEST)).all():
        return times, {}
    times, faults = np.full(len(column), NO_TIME), {}
    for row in range(len(column)):
        value = cell(column, row)
        try:
            times[row] = parse_time(value)
        except (ValueError, OverflowError):
            reason = f"{name}: {str(value)[:40]!r} is not a time; write ISO 8601 or an epoch number"
            faults[row] = Fault("time", reason)
    return times, faults


def parse_time(value: Any) -> int:
    """Return the time that one value stands for, NO_TIME for an empty one, or raise ValueError."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        value = _from_text(value.strip())
    if value is None or value != value:
        return NO_TIME
    if isinstance(value, np.datetime64):
        micros = int(value.astype("datetime64[us]").astype(np.int64))
    elif isinstance(value, datetime.datetime):
        micros = ((value if value.tzinfo else value.replace(tzinfo=datetime.UTC)) - EPOCH) // _MICROSECOND
    elif isinstance(value, datetime.date):
        micros = (value - EPOCH.date()) // _MICROSECOND
    elif isinstance(value, int | float | decimal.Decimal | np.integer | np.floating) and not isinstance(value, bool):
        micros = _from_epoch(value.item() if isinstance(value, np.generic) else value)
    else:
        raise ValueError(value)
    if not _EARLIEST <= micros <= _LATEST:
        raise ValueError(value)
    return micros


def _from_text(text: str) -> datetime.datetime | float | None:
    if not text:
        return None
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return datetime.datetime.fromisoformat(_YEAR_FIRST.sub(r"\1-\2-\3", text.upper().replace(" UTC", "Z")))


def _from_epoch(number: float | decimal.Decimal) -> int:
    for limit, micros in _UNITS:
        if -limit < number < limit:
            return round(number * micros)
    return int(number // 1000)


def _all_at_once(column: Column) -> np.ndarray | None:
    if isinstance(column, list) or (isinstance(column, pa.Array) and column.null_count):
        return None
    if isinstance(column, pa.StringArray | pa.LargeStringArray):
        for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.int64()):
            try:
                return _all_at_once(column.cast(kind))
            except pa.ArrowInvalid:
                continue
        return None
    values = column.to_numpy(zero_copy_only=False) if isinstance(column, pa.Array) else column
    if values.ndim != 1 or not len(values):
        return None
    if values.dtype.kind == "M":
        return values.astype("datetime64[us]").astype(np.int64)
    if values.dtype.kind not in "if" or not (np.abs(values.astype(np.float64)) < 9e18).all():
        return None
    values = values.astype(np.int64 if values.dtype.kind == "i" else np.float64)
    sizes = [np.abs(values) < limit for limit, _ in _UNITS]
    scaled = np.select(sizes, [values * micros for _, micros in _UNITS], values // 1000)
    return scaled if scaled.dtype.kind == "i" else np.rint(scaled).astype(np.int64)
