"""Files on disk and in buckets. A path is text, never a pattern, except in `match`.

The paths that come from here are divided by slashes, also on Windows, and all other code relies on that.
"""

import contextlib
import errno
import fnmatch
import glob
import io
import os
import posixpath
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from pyarrow import fs

from tu_transforms.errors import StorageError
from tu_transforms.settings import PathLike
from tu_transforms.storage import buckets

join = posixpath.join  # Every file system takes slashes.

_BLOCK = 1 << 20
_FETCHED_WHOLE = 32 << 20
_HIDING = (".", "_")
_WILDCARD = re.compile(r"[*?\[]")


class Entry(NamedTuple):
    """A file in a listing."""

    path: str
    size: int
    modified: float


def is_local(path: str) -> bool:
    return not re.match(r"[a-zA-Z][-a-zA-Z0-9+.]+://", path)


def absolute(path: PathLike) -> str:
    """Return a path that means the same from any working folder."""
    text = os.fspath(path)
    return _slashed(os.path.abspath(text)) if is_local(text) else text.rstrip("/")


def real(path: str) -> str:
    """Return a path without links."""
    return _slashed(os.path.realpath(path)) if is_local(path) else path


def located(path: str, folder: str) -> str:
    """Return a path that a user has written in a file, and that may be relative to that file's folder."""
    return _slashed(os.path.join(folder, path)) if is_local(path) else path


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def as_unicode(text: str) -> str:
    """Return a path, or text with one in it, with escapes for the bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def exists(path: str) -> bool:
    if is_local(path):
        return os.path.isfile(path)
    with buckets.reach(path, "find") as (system, name):
        return "/" in name and system.get_file_info(name).is_file


def open_file(path: str) -> IO[bytes]:
    """Open a file for reading, as it is stored. A small one on a bucket is fetched once, however it is then read."""
    if is_local(path):
        return open(path, "rb")
    with buckets.reach(path, "read") as (system, name):
        file = system.open_input_file(name)
        if file.size() > _FETCHED_WHOLE:
            return io.BufferedReader(file, _BLOCK)
        with file:
            return io.BytesIO(file.read())


def size_of(file: IO[bytes]) -> int:
    """Return the size of an open file, and go to its start."""
    file.seek(0, os.SEEK_END)
    size = file.tell()
    file.seek(0)
    return size


def access_fault(path: str, error: BaseException) -> BaseException | None:
    """Return the file system's fault, if that and not a file's content is why reading it raised an error."""
    cause = error.__cause__ or error
    if isinstance(cause, ConnectionError | TimeoutError) or getattr(cause, "errno", None) not in (None, errno.EINVAL):
        return cause
    try:
        checksum(path)
    except Exception as fault:  # Each file system has errors of its own.
        return fault
    return None


def read(path: str) -> bytes:
    """Return one version of a file. On S3 Arrow asks for its size first, and it may be replaced just then."""
    if is_local(path):
        with open_file(path) as file:
            return file.read()
    with buckets.reach(path, "read") as (system, name):
        while True:
            with system.open_input_stream(name, compression=None) as remote:
                content = remote.read()
            if system.get_file_info(name).size == len(content):
                return content


def checksum(path: str) -> int:
    total = 0
    with open_file(path) as file:
        while block := file.read(_BLOCK):
            total = zlib.crc32(block, total)
    return total


def create(path: str) -> IO[bytes]:
    """Open a new file for writing, with its folders."""
    if not is_local(path):
        with buckets.reach(path, "write") as (system, name):
            return system.open_output_stream(name, compression=None)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return open(path, "wb")


def write(path: str, content: bytes) -> None:
    """Write a file so that a reader, or a crash, meets the old content or the new and nothing between."""
    if not is_local(path):  # An object store shows an upload only once it is complete.
        with buckets.reach(path, "write"), create(path) as file:
            file.write(content)
        return
    folder, name = os.path.split(path)
    draft = join(folder, f".{name}.{uuid.uuid4().hex[:8]}.tmp")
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
    if is_local(folder):
        for path in glob.glob(os.path.join(glob.escape(folder), "._*.tmp")):
            os.remove(path)


def move(source: str, target: str) -> None:
    """Rename a file, over any that has the name."""
    if is_local(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
        _sync_folder(os.path.dirname(target))
    else:
        with buckets.reach(source, "move") as (system, name):
            system.move(name, target.partition("://")[2])


def remove(path: str) -> None:
    """Delete a file, or a folder with all that is in it, if it is there."""
    if not is_local(path):
        for entry in _in_bucket(path):
            with buckets.reach(entry.path, "delete") as (system, name):
                system.delete_file(name)
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def walk(folder: str) -> list[Entry]:
    """List every file below a folder, sorted by path."""
    if is_local(folder):
        return sorted(_entries(_below(folder)))
    return [entry for entry in _in_bucket(folder) if entry.path != folder.rstrip("/")]


def match(pattern: str) -> list[Entry]:
    """List the files that a path, folder or glob stands for. Names with a leading dot or underscore are hidden."""
    pattern = _slashed(pattern) if is_local(pattern) else pattern
    listed = _on_disk if is_local(pattern) else _in_bucket
    found = listed(pattern)
    fixed = pattern
    if _WILDCARD.search(pattern) and not (found or os.path.isdir(pattern)):
        fixed = pattern[: _WILDCARD.split(pattern)[0].rfind("/") + 1]
        found = _glob(fixed, pattern)
    asked = pattern[len(fixed) :].split("/")
    shown = sorted({entry for entry in found if not _is_hidden(entry.path[len(fixed) :], asked)})
    return _without_linked_copies(shown) if is_local(pattern) else shown


def covers(pattern: str, path: str) -> bool:
    """Say whether `match` would list a file for a pattern."""
    fixed = pattern
    if not join(path, "").startswith(join(pattern, "")):
        fixed = pattern[: _WILDCARD.split(pattern)[0].rfind("/") + 1]
    asked = pattern[len(fixed) :].split("/")
    if not path.startswith(fixed) or _is_hidden(path[len(fixed) :], asked):
        return False
    return fixed == pattern or _begins_with(path[len(fixed) :].split("/"), asked)


def folders_with(parent: str, name: str) -> list[str]:
    """List the folders directly in another that hold a file of that name, sorted."""
    escaped = glob.escape(parent) if is_local(parent) else parent
    return sorted(posixpath.dirname(entry.path) for entry in match(join(escaped, "*", name)))


def _on_disk(path: str) -> list[Entry]:
    """List the file at a path, or those below it."""
    return list(_entries([path])) if os.path.isfile(path) else walk(path)


def _in_bucket(path: str) -> list[Entry]:
    """List the files below a path, sorted, or else the file at it. A folder is not asked about, to save requests."""
    with buckets.reach(path, "list") as (system, name):
        try:
            found = system.get_file_info(fs.FileSelector(name, allow_not_found=True, recursive=True))
        except OSError:
            if not exists(path):  # Some systems refuse to list a file.
                raise
            found = []
        return sorted(_bucket_entries(path, found or [system.get_file_info(name)]))


def _glob(folder: str, pattern: str) -> list[Entry]:
    """List the files that a glob matches, and those in the folders that it matches. It has no wildcard in `folder`."""
    if is_local(pattern):
        return [entry for path in glob.glob(pattern, recursive=True) for entry in _on_disk(path)]
    parts = pattern[len(folder) :].split("/")
    if parts[0].startswith("*") or folder.startswith("gs://"):  # Arrow cannot list the subfolders of one on GCS.
        found = walk(folder)
    else:  # A glob such as 2025-03-* is spared the listing of all other months.
        with buckets.reach(folder, "list") as (system, name):
            children = system.get_file_info(fs.FileSelector(name, allow_not_found=True))
        found = list(_bucket_entries(folder, children))
        for child in children:
            if not child.is_file and fnmatch.fnmatchcase(child.base_name, parts[0]):
                found += walk(folder + child.base_name)
    return [entry for entry in found if _begins_with(entry.path[len(folder) :].split("/"), parts)]


def _begins_with(names: Sequence[str], parts: Sequence[str]) -> bool:
    """Say whether the parts of a glob match the leading names of a path."""
    if not parts or not names:
        return not parts
    if parts[0] == "**":
        return _begins_with(names, parts[1:]) or _begins_with(names[1:], parts)
    return fnmatch.fnmatchcase(names[0], parts[0]) and _begins_with(names[1:], parts[1:])


def _is_hidden(relative: str, asked: Sequence[str]) -> bool:
    """Say whether a path has a hidden name, such as Spark's `_temporary`, that no part of a glob asks for."""
    for name in relative.split("/"):
        is_asked_for = (part.startswith(_HIDING) and fnmatch.fnmatchcase(name, part) for part in asked)
        if name.startswith(_HIDING) and not any(is_asked_for):
            return True
    return False


