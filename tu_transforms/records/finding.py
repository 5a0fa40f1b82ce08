"""Finding the record files that paths, folders and globs stand for."""

import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence

from tu_transforms.errors import InputError
from tu_transforms.records.formats.readers import PARQUET, is_image, suffix_of, unknown_format
from tu_transforms.records.layout import listing
from tu_transforms.storage import files

NO_RECORDS = re.compile(
    r"(\.(md|rst|txt|pdf|html|ya?ml|toml|ini|py|sh|crc|md5|sha\d*|done|ok|lock|crdownload)|/readme|/license)$",
    re.IGNORECASE,
)
"""Documents, checksums and marks."""
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class Found(str):
    """A file's path, with its entry in the listing and the folder that it was found from, which names an image."""

    entry: files.Entry
    root: str


def is_readable(path: str, pattern: str, format: str | None) -> bool:
    """Say whether a file holds records of a known format. A .txt is usually prose, so the user must ask for it."""
    if format:
        return path.lower().endswith(".txt") or not NO_RECORDS.search(path) or path == files.absolute(pattern)
    suffix = suffix_of(path)
    return bool(suffix) and (suffix != ".txt" or suffix_of(pattern) == suffix)


def fixed_part(pattern: str) -> str:
    """Return the folder that a path, folder or glob starts from."""
    if files.is_local(pattern) and os.path.isdir(pattern):
        return pattern
    if (wildcard := re.search(r"[*?\[]", pattern)) and not (files.is_local(pattern) and os.path.exists(pattern)):
        return posixpath.dirname(pattern[: wildcard.start()])
    return posixpath.dirname(pattern) if suffix_of(pattern) else pattern


def mixture(paths: Sequence[str], pattern: str) -> str | None:
    """Return what to tell a user whose pattern finds both images and tables."""
    image = next(filter(is_image, paths), None)
    tables = [path for path in paths if not is_image(path)]
    if image is None or not tables:
        return None
    for_images, for_tables = (
        files.join(fixed_part(pattern), "**", "*" + posixpath.splitext(path)[1]) for path in (image, tables[0])
    )
    return (
        f"{pattern} holds both images and tables ({listing([posixpath.basename(path) for path in tables], 3)}). "
        f"Give '{for_images}' for the images, or '{for_tables}' for the tables."
    )


def refuse_tables(paths: Iterable[str], checked: set[str]) -> None:
    """Refuse the files of a table whose log says which of them count. Folders that are none join `checked`."""
    folders = {posixpath.dirname(path) for path in paths if suffix_of(path) in (*PARQUET, ".orc")}
    for root in {re.sub(r"(/data)?(/[^/]+=[^/]*)*$", "", folder, count=1) for folder in folders} | folders:
        if root in checked or "=" in posixpath.basename(root):
            continue
        for log, kind in _TABLE_LOGS.items():
            if files.match(files.join(glob.escape(root) if files.is_local(root) else root, log)):
                raise InputError(
                    f"{root} is a {kind} table, which is not read: its files may hold deleted or replaced records. "
                    "Export it as Parquet. If it has only ever been appended to, give `format=parquet`."
                )
        checked.add(root)


def find_files(
    patterns: Sequence[str], format: str | None = None, is_own: Callable[[str], bool] = lambda path: False
) -> tuple[list[Found], list[str]]:
    """Return the record files that paths, folders and globs stand for, sorted, and the files of no known format.

    A file that `is_own` to the monitor is left out, unless its pattern points at nothing else.
    """
    found: dict[str, Found] = {}
    matched: set[str] = set()
    for pattern in patterns:
        root = fixed_part(whole := files.absolute(pattern))
        entries = [entry for entry in files.match(whole) if not is_own(entry.path) or is_own(whole)]
        if not (paths := [entry.path for entry in entries]):
            raise InputError(f"No file matches {pattern}. Check the path.")
        if not format and paths != [whole]:
            refuse_tables(paths, set())
        if not (readable := [entry for entry in entries if is_readable(entry.path, pattern, format)]):
            raise unknown_format(paths)
        if not format and (mixed := mixture([entry.path for entry in readable], pattern)):
            raise InputError(mixed)
        for entry in readable:
            path = found.setdefault(entry.path, Found(entry.path))
            path.entry, path.root = entry, root
        matched.update(paths)
    return sorted(found.values()), sorted(matched - found.keys())
