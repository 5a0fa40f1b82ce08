"""A folder, glob or bucket prefix in which files keep arriving."""

import itertools
import math
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from typing import Any

import numpy as np

from tu_transforms.alarms.watermark import Backlog
from tu_transforms.connectors.files.arrivals import Arrivals, Bookmarks, Waiting
from tu_transforms.connectors.source import Poll, Source, own_positions, parse_start
from tu_transforms.records.chunk import NO_POSITION, Chunk, Fault
from tu_transforms.records.finding import fixed_part
from tu_transforms.records.formats.lines import Unfinished
from tu_transforms.records.growing import Logs
from tu_transforms.records.limits import CHUNK_ROWS, POLL_CHUNKS
from tu_transforms.settings import UNSTATED, Stated
from tu_transforms.storage import files
from tu_transforms.threads import in_parallel

SETTLE_SECONDS = 1.0
"""How long a file's size and time must stay the same before it is read."""
PATIENCE_SECONDS = 60.0
"""How long a file may stay unfinished, damaged or absent before that is taken to be final."""

_MAX_CHUNKS = 16
_BACKLOG_FILES, _BACKLOG_BYTES = 4, 1 << 18  # Less than this is read in a moment, and so in any order.
_KEPT_BYTES = 128 << 20  # So much of a backlog's text stays parsed between the look at its times and its turn.
_Work = Generator[Chunk | None, None, None]
"""Yields None where it has no chunk yet, so that its caller keeps control."""
_Rest = tuple[int, Iterator[Chunk]] | Exception
"""How many of a file's records were read before and the chunks of the others, or why they cannot be had."""


