"""A folder, glob or bucket prefix in which files keep arriving."""

import collections
import logging
import math
import re
import time
from collections.abc import Collection, Generator
from typing import Any, NamedTuple

import numpy as np

from tu_transforms.alarms.watermark import Backlog
from tu_transforms.connectors.files.finding import fixed_part, is_readable, mixture
from tu_transforms.connectors.files.parts import head_checksum, read_after
from tu_transforms.connectors.source import Poll, Source, own_positions, parse_start
from tu_transforms.records.chunk import NO_POSITION, Chunk, Fault
from tu_transforms.records.limits import CHUNK_ROWS
from tu_transforms.retry import OutageLog
from tu_transforms.storage import files

SETTLE_SECONDS = 1.0
"""How long a file's size and time must stay the same before it is read."""
PATIENCE_SECONDS = 60.0
"""How long a file may stay unfinished, unreadable or absent before that is taken to be final."""

_MAX_CHUNKS = 16
_TEMPORARY = re.compile(r"(\.(tmp|temp|part|partial|inprogress)\.\w+|/~[^/]*|/beam-temp-[^/]*/[^/]*)$", re.IGNORECASE)
_LOG = logging.getLogger(__name__)


class _Progress(NamedTuple):
    """How far a file was read, and what it was like at the time."""

    size: int
    modified: float
    head: int
    records: int
    done: bool


