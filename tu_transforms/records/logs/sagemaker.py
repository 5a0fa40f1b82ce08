"""The bodies in SageMaker's data capture."""

import base64
import contextlib
import csv
import io
from typing import Any

from tu_transforms.records import images
from tu_transforms.records.limits import check_values
from tu_transforms.records.logs.values import from_json


class Lines(list[list[str]]):
    """The cells of a body in CSV."""


def body(part: Any) -> Any:
    """Return what an `endpointInput` or `endpointOutput` holds, or raise ValueError."""
    if not isinstance(part, dict) or not isinstance(data := part.get("data"), str):
        raise ValueError("it has no `endpointInput` with `data`; have the endpoint capture its input")
    kind = str(part.get("observedContentType")).lower()
    encoding = str(part.get("encoding")).upper()
    if encoding == "BASE64":
        try:
            content = base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise ValueError("its `data` is not base64") from None
        if "csv" not in kind and images.encoded(content):
            return {"b64": data}
        try:
            data = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"its `data`, of type {kind[:40]!r}, is neither CSV, JSON nor an image") from None
    if "json" in kind or encoding == "JSON" or ("csv" not in kind and data.lstrip().startswith(("{", "["))):
        return _json(data, by_line="jsonl" in kind)
    check_values(data.replace("\n", ",").encode(errors="replace"))
    try:
        return Lines(filter(None, csv.reader(io.StringIO(data.strip(), newline=""), skipinitialspace=True)))
    except csv.Error as error:
        raise ValueError(f"its `data` is not CSV: {error}") from None


def _json(text: str, *, by_line: bool) -> Any:
    if by_line:
        text = "[" + ",".join(filter(str.strip, text.split("\n"))) + "]"
    try:
        return from_json(text)
    except ValueError as error:
        raise ValueError(f"its `data` is not JSON: {error}") from None


def typed(cell: str) -> Any:
    """Return the number that a cell spells, or else its text. An empty cell is None."""
    if "_" not in cell:  # Python would read 1_0 as ten.
        with contextlib.suppress(ValueError):
            return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
    return cell or None
