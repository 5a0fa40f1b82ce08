"""Printing a command's result."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import click

from tu_transforms.text import printable


def show(result: Any, render: Callable[[Any], str], as_json: bool) -> None:
    click.echo(json.dumps(result, indent=2) if as_json else render(result))


def table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Return cells, which may hold users' text, in columns."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
