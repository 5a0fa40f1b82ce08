"""Reading what is new in a file that may still grow.

A long log is read as its first lines, which say how it is written, and then as the lines that follow a mark.
"""

import dataclasses
import io
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats import image_files
from tu_transforms.records.formats.lines import Unfinished
from tu_transforms.records.formats.readers import is_image, suffix_of
from tu_transforms.records.parts import Part, unrotated
from tu_transforms.settings import Stated
from tu_transforms.storage import files

_HEAD_BYTES = 1 << 18
_BLOCK = 1 << 20
_MOST_LOGS = 256
_OBJECT_ON_ITS_LINE = re.compile(rb"[^\n\x00\[]*\{[^\x00\n]*\}\s*\n")
_TABLES = (".csv", ".tsv")


class _Mark(NamedTuple):
    """The end of a record, and how many records and lines lie before it."""

    offset: int = 0
    records: int = 0
    lines: int = 0


@dataclasses.dataclass
class _Log:
    """A look at a file's times may run ahead of its reading, so the last two marks are kept."""

    checksum: int
    head: _Mark
    marks: list[_Mark]


class Logs:
    """Reads files from a number of records on. Its marks are not saved, so after a start each log is parsed once."""

    def __init__(self, root: str, stated: Stated) -> None:
        self._root = root
        self._stated = stated
        self._logs: dict[str, _Log] = {}

    def read_after(self, entry: files.Entry, records: int, *, whole: bool) -> Iterator[Chunk]:
        """Yield what follows a file's first `records`. An unfinished last record counts only if the file is `whole`.

        Skipped chunks come out empty, so that the caller keeps control during a long skip.
        """
        whole = whole and entry.size == sum(now.size for now in files.match(entry.path) if now.path == entry.path)
        log = None if whole or entry.size < 2 * _HEAD_BYTES else self._log(entry.path)
        if log:
            yield from self._from_mark(entry, log, records)
            return
        for chunk in Part(entry.path, root=self._root, stated=self._stated).chunks(whole=whole):
            if is_image(entry.path, self._stated.format):
                if not whole and (chunk.faults or not image_files.is_complete(chunk.columns["image"][0].as_py())):
                    raise Unfinished(f"{entry.path} is not a whole image")
                # Arrivals have no stable place in their folder.
                chunk = dataclasses.replace(chunk, source=files.as_unicode(entry.path))
            skip = min(records, len(chunk))
            records -= skip
            yield dataclasses.replace(chunk.between(skip, len(chunk)), has_schema=False)

    def _from_mark(self, entry: files.Entry, log: _Log, records: int) -> Iterator[Chunk]:
        head = log.head
        usable = [mark for mark in log.marks if mark.records <= records and mark.offset <= entry.size]
        mark = max(usable, default=head)
        reached = 0
        unfinished = None
        try:
            for chunk in self._spliced(entry.path, head.offset, mark.offset, entry.size):
                positions = chunk.positions + mark.records - head.records
                lines = [line + mark.lines - head.lines for line in chunk.lines or ()]
                reached = int(positions[-1]) + 1
                moved = dataclasses.replace(chunk, positions=positions, lines=lines, has_schema=False)
                yield moved.between(min(max(records - int(positions[0]), 0), len(chunk)), len(chunk))
        except Unfinished as error:
            unfinished = error
        if end := self._last_end(entry.path, mark, entry.size):
            log.marks = [mark, end._replace(records=reached)]
        if unfinished:
            raise unfinished

    def _log(self, path: str) -> _Log | None:
        """Return what is known of a file, if it is a plain log with a record on each line."""
        suffix = suffix_of(unrotated(path), self._stated.format)
        if suffix not in (".jsonl", ".ndjson", *_TABLES):
            return None
        with files.open_file(path) as file:
            start = file.read(_HEAD_BYTES)
        log = self._logs.pop(path, None)
        if log is None or log.checksum != zlib.crc32(start):
            is_plain = b"\0" not in start and (suffix in _TABLES or _OBJECT_ON_ITS_LINE.match(start))
            head = self._last_end(path, _Mark(), start.rfind(b"\n") + 1) if is_plain else None
            if head is None:
                return None
            count = sum(map(len, self._spliced(path, head.offset, 0, 0)))
            log = _Log(zlib.crc32(start), head._replace(records=count), [])
        self._logs[path] = log
        if len(self._logs) > _MOST_LOGS:
            del self._logs[next(iter(self._logs))]
        return log

    def _last_end(self, path: str, mark: _Mark, size: int) -> _Mark | None:
        """Return the end of the last whole line after a mark, unless a cell in quotes may go on past it."""
        found = None
        lines, quotes, is_open = mark.lines, 0, False
        last = b""
        with files.open_file(path) as file:
            file.seek(mark.offset)
            for offset in range(mark.offset, size, _BLOCK):
                block = file.read(min(_BLOCK, size - offset))
                rest = (last + block).replace(b"\r\n", b"")
                # A lone carriage return ends a line that is not counted here.
                if b"\r" in (rest if offset + _BLOCK >= size else rest[:-1]):
                    return None
                last = block[-1:]
                lines += block.count(b"\n")
                if end := block.rfind(b"\n") + 1:
                    found = _Mark(offset + end, 0, lines)
                    is_open = bool((quotes + block.count(b'"', 0, end)) % 2)
                quotes += block.count(b'"')
        return None if is_open and suffix_of(unrotated(path), self._stated.format) in _TABLES else found

    def _spliced(self, path: str, head: int, start: int, end: int) -> Iterator[Chunk]:
        def splice(file: IO[bytes]) -> IO[bytes]:
            return io.BufferedReader(_Spliced(file, head, start, end))

        return Part(path, stated=self._stated, view=splice).chunks(whole=False)


class _Spliced(io.RawIOBase):
    """A file's first `head` bytes, and then those from `start` to `end`."""

    def __init__(self, file: IO[bytes], head: int, start: int, end: int) -> None:
        self._file = file
        self._head = head
        self._start = start
        self._end = end
        self._place = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._head + self._end - self._start)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        place, limit = self._place, self._head
        if place >= self._head:
            place, limit = place - self._head + self._start, self._end
        self._file.seek(place)
        data = self._file.read(max(min(len(buffer), limit - place), 0))
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)