class FolderSource(Source):
    """One partition. Files last changed before `start` are left out, and so is each path that `is_own`.

    `earliest` gives the earliest time in a chunk. With it, a backlog is first read for its times alone, and then in
    their order, so that its windows can close while it is read and none closes too soon.
    """

    def __init__(
        self,
        pattern: str,
        *,
        positions: dict[str, Any] | None,
        start: str = "earliest",
        stated: Stated = UNSTATED,
        earliest: Callable[[Chunk], float] | None = None,
        is_own: Callable[[str], bool] = lambda path: False,
        settle: float = SETTLE_SECONDS,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        self._pattern, self._earliest, self._patience = pattern, earliest, patience
        self._logs = Logs(fixed_part(pattern), stated)
        stored = own_positions(positions, pattern)
        self._since: int | None = stored["since"] if stored else parse_start(start)
        self._bookmarks = Bookmarks(files.join(pattern, ""), stored.get("files", {}))
        self._arrivals = Arrivals(pattern, self._bookmarks, self._since, is_own, settle, patience, stated.format)
        self._work: _Work | None = None
        self._unread_from: float | None = None
        self._is_reachable = False
        self._kept: dict[tuple[str, int], list[Chunk]] = {}
        self._room = 0.0

    def poll(self, timeout: float, paused: Collection[str] = ()) -> Poll:
        """Return the next records of the files that have settled."""
        chunks: list[Chunk] = []
        deadline, name, arrivals = time.monotonic() + timeout, self._pattern, self._arrivals
        while sum(map(len, chunks)) < POLL_CHUNKS * CHUNK_ROWS and len(chunks) < _MAX_CHUNKS:
            if not self._work:
                ready = arrivals.ready()
                self._work, self._is_reachable = self._read_all(ready) if ready else None, arrivals.reachable
            if self._work and name not in paused:
                try:
                    chunks += filter(None, [next(self._work)])
                except StopIteration:
                    self._work, self._unread_from = None, None
            elif chunks:
                break
            else:
                time.sleep(min(max(deadline - time.monotonic(), 0), 0.05))
            if time.monotonic() >= deadline:
                break
        unread, arrivals.unread = arrivals.unread, []
        earliest = {} if self._unread_from is None else {name: self._unread_from}
        named, lag = [(name, chunk) for chunk in chunks], {name: len(arrivals.waiting)}
        return Poll(named, {name: self._backlog()}, lag, self._is_reachable, earliest, unread)

    def positions(self) -> dict[str, Any]:
        """Return how many records of each file were read."""
        return {"source": self._pattern, "since": self._since, "files": self._bookmarks.to_json()}

    def close(self) -> None:
        if self._work:
            self._work.close()

    def _backlog(self) -> Backlog:
        if self._unread_from is not None:
            return Backlog.ORDERED
        if self._work or self._arrivals.holds_older_records():
            return Backlog.UNORDERED
        # Where files come faster than they settle one is always waiting, and windows must close all the same.
        is_settling = any(not file.trouble for file in self._arrivals.waiting.values())
        return Backlog.ORDERED if is_settling or not self._is_reachable else Backlog.NONE

    def _read_all(self, ready: list[Waiting]) -> _Work:
        size = sum(self._bookmarks.new_bytes(file.entry) for file in ready)
        if not self._earliest or (len(ready) < _BACKLOG_FILES and size < _BACKLOG_BYTES):
            for file in ready:
                yield from self._read(file)
            return
        self._unread_from, self._room, held = -math.inf, _KEPT_BYTES, math.inf
        surveyed: list[tuple[list[float], Waiting]] = []
        for file, rest_of_file in zip(ready, in_parallel(_begun, map(self._rest, ready)), strict=True):
            surveyed.append(((yield from self._survey(file, rest_of_file, self._earliest)), file))
        surveyed.sort(key=lambda pair: pair[0][0])
        for number, (times, file) in enumerate(surveyed, 1):
            following = surveyed[number][0][0] if number < len(surveyed) else math.inf
            rest = iter(times[1:])
            for chunk in self._read(file):
                if chunk:
                    self._unread_from = min(next(rest, times[-1]), following, held)
                yield chunk
            if file.trouble == "unreachable" and time.monotonic() - file.since < self._patience:
                held = min(held, times[0])
        self._kept.clear()

    def _rest(self, file: Waiting) -> _Rest:
        try:
            return (records := self._bookmarks.resume(file.entry)), iter(self._chunks(file, records))
        except Exception as error:
            return error

    def _survey(
        self, file: Waiting, rest: _Rest, earliest: Callable[[Chunk], float]
    ) -> Generator[None, None, list[float]]:
        """Return the earliest time that a file still holds before each of its chunks, and after the last."""
        times: list[float] = []
        kept, room = list[Chunk](), self._room
        try:
            if isinstance(rest, Exception):
                raise rest
            records, chunks = rest
            for chunk in chunks:
                times += [earliest(chunk)] if chunk else []
                kept = [*kept, chunk] if (room := room - _text_bytes(chunk)) >= 0 else []
                yield None
            if kept:
                self._kept[file.entry.path, records], self._room = kept, room
        except Unfinished:
            pass
        except Exception:  # Reading the file will say what is wrong with it. Until then it may hold any time.
            return [-math.inf]
        return [*itertools.accumulate(reversed(times), min, initial=math.inf)][::-1]

    def _chunks(self, file: Waiting, records: int) -> Iterable[Chunk]:
        whole, kept = file.trouble == "unfinished", self._kept.pop((file.entry.path, records), None)
        return kept or self._logs.read_after(file.entry, records, whole=whole)

    def _read(self, file: Waiting) -> _Work:
        """Yield a file's new records, counting them first so that the positions are right at every yield."""
        entry, source, reason = file.entry, files.as_unicode(file.entry.path), None
        try:
            for chunk in self._chunks(file, self._bookmarks.resume(entry)):
                self._bookmarks.advance(entry, len(chunk))
                yield chunk
        except Exception as error:  # No file, however damaged, may stop the stream.
            if not self._is_final(file, error):
                yield None
                return
            reason = files.as_unicode(str(error))
            reason = reason if source in reason else f"{source}: {reason}"
        self._bookmarks.finish(entry)
        del self._arrivals.waiting[entry.path]
        if reason:
            self._arrivals.give_up(entry.path, reason.split(". ")[0].rstrip("."))
            yield Chunk(source, {}, np.array([NO_POSITION]), {0: Fault("malformed", reason)})

    def _is_final(self, file: Waiting, error: Exception) -> bool:
        """Take note of a failed try. Only damage that has stayed is final; a file system's fault never is."""
        path, now = file.entry.path, time.monotonic()
        if not isinstance(error, Unfinished) and (fault := files.access_fault(path, error)):
            self._arrivals.outages.warn("read", f"Cannot read {files.as_unicode(path)}: {fault}. Trying again.")
            if now - file.since >= self._patience:
                self._arrivals.give_up(path, f"{path} cannot be opened: {fault}")
            file.trouble, file.unchanged_since = "unreachable", now
            return False
        was_last_try, file.trouble = file.trouble == "unfinished", "unfinished"
        file.first, file.since = file.entry, now
        return was_last_try


def _begun(rest: _Rest) -> _Rest:
    """Read a file's first chunk, so that other threads can parse a backlog of small files side by side."""
    if isinstance(rest, Exception):
        return rest
    records, chunks = rest
    try:
        return records, itertools.chain(list(itertools.islice(chunks, 1)), chunks)
    except Exception as error:
        return error


def _text_bytes(chunk: Chunk) -> float:
    """Return the size of the text behind a chunk. It is infinite for one that is not worth keeping, or not compact."""
    is_compact = chunk.raw is not None and not any(isinstance(column, list) for column in chunk.columns.values())
    return max(sum(map(len, chunk.raw or ())), 1 << 16) if is_compact else math.inf
