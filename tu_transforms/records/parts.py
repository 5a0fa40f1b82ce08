"""Splitting input files into parts, and reading a part."""

import bisect
import collections
import dataclasses
import itertools
import posixpath
import re
import urllib.parse
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.finding import Found
from tu_transforms.records.formats import image_files, tables
from tu_transforms.records.formats.readers import (
    INDEXED,
    PARQUET,
    SEQUENTIAL,
    is_image,
    opened,
    suffix_of,
    unknown_format,
)
from tu_transforms.records.limits import CHUNK_BYTES
from tu_transforms.records.logs import lines
from tu_transforms.settings import UNSTATED, Stated
from tu_transforms.storage import files

_PART_IMAGES = 512
_PART_ROWS = 50_000
_HEAD_BYTES = 4096
_ROTATED = re.compile(r"(.+\.(?:jsonl|ndjson|csv|tsv))[.-]\d[\d-]*")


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
    stated: Stated = UNSTATED
    listed: tuple[files.Entry, ...] = ()
    """Its files as they were found. Of a file in several parts, only the first part has it."""
    unpack: Callable[[Chunk], Chunk] | None = None
    """Takes a log's requests apart as they are read, so that their records can be numbered."""
    view: Callable[[IO[bytes]], IO[bytes]] | None = None
    """Gives the bytes to read, if not all of the file are."""

    def chunks(self, *, whole: bool = True) -> Iterator[Chunk]:
        """Read the part. A damaged file raises InputError, and one not yet `whole` may raise Unfinished."""
        if is_image(self.path, self.stated.format):
            root = self.root or posixpath.dirname(self.path)
            chunks = image_files.read(self.images or [self.path], root, self.first_position)
        else:
            chunks = self._table_chunks(whole)
        before = self.records_before
        for chunk in chunks:
            records = self.unpack(chunk) if self.unpack else chunk
            if len(records):
                yield dataclasses.replace(records, records_before=before)
            before += len(records) - len(chunk)

    def _table_chunks(self, whole: bool) -> Iterator[Chunk]:
        source = files.as_unicode(self.path)
        suffix = suffix_of(unrotated(source), self.stated.format)
        partitions = _partitions(source)
        if not suffix:
            raise unknown_format([self.path])
        with opened(self.path, suffix) as stored:
            file = self.view(stored) if self.view else stored
            if self.row_groups is not None:
                chunks = tables.read_parquet(file, source, self.row_groups)
            elif suffix in INDEXED:
                chunks = INDEXED[suffix](file, source)
            else:
                chunks = SEQUENTIAL[suffix](file, source, whole=whole, encoding=self.stated.encoding)
            for chunk in chunks:
                added = {
                    name: pa.repeat(pa.scalar(value, pa.string()), len(chunk))
                    for name, value in partitions.items()
                    if chunk.at(name) is None
                }
                yield dataclasses.replace(chunk, columns={**chunk.columns, **added}, from_path=tuple(added))


def plan(
    paths: Sequence[Found],
    *,
    numbered: bool = False,
    before: int = 0,
    stated: Stated = UNSTATED,
    unpack: Callable[[Chunk], Chunk] | None = None,
) -> list[Part]:
    """Split files into parts. `numbered` counts their records first, which count windows need, from `before`.

    A log's records are counted as `unpack` gives them.
    """
    parts: list[Part] = []
    images_seen = collections.Counter[str]()
    for root, group in itertools.groupby(paths, lambda path: path.root if is_image(path, stated.format) else None):
        entries = [path.entry for path in group]
        if root is not None:
            seen = images_seen[root]
            first = before - seen if numbered else before
            for start in range(0, len(entries), _PART_IMAGES):
                some = tuple(entries[start : start + _PART_IMAGES])
                names = tuple(entry.path for entry in some)
                parts.append(Part(names[0], None, first, names, root, seen + start, stated, some))
            images_seen[root] += len(entries)
            before += len(entries) if numbered else 0
            continue
        for entry in entries:
            whole = Part(entry.path, None, before, stated=stated, listed=(entry,), unpack=unpack if numbered else None)
            # A small file on a bucket is not worth a request before the job starts.
            is_worth_opening = numbered or files.is_local(entry.path) or entry.size > CHUNK_BYTES
            if suffix_of(entry.path, stated.format) in PARQUET and is_worth_opening and not _is_log(whole):
                sizes = _group_sizes(entry.path)
                parts += _pieces(whole, sizes)
                before += sum(sizes) if numbered else 0
            else:
                parts.append(whole)
                before += sum(map(len, whole.chunks())) if numbered and entry.path != paths[-1] else 0
    return parts


def _is_log(part: Part) -> bool:
    """Say whether the rows of a Parquet file are not its records, so that its footer does not count those."""
    if part.unpack is None:
        return False
    with opened(part.path) as file:
        if not lines.has_log_column(pq.read_schema(file).names):
            return False
    return any(chunk.around is not None for chunk in itertools.islice(part.chunks(), 1))


def _group_sizes(path: str) -> list[int]:
    with opened(path) as file:
        return tables.group_sizes(pq.read_metadata(file))


def _pieces(whole: Part, sizes: Sequence[int]) -> Iterator[Part]:
    """Split a Parquet file's row groups into runs that are worth a worker's while."""
    start = rows = 0
    for end, size in enumerate(sizes, 1):
        rows += size
        if rows >= _PART_ROWS or end == len(sizes):
            yield dataclasses.replace(whole, row_groups=range(start, end), listed=() if start else whole.listed)
            start = end
            rows = 0


def chunks_at(path: str, positions: Collection[int], stated: Stated) -> Iterator[Chunk]:
    """Read a table's file no further than needed to meet those positions."""
    parts = [Part(path, stated=stated)]
    if suffix_of(path, stated.format) in PARQUET:
        ends = list(itertools.accumulate(_group_sizes(path)))
        groups = {bisect.bisect(ends, position) for position in positions} - {len(ends)}
        parts = [Part(path, range(group, group + 1), stated=stated) for group in sorted(groups)]
    for chunk in (chunk for part in parts for chunk in part.chunks()):
        yield chunk
        if chunk.positions[-1] >= max(positions):
            return


def _partitions(path: str) -> dict[str, str | None]:
    """Return the values in the `key=value` folders that a file is directly in, as Hive and Spark write them."""
    folders = itertools.takewhile(lambda name: "=" in name[1:], reversed(path.split("/")[:-1]))
    pairs = [map(urllib.parse.unquote, folder.split("=", 1)) for folder in folders]
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in reversed(pairs)}


def unrotated(path: str) -> str:
    """Return the name that a log had before it was rotated to one like `a.jsonl.1`. Any other name stays."""
    return found[1] if (found := _ROTATED.fullmatch(path)) else path


def head_checksum(path: str, size: int) -> int:
    """Return a checksum of how a file began when it had `size` bytes, which appending does not change."""
    with files.open_file(path) as file:
        return zlib.crc32(file.read(min(size, _HEAD_BYTES)))
