"""Dividing a server's answer among the records of its request."""

import contextlib
from typing import Any

from tu_transforms.records.logs.sagemaker import Lines, typed
from tu_transforms.records.logs.values import are_tensors, opened, tensor_rows, transposed

ANSWERS = ("predictions", "outputs", "prediction")
RESPONSES = ("response", "response_body", "response_payload", "raw_prediction", "output")
_BODIES = (*RESPONSES, "body", "payload", "data")


def answer_in(holder: dict[str, Any]) -> Any:
    """Return the answer that lies beside a request, or within a response there, or None."""
    for name in ANSWERS:
        if name in holder and not _are_asked_for(holder[name]):
            return holder[name]
    for name in RESPONSES:
        if (found := of_response(opened(holder.get(name)))) is not None:
            return found
    return None


def _are_asked_for(outputs: Any) -> bool:
    """A request of the Open Inference Protocol has `outputs` too, which only name those that it wants."""
    first = outputs[0] if isinstance(outputs, list) and outputs else None
    return isinstance(first, dict) and first.keys() - {"parameters"} == {"name"}


def of_response(response: Any) -> Any:
    """Return the answer within a response. An error or a status has none."""
    if isinstance(response, list):
        return response
    if not isinstance(response, dict):
        return None
    answers = (response[name] for name in ANSWERS if name in response)
    bodies = (of_response(opened(response[name])) for name in _BODIES if name in response)
    return next(answers, next((found for found in bodies if found is not None), None))


def divided(answer: Any, count: int, *, is_batch: bool) -> list[Any]:
    """Return the answer to each of some records. If it does not have one for each, they all get None."""
    with contextlib.suppress(ValueError):
        if len(rows := _rows(answer, count, is_batch)) == count:
            return list(map(_plain, rows))
    return [None] * count


def _rows(answer: Any, count: int, is_batch: bool) -> list[Any]:
    if isinstance(answer, Lines):  # One line may also hold a value for each record.
        lines = [[opened(cell) if cell.startswith("[") else typed(cell) for cell in line] for line in answer]
        return lines[0] if len(lines) == 1 < count else lines
    if are_tensors(answer):
        answer = tensor_rows(answer)
    if isinstance(answer, dict):
        columns = {name: rows for name, rows in answer.items() if isinstance(rows, list) and len(rows) == count}
        return transposed(columns) if count > 1 or len(columns) == len(answer) else [answer]
    return answer if is_batch and isinstance(answer, list) else [answer]


def _plain(answer: Any) -> Any:
    """An only output needs no name, and an only value no list."""
    if isinstance(answer, list | dict) and len(answer) <= 1:
        return _plain(next(iter(answer.values() if isinstance(answer, dict) else answer), None))
    return {name: _plain(value) for name, value in answer.items()} if isinstance(answer, dict) else answer
