"""The forms in which a line holds records. A new one is a function and a row of FORMS."""

import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tu_transforms.records.chunk import distinct, loose
from tu_transforms.records.logs import answers, debezium, sagemaker
from tu_transforms.records.logs.values import are_tensors, at, from_json, is_object, opened, tensor_rows, transposed
from tu_transforms.records.logs.wanted import Misfit, Wanted

WRAPPERS = ("request", "request_body", "raw_data", "input", "body", "payload", "data")
MOST_WRAPPERS = 3
REQUEST_ID = "request_id"
"""The field that a request's id is given as, wherever its form has it."""


@dataclass
class Request:
    """What a line holds. A record is an object, values without names, or a Misfit."""

    records: list[Any]
    is_batch: bool = True
    """Whether the records, and so the answers, have an axis of their own."""
    is_certain: bool = True
    """Whether it could not as well be an ordinary record that has a field of that name."""
    answer: Any = None
    time: Any = None
    fields: dict[str, Any] = field(default_factory=dict)
    """The line's other fields."""
    problem: str | None = None
    """Why it cannot be taken apart."""


class Form(NamedTuple):
    key: str
    read: Callable[[Any, dict[str, Any], Wanted], Request | None]
    """Takes the key's value and the fields around it. Gives None for another form, or raises ValueError."""
    is_certain: bool = True
    ids: tuple[str, ...] = ()
    times: tuple[str, ...] = ()


def _rows(value: Any, fields: dict[str, Any], wanted: Wanted) -> Request:
    if not isinstance(value, list):
        raise ValueError("it is not a list")
    if not value:
        raise ValueError("it holds no record")
    return Request([value], is_batch=False) if wanted.are_one_record(value) else Request(value)


def _instances(value: Any, fields: dict[str, Any], wanted: Wanted) -> Request:
    return (_columns if is_object(value) else _rows)(value, fields, wanted)


def _columns(value: Any, fields: dict[str, Any], wanted: Wanted) -> Request:
    """Read one tensor, or several by name. Without the axis of the batch, they are one record."""
    if isinstance(value, list):
        return _rows(value, fields, wanted)
    if not is_object(value) or not value or not all(isinstance(column, list) for column in value.values()):
        return Request([value], is_batch=False)
    if len(value) == 1 and wanted.are_one_record(*value.values()):
        return Request([value], is_batch=False)
    return _rows(transposed(value), fields, wanted)


def _tensors(value: Any, fields: dict[str, Any], wanted: Wanted) -> Request | None:
    return _columns(tensor_rows(value), fields, wanted) if are_tensors(value) else None


def _split(value: Any, fields: dict[str, Any], wanted: Wanted) -> Request:
    names, data = at(value, "columns"), at(value, "data")
    if not isinstance(data, list) or not isinstance(names, list | None):
        raise ValueError("its `columns` and its `data` must be lists")
    if names is not None:
        names = distinct(list(map(str, names)))
        data = [_by_name(names, row if isinstance(row, list) else [row]) for row in data]
    return _rows(data, fields, wanted)


def _by_name(names: list[str], row: list[Any]) -> dict[str, Any] | Misfit:
    if len(row) != len(names):
        return Misfit(row, f"it has {len(row)} values, but its request names {len(names)} columns")
    return dict(zip(names, row, strict=True))


def _instance(value: Any, fields: dict[str, Any], wanted: Wanted) -> Request | None:
    is_one = isinstance(value, list | dict) or (wanted.is_one_value and "prediction" in fields)
    return Request([value], is_batch=False) if is_one else None


def _payload(value: Any, fields: dict[str, Any], wanted: Wanted) -> Request:
    """Vertex AI logs a text for each instance and each prediction, or one for the whole of a raw request."""
    request = _body(_texts(value), wanted)
    response = _texts(fields.get("response_payload"))
    request.answer = answers.of_response(response)
    request.is_certain = not isinstance(value, dict) or request.is_batch
    return request


def _texts(value: Any) -> Any:
    if not isinstance(value := opened(value), list):
        return value
    items = list(map(opened, value))
    names = items[0].keys() if len(items) == 1 and is_object(items[0]) else set()
    return items[0] if names & {*_SEVERAL, "predictions", "outputs"} else items


def _capture(value: Any, fields: dict[str, Any], wanted: Wanted) -> Request:
    body = sagemaker.body(at(value, "endpointInput"))
    request = _lines(body, wanted) if isinstance(body, sagemaker.Lines) else _body(body, wanted)
    with contextlib.suppress(ValueError):
        request.answer = response = sagemaker.body(at(value, "endpointOutput"))
        if isinstance(response, dict):
            inner = answers.of_response(response)
            request.answer = response if inner is None and "error" not in response else inner
    return request


