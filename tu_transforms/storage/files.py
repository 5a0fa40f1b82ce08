"""Files on any of Beam's file systems. A path is text, never a pattern, except in `match`."""

import contextlib
import errno
import fnmatch
import functools
import glob
import io
import os
import posixpath
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from tu_transforms.errors import StorageError
from tu_transforms.settings import PathLike
from tu_transforms.storage import buckets

_BLOCK, _FETCHED_WHOLE = 1 << 20, 32 << 20
_WILDCARD = re.compile(r"[*?\[]")


class Entry(NamedTuple):
    """A file in a listing."""

    path: str
    size: int
    modified: float


def is_local(path: str) -> bool:
    return not re.match(r"[a-zA-Z][-a-zA-Z0-9+.]*://", path)


def absolute(path: PathLike) -> str:
    """Return a path that means the same from any working folder."""
    text = os.fspath(path)
    return os.path.abspath(text) if is_local(text) else text.rstrip("/")


def as_unicode(text: str) -> str:
    """Return a path, or text with one in it, with escapes for the bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def join(folder: str, *names: str) -> str:
    """Join paths with slashes, which every file system takes."""
    return posixpath.join(folder, *names)


def exists(path: str) -> bool:
    if is_local(path):
        return os.path.isfile(path)
    with buckets.system(path, "find") as system:
        return not buckets.is_root(path) and bool(system.exists(path))


def open_file(path: str) -> IO[bytes]:
    """Open a file for reading, as it is stored. A small one on a bucket is fetched once, however it is then read."""
    if is_local(path):
        return open(path, "rb")
    with buckets.system(path, "read") as system:
        file = system.open(path, compression_type="uncompressed")
        file.seek(0, os.SEEK_END)
        size, _ = file.tell(), file.seek(0)
        if size > _FETCHED_WHOLE:
            return io.BufferedReader(file, _BLOCK)
        with file:
            return io.BytesIO(file.read() if size else b"")


def access_fault(path: str, error: BaseException) -> BaseException | None:
    """Return the file system's fault, if that and not a file's content is why reading it raised an error."""
    cause = error.__cause__ or error
    if isinstance(cause, ConnectionError | TimeoutError) or getattr(cause, "errno", None) not in (None, errno.EINVAL):
        return cause
    try:
        with open_file(path) as file:
            while file.read(_BLOCK):
                pass
    except Exception as fault:  # Each file system has errors of its own.
        return fault
    return None


def read(path: str) -> bytes:
    with open_file(path) as file:
        return file.read()


def checksum(path: str) -> int:
    with open_file(path) as file:
        return functools.reduce(lambda total, block: zlib.crc32(block, total), iter(lambda: file.read(_BLOCK), b""), 0)


def create(path: str) -> IO[bytes]:
    """Open a new file for writing, with its folders."""
    if not is_local(path):
        with buckets.system(path, "write") as system:
            return system.create(path, compression_type="uncompressed")
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return open(path, "wb")


def write(path: str, content: bytes) -> None:
    """Write a file so that a reader, or a crash, meets the old content or the new and nothing between."""
    if not is_local(path):  # An object store shows an upload only once it is complete.
        buckets.write(path, content)
        return
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with create(draft) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
        _sync_folder(folder or ".")
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Check the path, its rights and the disk.") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def remove_drafts(folder: str) -> None:
    """Delete what a killed `write` left in a folder. Nobody else may be writing there."""
    for path in glob.glob(os.path.join(glob.escape(folder), "._*.tmp")) if is_local(folder) else ():
        os.remove(path)


def move(source: str, target: str) -> None:
    """Rename a file, over any that has the name."""
    if is_local(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
        _sync_folder(os.path.dirname(target))
    else:
        buckets.move(source, target)


def remove(path: str) -> None:
    """Delete a file, or a folder with all that is in it, if it is there."""
    if not is_local(path):
        for found in [path] if exists(path) else [entry.path for entry in walk(path)]:
            buckets.remove(found)
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def walk(folder: str) -> list[Entry]:
    """List every file below a folder, sorted by path."""
    if not is_local(folder):
        return [Entry(*found) for found in buckets.listing(join(folder, ""))]
    paths, seen = list[str](), set[str]()
    for root, folders, names in os.walk(folder, followlinks=True):
        seen.add(real := os.path.realpath(root))
        inside = os.path.join(os.path.realpath(folder), "")
        links = {name: os.path.realpath(path) for name in folders if os.path.islink(path := os.path.join(root, name))}
        # A link to what is listed anyway, or to a folder above, would give its files twice.
        twice = {n for n, to in links.items() if to in seen or to.startswith(inside) or f"{real}/".startswith(f"{to}/")}
        folders[:] = sorted(set(folders) - twice)
        paths += [os.path.join(root, name) for name in names]
    return sorted(_entries(iter(paths)))


def match(pattern: str) -> list[Entry]:
    """List the files that a path, folder or glob stands for. Names with a leading dot or underscore are hidden."""
    if not is_local(pattern):
        return _match_remote(pattern)
    roots = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    fixed = len(pattern if roots == [pattern] else _fixed_folder(pattern))
    roots = [root for root in roots if not _is_skipped(root[fixed:], pattern[fixed:])]
    found = set(_entries(root for root in roots if os.path.isfile(root)))
    for folder in filter(os.path.isdir, roots):
        found.update(entry for entry in walk(folder) if not _hidden(entry.path[len(folder) :]))
    return _once(sorted(found))


def _once(entries: list[Entry]) -> list[Entry]:
    """Keep one path to each folder, and if possible its own and not a link."""
    chosen: dict[str, str] = {}
    real = {folder: os.path.realpath(folder) for folder in {os.path.dirname(entry.path) for entry in entries}}
    for folder in sorted(real, key=lambda one: (len(set(one.split("/")) - set(real[one].split("/"))), one)):
        chosen.setdefault(real[folder], folder)
    kept = set(chosen.values())
    return entries if len(kept) == len(real) else [entry for entry in entries if os.path.dirname(entry.path) in kept]


def folders_with(parent: str, name: str) -> list[str]:
    """List the folders directly in another that hold a file of that name, sorted."""
    escaped = glob.escape(parent) if is_local(parent) else parent
    return sorted(posixpath.dirname(entry.path) for entry in match(join(escaped, "*", name)))


def _match_remote(pattern: str) -> list[Entry]:
    prefix = _WILDCARD.split(pattern)[0] + "/" * buckets.is_root(pattern)
    listed = [Entry(*found) for found in buckets.listing(prefix)]
    if named := [entry for entry in listed if entry.path == pattern]:
        return named
    if inside := [entry for entry in listed if entry.path.startswith(join(pattern, ""))]:
        return [entry for entry in inside if not _hidden(entry.path[len(pattern) :])]
    fixed, found = len(_fixed_folder(pattern)), []
    for entry in listed if _WILDCARD.search(pattern) else ():
        parts = entry.path[fixed:].split("/")
        count = buckets.matched_parts(pattern[fixed:].split("/"), parts)
        if count is not None and not _is_skipped("/".join(parts[:count]), pattern[fixed:]):
            found += [] if _hidden("/".join(parts[count:])) else [entry]
    return found


def _fixed_folder(pattern: str) -> str:
    """Return the folders before a glob's first wildcard, with their last slash."""
    return pattern[: _WILDCARD.split(pattern)[0].rfind("/") + 1]


def _is_skipped(matched: str, pattern: str) -> bool:
    """Say whether a glob has passed through a hidden name that it does not ask for, such as Spark's `_temporary`."""
    asked = [part for part in pattern.split("/") if _hidden(part)]
    return any(
        _hidden(name) and not any(fnmatch.fnmatchcase(name, part) for part in asked) for name in matched.split("/")
    )


def _hidden(relative: str) -> bool:
    return any(name.startswith((".", "_")) for name in relative.split("/"))


def _entries(paths: Iterator[str]) -> Iterator[Entry]:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # Renamed since the listing.
            status = os.stat(path)
            yield Entry(path, status.st_size, status.st_mtime)


def _sync_folder(folder: str) -> None:
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
