"""Input files: finding them, splitting them into parts, and reading a part."""

import contextlib
import dataclasses
import gzip
import itertools
import os
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, cast

import pyarrow as pa

from tu_transforms.errors import InputError, TuDriftError
from tu_transforms.io import files
from tu_transforms.io.readers import arrays, arrow, delimited, images, json_text, parquet, tfrecord
from tu_transforms.io.readers.lines import Unfinished
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import listing

_SEQUENTIAL: dict[str, Callable[..., Iterator[Chunk]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_text.read),
    **dict.fromkeys((".csv", ".tsv", ".txt"), delimited.read),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfrec"), tfrecord.read),
}
"""The formats that are read from front to back, and so can be gzipped or still growing."""
_PARQUET = (".parquet", ".parq", ".pq")
_INDEXED: dict[str, Callable[[IO[bytes], str], Iterator[Chunk]]] = {
    **dict.fromkeys(_PARQUET, parquet.read),
    **dict.fromkeys((".arrow", ".feather", ".ipc", ".arrows"), arrow.read),
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
}
_SUFFIX = re.compile(r"(\.[a-z]+)(?:-\d+-of-\d+)?(\.gz)?(?:-\d+-of-\d+)?$")
_PART_IMAGES = 512


class _Found(str):
    """A path that remembers the folder it was found from, which is what an image's id is relative to."""

    root: str


@dataclass(frozen=True)
class Part:
    """A file, some row groups of one, or some images: the unit of work that is handed to a worker."""

    path: str
    row_groups: range | None = None
    records_before: int = 0
    images: tuple[str, ...] = ()
    """The image files, of which `path` is the first."""
    root: str | None = None
    """The folder that images are named from."""
    first_position: int = 0
    """How many images of that folder come before these."""

    def chunks(self, *, whole: bool = True) -> Iterator[Chunk]:
        """Read the part. A damaged file raises InputError, and one not yet `whole` may raise Unfinished."""
        if is_image(self.path):
            root = self.root or posixpath.dirname(self.path)
            chunks = images.read(self.images or [self.path], root, self.first_position)
        else:
            chunks = self._table_chunks(whole)
        for chunk in chunks:
            yield dataclasses.replace(chunk, records_before=self.records_before)

    def _table_chunks(self, whole: bool) -> Iterator[Chunk]:
        source = files.printable(self.path)
        suffix, partitions = _suffix(source), _partitions(source)
        if not suffix:
            raise _unknown([self.path])
        with _opened(self.path) as file:
            if self.row_groups is not None:
                chunks = parquet.read(file, source, self.row_groups)
            elif suffix in _INDEXED:
                chunks = _INDEXED[suffix](file, source)
            else:
                chunks = _SEQUENTIAL[suffix](file, source, whole=whole)
            for chunk in chunks:
                added = {
                    name: pa.repeat(pa.scalar(value, pa.string()), len(chunk))
                    for name, value in partitions.items()
                    if chunk.find(name) is None
                }
                yield dataclasses.replace(chunk, columns={**chunk.columns, **added})


def is_readable(path: str, pattern: str = "") -> bool:
    """Say whether a file's name is that of a known format. A .txt is usually prose, so `pattern` must ask for it."""
    suffix = _suffix(path)
    return bool(suffix) and (suffix != ".txt" or _suffix(pattern) == suffix)


def is_image(path: str) -> bool:
    """Say whether a file's name is that of an image."""
    return path.lower().endswith(images.SUFFIXES)


def fixed_part(pattern: str) -> str:
    """Return the folder that a path, folder or glob starts from."""
    if files.is_local(pattern) and os.path.isdir(pattern):
        return pattern
    if (wildcard := re.search(r"[*?\[]", pattern)) and not (files.is_local(pattern) and os.path.exists(pattern)):
        return posixpath.dirname(pattern[: wildcard.start()])
    return posixpath.dirname(pattern) if _suffix(pattern) else pattern


def mixture(paths: Sequence[str], pattern: str) -> str | None:
    """Return what to tell a user whose pattern finds both images and tables."""
    image, tables = next(filter(is_image, paths), None), [path for path in paths if not is_image(path)]
    if image is None or not tables:
        return None
    for_images, for_tables = (
        files.join(fixed_part(pattern), "**", "*" + posixpath.splitext(path)[1]) for path in (image, tables[0])
    )
    return (
        f"{pattern} holds both images and tables ({listing([posixpath.basename(path) for path in tables], 3)}). "
        f"Give '{for_images}' for the images, or '{for_tables}' for the tables."
    )


