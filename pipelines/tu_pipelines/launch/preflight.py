"""Finding the input files before a pipeline starts."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import click

from tu_transforms.connectors import addresses
from tu_transforms.errors import InputError
from tu_transforms.records.finding import find_files
from tu_transforms.records.layout import listing
from tu_transforms.records.parts import Part, plan
from tu_transforms.settings import Stated
from tu_transforms.storage import files


def find_parts(
    patterns: Sequence[str], stated: Stated, is_own: Callable[[str], bool] = lambda path: False, **counting: Any
) -> list[Part]:
    """Return the parts of the input, and name the files that are left out. `counting` is for `plan`."""
    for pattern in patterns:
        address = addresses.parse(pattern)
        if not isinstance(address, str):
            raise InputError(f"{address} is not a file. `tu monitor --follow` reads Kafka and Pub/Sub.")
    paths, unknown = find_files(patterns, stated.format, is_own)
    if unknown:
        click.echo(
            f"Left out, as their format is unknown: {listing(unknown, 3)}. --format says what files are.", err=True
        )
    return plan(paths, stated=stated, **counting)


def fingerprint(parts: Sequence[Part]) -> str:
    """Return a hash of the input's paths and sizes, and one of its content, by which a retry knows the same work.

    On a bucket, a file's time stands for its content.
    """
    entries, content = sorted(entry for part in parts for entry in part.listed), hashlib.sha256()
    for entry in entries:
        content.update(str(files.checksum(entry.path) if files.is_local(entry.path) else entry.modified).encode())
    sizes = hashlib.sha256(json.dumps([(entry.path, entry.size) for entry in entries]).encode())
    return f"{sizes.hexdigest()[:16]}-{content.hexdigest()[:16]}"


def content_of(fingerprint: str | None) -> str:
    """Return the part of a fingerprint that stays when the files get other names."""
    return (fingerprint or "").partition("-")[2]