def _below(folder: str) -> Iterator[str]:
    """Yield the files below a folder. A link to what is listed anyway, or to a folder above, is not followed."""
    inside = join(real(folder), "")
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        here = real(root)
        seen.add(here)
        for name in [name for name in folders if os.path.islink(os.path.join(root, name))]:
            target = real(os.path.join(root, name))
            if target in seen or target.startswith(inside) or f"{here}/".startswith(f"{target}/"):
                folders.remove(name)
        folders.sort()
        yield from (os.path.join(root, name) for name in names)


def _without_linked_copies(entries: list[Entry]) -> list[Entry]:
    """Keep one path to each folder, and if possible its own and not a link."""
    reals = {folder: real(folder) for folder in {os.path.dirname(entry.path) for entry in entries}}
    links = {folder: len(set(folder.split("/")) - set(reals[folder].split("/"))) for folder in reals}
    chosen: dict[str, str] = {}
    for folder in sorted(reals, key=lambda folder: (links[folder], folder)):
        chosen.setdefault(reals[folder], folder)
    kept = set(chosen.values())
    return [entry for entry in entries if os.path.dirname(entry.path) in kept]


def _entries(paths: Iterable[str]) -> Iterator[Entry]:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # Renamed since the listing.
            status = os.stat(path)
            yield Entry(_slashed(path), status.st_size, status.st_mtime)


def _bucket_entries(place: str, found: Iterable[fs.FileInfo]) -> Iterator[Entry]:
    scheme = place.partition("://")[0]
    for item in found:
        if item.is_file and not item.path.endswith("/"):
            yield Entry(f"{scheme}://{item.path}", item.size, item.mtime.timestamp())


def _sync_folder(folder: str) -> None:
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