def find_files(patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the record files that paths, folders and globs stand for, sorted, and the files of no known format."""
    found: dict[str, _Found] = {}
    matched: set[str] = set()
    for pattern in patterns:
        paths = [entry.path for entry in files.match(files.absolute(pattern))]
        if not paths:
            raise InputError(f"No file matches {pattern}. Check the path.")
        if not (readable := [path for path in paths if is_readable(path, pattern)]):
            raise _unknown(paths)
        if mixed := mixture(readable, pattern):
            raise InputError(mixed)
        root = fixed_part(files.absolute(pattern))
        for path in readable:
            found.setdefault(path, _Found(path)).root = root
        matched.update(paths)
    return [found[path] if is_image(path) else path for path in sorted(found)], sorted(matched - found.keys())


def plan(paths: Sequence[str], *, numbered: bool = False, before: int = 0) -> list[Part]:
    """Split files into parts. `numbered` counts their records first, which count windows need, from `before`."""
    parts: list[Part] = []
    images_seen: dict[str, int] = {}
    for root, group in itertools.groupby(paths, _image_root):
        if root is not None:
            names, seen = [str(path) for path in group], images_seen.get(root, 0)
            for start in range(0, len(names), _PART_IMAGES):
                some = tuple(names[start : start + _PART_IMAGES])
                parts.append(Part(some[0], None, before - seen if numbered else before, some, root, seen + start))
            images_seen[root] = seen + len(names)
            before += len(names) if numbered else 0
            continue
        for path in group:
            if _suffix(path) in _PARQUET:
                with _opened(path) as file:
                    parts += [Part(path, groups, before) for groups in parquet.pieces(file)]
                    before += parquet.count(file) if numbered else 0
            else:
                parts.append(Part(path, None, before))
                before += sum(map(len, Part(path).chunks())) if numbered and path != paths[-1] else 0
    return parts


def chunks_at(path: str, positions: Collection[int]) -> Iterator[Chunk]:
    """Read a table's file no further than needed to meet those positions."""
    parts = [Part(path)]
    if _suffix(path) in _PARQUET:
        with _opened(path) as file:
            parts = [Part(path, range(group, group + 1)) for group in parquet.groups_at(file, positions)]
    for chunk in (chunk for part in parts for chunk in part.chunks()):
        yield chunk
        if chunk.positions[-1] >= max(positions):
            return


def _image_root(path: str) -> str | None:
    if not is_image(path):
        return None
    return path.root if isinstance(path, _Found) else posixpath.dirname(path)


def _suffix(path: str) -> str:
    """Return the suffix that gives a file's format, before any shard number or .gz, or nothing if it is unknown."""
    match = _SUFFIX.search(path.lower())
    if match and (match[1] in _SEQUENTIAL or is_image(path) or (match[1] in _INDEXED and not match[2])):
        return match[1]
    return ""


def _unknown(paths: Sequence[str]) -> InputError:
    names = listing([posixpath.basename(path) for path in paths], 3)
    return InputError(
        f"The format of {names} is unknown. Names must end in {', '.join([*_INDEXED, *images.SUFFIXES])}, "
        f"or in {', '.join(_SEQUENTIAL)} with or without .gz. A .txt file is read only if the path or glob ends in it."
    )


def _partitions(path: str) -> dict[str, str | None]:
    """Return the values in the `key=value` folders that a file is directly in, as Hive and Spark write them."""
    folders = itertools.takewhile(lambda name: "=" in name[1:], reversed(path.split("/")[:-1]))
    pairs = [map(urllib.parse.unquote, folder.split("=", 1)) for folder in folders]
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in reversed(pairs)}


@contextlib.contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    match = _SUFFIX.search(path.lower())
    try:
        with files.open_file(path) as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if match and match[2] else file
    except (TuDriftError, Unfinished):
        raise
    except Exception as error:  # Given damaged bytes, the parsers of zip, NumPy and Arrow raise errors of every kind.
        cause = str(error)[:300].strip().rstrip(".") or type(error).__name__
        raise InputError(f"{path} cannot be read: {cause}. Repair the file, or take it out of the input.") from error
