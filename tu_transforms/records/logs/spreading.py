"""From a chunk of lines, and the requests in them, to a chunk of records."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tu_transforms.records.chunk import ALONE, Chunk, Fault, loose, row_columns, take
from tu_transforms.records.limits import MAX_RECORD_BYTES
from tu_transforms.records.logs import answers, lines
from tu_transforms.records.logs.forms import REQUEST_ID, Request
from tu_transforms.records.logs.wanted import Misfit, Wanted
from tu_transforms.records.times import UTC, TimeFormat, parse_time
from tu_transforms.timestamps import NO_TIME

_ANSWERS = {*answers.ANSWERS, *answers.RESPONSES, "captureData"}
_FIELD_BYTES = 8
_MILLISECONDS = TimeFormat(format="ms")


class _Record(NamedTuple):
    columns: dict[str, Any]
    fault: Fault | None = None
    place: int = ALONE
    served: Any = None


def spread(chunk: Chunk, request_at: Callable[[int], Request | None], wanted: Wanted) -> Chunk:
    """Return a chunk with a row for each record. Those of one line share its position, and have its other fields."""
    records: list[_Record] = []
    counts = []
    fields = []
    times = []
    for row in range(len(chunk)):
        request = None if row in chunk.faults else request_at(row)
        fields.append(_shared(request, wanted) if request else {})
        times.append(_time(request.time) if request else NO_TIME)
        if request:
            found = list(_records(request, fields[-1], wanted))
        elif lines.is_tombstone(chunk, row):
            found = []
        else:
            found = [_Record({}, chunk.faults[row]) if row in chunk.faults else _Record(lines.line_at(chunk, row))]
        records += found
        counts.append(len(found))
    owners = np.repeat(np.arange(len(chunk)), counts)
    around = Chunk(
        chunk.source,
        {name: take(column, owners) for name, column in row_columns(fields).items()},
        chunk.positions[owners],
        message_times=np.array(times, np.int64)[owners],
    )
    return dataclasses.replace(
        dataclasses.replace(chunk, columns={}, faults={}).rows(owners),
        columns=row_columns([record.columns for record in records]),
        faults={row: record.fault for row, record in enumerate(records) if record.fault},
        has_schema=False,
        number_style=None,
        served=[record.served for record in records] if any(one.served is not None for one in records) else None,
        around=around,
        places=np.array([record.place for record in records], np.int64),
        ordinals=chunk.positions[0] + np.arange(len(records)),
        is_unpacked=True,
    )


def _shared(request: Request, wanted: Wanted) -> dict[str, Any]:
    """Return the fields that hold for each record. An answer is none, unless the user has named it as a column."""
    named = {name.partition(".")[0] for name in wanted.others}
    fields = {name: value for name, value in request.fields.items() if value is not None}
    return {name: value for name, value in fields.items() if name not in _ANSWERS or loose(name) in named}


def _records(request: Request, shared: dict[str, Any], wanted: Wanted) -> Iterator[_Record]:
    count = len(request.records)
    used = {name: value for name, value in shared.items() if loose(str(name)) in wanted.others}
    # A list of ids or labels beside a batch has one for each record.
    lists = {name: value for name, value in used.items() if isinstance(value, list) and len(value) == count}
    lists = lists if request.is_batch else {}
    repeated = [shared.get(REQUEST_ID), *(value for name, value in used.items() if name not in lists)]
    problem = request.problem
    if count * (_FIELD_BYTES * len(shared) + len(str(repeated))) > MAX_RECORD_BYTES:
        problem = f"an oversized request: its other fields, repeated for {count:,} records, exceed the limit of a line"
    if problem:
        yield _Record({}, Fault("malformed", problem))
        return
    served = answers.divided(request.answer, count, is_batch=request.is_batch)
    for place, record in enumerate(request.records):
        own = {name: values[place] for name, values in lists.items()}
        named = wanted.named(record)
        if isinstance(named, Misfit):
            yield _Record(own | {"instance": named.values}, Fault("shape", named.reason), place if count > 1 else ALONE)
        else:
            yield _Record(own | named, None, place if count > 1 else ALONE, served[place])


def _time(value: Any) -> int:
    """Each form has one way of writing its time, so `time_format` plays no part."""
    try:
        return parse_time(value, _MILLISECONDS if isinstance(value, int) and value < 1e14 else UTC)
    except (ValueError, OverflowError):
        return NO_TIME