def _lines(lines: sagemaker.Lines, wanted: Wanted) -> Request:
    has_header = len(lines) > 1 and set(map(loose, wanted.columns)) <= set(map(loose, lines[0]))
    rows: list[Any] = lines[has_header:]
    if not wanted.has_text:  # Else a code such as 007 has to stay text, and numbers are read where they are wanted.
        rows = [list(map(sagemaker.typed, row)) for row in rows]
    if has_header:
        return _split({"columns": lines[0], "data": rows}, {}, wanted)
    return _rows([row[0] if len(row) == 1 and wanted.is_one_value else row for row in rows], {}, wanted)


def _body(value: Any, wanted: Wanted) -> Request:
    """Read what is known to be the whole of a request: one of the forms, a list of records, or one record."""
    if isinstance(value, list):
        return _rows(value, {}, wanted)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = from_json(value)  # This raises, with the place of the damage.
    is_record = is_object(value) and set(map(loose, wanted.columns)) <= set(map(loose, value)) - _SEVERAL
    request = None if is_record or not is_object(value) else _within(value, {}, wanted, 1)
    if request and request.problem:
        raise ValueError(request.problem)
    return replace(request, is_certain=True) if request else Request([value], is_batch=False)


def _change(value: Any, fields: dict[str, Any], wanted: Wanted) -> Request | None:
    rows = debezium.rows(fields)
    return None if rows is None else Request(rows, is_batch=False)


FORMS = (
    Form(  # SageMaker's data capture
        "captureData",
        _capture,
        ids=("eventMetadata.inferenceId", "eventMetadata.eventId"),
        times=("eventMetadata.inferenceTime",),
    ),
    Form("request_payload", _payload, times=("logging_time",)),  # Vertex AI's request-response logging
    Form("dataframe_split", _split),  # MLflow
    Form("dataframe_records", _rows),  # MLflow
    Form("inputs", _tensors, ids=("response.id",)),  # The Open Inference Protocol
    Form("op", _change, times=("ts_ms", "source.ts_ms")),  # Debezium
    Form("instances", _instances, is_certain=False),  # TensorFlow Serving's rows, Vertex AI, KServe and MLflow
    Form("inputs", _columns, is_certain=False),  # TensorFlow Serving's columns, and MLflow
    Form("instance", _instance, is_certain=False),  # Vertex AI's batch predictions
)
KEYS = frozenset(form.key for form in FORMS)
_SEVERAL = KEYS - {"op", "instance"}
MENTION = re.compile(rf'^\s*\{{(?s:.*?)"({"|".join(sorted(KEYS))})\\*"\s*:')
"""Matches the text of an object that may hold one of the forms."""


def request_in(line: dict[str, Any], wanted: Wanted) -> Request | None:
    """Return the request or the event that a line holds, or None if it has none of the forms."""
    return _within(line, {}, wanted, 0)


def _within(holder: dict[str, Any], outer: dict[str, Any], wanted: Wanted, depth: int) -> Request | None:
    holder = {name: _plain(value) for name, value in holder.items() if value is not None}
    fields = holder | outer
    for form in FORMS:
        if form.key in holder and (request := _read(form, holder, fields, wanted)):
            return _completed(request, form.key, holder, fields, form)
    for name in WRAPPERS if depth < MOST_WRAPPERS else ():
        inner = holder.get(name)
        text = inner.decode(errors="replace") if isinstance(inner, bytes) else inner
        if isinstance(text, str) and MENTION.match(text):
            try:
                inner = from_json(text)
            except ValueError as error:
                return _completed(Request([], problem=f"{name}: it is not JSON: {error}"), name, holder, fields)
        around = {other: value for other, value in fields.items() if other != name}
        if isinstance(inner, dict) and (request := _within(inner, around, wanted, depth + 1)):
            request.is_certain |= isinstance(text, str)
            return _completed(request, name, holder, fields)
    return None


def _read(form: Form, holder: dict[str, Any], fields: dict[str, Any], wanted: Wanted) -> Request | None:
    try:
        request = form.read(holder[form.key], fields | holder, wanted)
    except ValueError as error:
        request = Request([], problem=f"{form.key}: {error}")
    if request:
        request.is_certain &= form.is_certain
    return request


def _completed(
    request: Request, key: str, holder: dict[str, Any], fields: dict[str, Any], form: Form | None = None
) -> Request:
    """Add what lies beside a request. Only beside a single record does the request itself stay among the fields."""
    request.fields |= {name: value for name, value in fields.items() if name != key or len(request.records) == 1}
    if request.answer is None:
        request.answer = answers.answer_in(holder)
    if form:
        request.fields[REQUEST_ID] = _first(at(fields, path) for path in (REQUEST_ID, *form.ids))
        request.time = _first(at(fields, path) for path in form.times)
    return request


def _first(values: Iterable[Any]) -> Any:
    return next((value for value in values if value not in (None, "")), None)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value