class FolderSource(Source):
    """One partition. Files last changed before `start` are left out."""

    def __init__(
        self,
        pattern: str,
        *,
        positions: dict[str, Any] | None,
        start: str = "earliest",
        encoding: str | None = None,
        settle: float = SETTLE_SECONDS,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        self._pattern, self._settle, self._patience = pattern, settle, patience
        self._prefix = files.join(pattern, "")
        self._root, self._encoding = fixed_part(pattern), encoding
        stored = own_positions(positions, pattern)
        self._since: int | None = stored["since"] if stored else parse_start(start)
        self._progress = {name: _Progress(*values) for name, values in stored.get("files", {}).items()}
        self._unchanged_since: dict[files.Entry, float] = {}  # Of each file that is still to be read.
        self._stuck: set[files.Entry] = set()
        self._absent_since: dict[str, float] = {}
        self._ready: collections.deque[files.Entry] = collections.deque()
        self._reading: Generator[Chunk, None, None] | None = None
        self._first_listed = math.inf
        self._next_listing = -math.inf
        self._reachable = False
        self._outages = OutageLog()

    def poll(self, timeout: float, paused: Collection[str] = ()) -> Poll:
        """Return the next records of the files that have settled, in order of their paths."""
        chunks: list[Chunk] = []
        deadline = time.monotonic() + timeout
        while sum(map(len, chunks)) < CHUNK_ROWS and len(chunks) < _MAX_CHUNKS:
            if not self._ready and time.monotonic() >= self._next_listing:
                self._list()
            if self._ready and self._pattern not in paused:
                self._reading = self._reading or self._read(self._ready[0])
                if (chunk := next(self._reading, None)) is None:
                    self._reading = None
                    self._ready.popleft()
                elif len(chunk):
                    chunks.append(chunk)
            elif chunks:
                break
            else:
                time.sleep(min(max(deadline - time.monotonic(), 0), 0.05))
            if time.monotonic() >= deadline:
                break
        backlog, lag = {self._pattern: self._backlog()}, {self._pattern: len(self._unchanged_since)}
        return Poll([(self._pattern, chunk) for chunk in chunks], backlog, lag, self._reachable)

    def positions(self) -> dict[str, Any]:
        """Return how many records of each file were read."""
        progress = {name: list(values) for name, values in self._progress.items()}
        return {"source": self._pattern, "since": self._since, "files": progress}

    def close(self) -> None:
        if self._reading:
            self._reading.close()

    def _backlog(self) -> Backlog:
        settling = [since for entry, since in self._unchanged_since.items() if entry not in self._stuck]
        if self._ready or self._first_listed in settling:
            return Backlog.UNORDERED
        # Where files come faster than they settle one is always waiting, and windows must close all the same.
        return Backlog.ORDERED if settling or not self._reachable else Backlog.NONE

    def _name(self, entry: files.Entry) -> str:
        return entry.path.removeprefix(self._prefix)

    def _list(self) -> None:
        began = time.monotonic()
        try:
            found = files.match(self._pattern)
        except Exception as error:  # Each file system has errors of its own.
            self._outages.warn("list", f"Cannot list {self._pattern}: {error}. Trying again.")
            self._reachable = False
        else:
            self._reachable = True
            known = [entry for entry in found if is_readable(entry.path, self._pattern)]
            entries = [entry for entry in known if not _TEMPORARY.search(entry.path)]
            if mixed := mixture([entry.path for entry in entries], self._pattern):
                self._outages.warn("mixed", mixed)
            self._take(entries)
        pause = 0.1 if files.is_local(self._pattern) else 2
        self._next_listing = time.monotonic() + max(pause, 4 * (time.monotonic() - began))

    def _take(self, entries: list[files.Entry]) -> None:
        now = time.monotonic()
        if self._first_listed > now and not entries:
            _LOG.warning("%s has no record files yet. Waiting for them.", self._pattern)
        self._first_listed = min(self._first_listed, now)
        self._unchanged_since = {entry: self._unchanged_since.get(entry, now) for entry in entries if self._due(entry)}
        self._stuck.intersection_update(self._unchanged_since)
        for entry, since in self._unchanged_since.items():
            if now - since >= (self._patience if entry in self._stuck else self._settle):
                self._ready.append(entry)
        # A file that is missing from a few listings, as when a mount drops out, must not be read again on its return.
        absent = self._progress.keys() - map(self._name, entries)
        self._absent_since = {name: self._absent_since.get(name, now) for name in absent}
        for name, since in self._absent_since.items():
            if now - since >= self._patience:
                del self._progress[name]

    def _due(self, entry: files.Entry) -> bool:
        if (known := self._progress.get(self._name(entry))) is None:
            return self._since is None or entry.modified * 1e6 >= self._since
        return not known.done or (known.size, known.modified) != (entry.size, entry.modified)

    def _read(self, entry: files.Entry) -> Generator[Chunk, None, None]:
        """Yield a file's new records, counting them first so that the positions are right at every yield."""
        name, source, last_try = self._name(entry), files.as_unicode(entry.path), entry in self._stuck
        failure = None
        try:
            self._progress[name] = progress = self._resume(entry)
            for chunk in read_after(entry, progress.records, whole=last_try, root=self._root, encoding=self._encoding):
                self._progress[name] = progress = progress._replace(records=progress.records + len(chunk))
                yield chunk
        except Exception as error:  # No file, however damaged, may stop the stream.
            if not last_try:
                self._stuck.add(entry)
                return
            reason = files.as_unicode(str(error))
            failure = Fault("malformed", reason if source in reason else f"{source}: {reason}")
        progress = self._progress.get(name, _Progress(0, 0, 0, 0, False))
        self._progress[name] = progress._replace(size=entry.size, modified=entry.modified, done=True)
        del self._unchanged_since[entry]
        if failure:
            _LOG.warning("%s", failure.reason)
            yield Chunk(source, {}, np.array([NO_POSITION]), {0: failure})

    def _resume(self, entry: files.Entry) -> _Progress:
        known = self._progress.get(self._name(entry))
        records = known.records if known else 0
        if known and records and (entry.size < known.size or head_checksum(entry.path, known.size) != known.head):
            _LOG.warning("%s was replaced by another file, which is read from its start.", entry.path)
            records = 0
        return _Progress(entry.size, entry.modified, head_checksum(entry.path, entry.size), records, False)
