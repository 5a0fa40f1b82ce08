"""Stored JSON, and the versions of stored formats. What is older must open, and what is newer must not be misread."""

import json
from collections.abc import Iterable
from typing import Any

from tu_transforms.errors import StorageError

OUTPUT_VERSION = 1
"""Of the rows of `scores`, `windows` and `rejected`, and of events."""


def json_lines(rows: Iterable[dict[str, Any]]) -> bytes:
    """Return rows as strict JSON, one a line."""
    return "".join(json.dumps(row, allow_nan=False, separators=(",", ":")) + "\n" for row in rows).encode()


def require_known(what: str, version: int, newest: int) -> None:
    """Raise StorageError if something was stored in a later format than the `newest` that this code knows."""
    if version > newest:
        raise StorageError(f"{what} has format version {version}, which is newer than this tu-drift. Upgrade it.")


def dumps(content: dict[str, Any], version: int) -> str:
    """Return a JSON object that states its version."""
    return json.dumps({"format_version": version} | content)


def loads(text: str | bytes, what: str, newest: int) -> dict[str, Any]:
    """Undo `dumps`, or raise StorageError. An object that states no version has the first."""
    content: dict[str, Any] = json.loads(text)
    require_known(what, content.pop("format_version", 1), newest)
    return content
