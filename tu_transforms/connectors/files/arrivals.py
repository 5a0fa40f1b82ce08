"""Which files of a followed folder are ready to be read, and which never will be."""

import contextlib
import logging
import math
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tu_transforms.connectors.files.bookmarks import Bookmarks
from tu_transforms.errors import StorageError
from tu_transforms.records.finding import NO_RECORDS, fixed_part, is_readable, mixture, refuse_tables
from tu_transforms.records.formats.readers import SEQUENTIAL, suffix_of
from tu_transforms.records.layout import listing
from tu_transforms.records.parts import unrotated
from tu_transforms.retry import OutageLog
from tu_transforms.storage import files
from tu_transforms.storage.files import Entry

_TEMPORARY = re.compile(
    r"(\.(tmp|temp|part|partial|inprogress)(\.\w+)?|/~[^/]*|/beam-temp-[^/]*/[^/]*)$", re.IGNORECASE
)
_PACKED_LOG = re.compile(r"[.-][\d-]+\.gz$")  # Its records were read before it was rotated.
_GROWING_SETTLES = 3  # A log that never rests is read this many times as seldom as a file takes to settle.
_LOG = logging.getLogger(__name__)


@dataclass
class Waiting:
    """A file with unread records, as it was last listed."""

    entry: Entry
    first: Entry
    since: float
    unchanged_since: float
    trouble: Literal["unfinished", "unreachable"] | None = None
    """Why the last try failed: by the file's content, or by its file system."""


class Arrivals:
    """Lists a folder. `settle` and `patience` are those of `FolderSource`."""

    def __init__(
        self,
        pattern: str,
        bookmarks: Bookmarks,
        since: int | None,
        is_own: Callable[[str], bool],
        settle: float,
        patience: float,
        format: str | None,
    ) -> None:
        self._pattern, self._bookmarks, self._since, self._is_own = pattern, bookmarks, since, is_own
        self._settle, self._patience, self._format = settle, patience, format
        self._plain_folders: set[str] = set()
        with contextlib.suppress(OSError, StorageError):  # A table is refused at once, but an outage is waited for.
            self._list()
        self.waiting: dict[str, Waiting] = {}
        self.unread: list[str] = []
        self.outages = OutageLog()
        self._is_listed, self._first_listed, self._next_listing = False, math.inf, -math.inf
        self._foreign: dict[Entry, float] = {}
        self._foreign_after = bookmarks.newest if bookmarks else time.time()
        self._reported: dict[str, float] = {}

    @property
    def reachable(self) -> bool:
        return self._is_listed and not any(file.trouble == "unreachable" for file in self.waiting.values())

    def holds_older_records(self) -> bool:
        """Say whether files wait that may be of any age: those that were there at the start, or failed to open."""
        now = time.monotonic()
        return any(
            now - file.since < self._patience if file.trouble == "unreachable" else file.since == self._first_listed
            for file in self.waiting.values()
            if file.trouble != "unfinished"
        )

    def ready(self) -> list[Waiting]:
        """Return the files to read now, in order of their paths. Listings never take over a fifth of the time."""
        if (began := time.monotonic()) < self._next_listing:
            return []
        try:
            found, self._is_listed = self._list(), True
        except Exception as error:  # Each file system has errors of its own.
            self.outages.warn("list", f"Cannot list {self._pattern}: {error}. Trying again.")
            found, self._is_listed = [], False
        else:
            self._take(found, time.monotonic())
        now, pause = time.monotonic(), 0.1 if files.is_local(self._pattern) else 2
        self._next_listing = now + max(pause, 4 * (now - began))
        return [file for file in self.waiting.values() if self._is_listed and self._is_ready(file, now)]

    def give_up(self, path: str, reason: str) -> None:
        """Report a file as unread, and again while it stays so."""
        if (now := time.monotonic()) - self._reported.get(path, -math.inf) >= self._patience:
            self._reported = {name: at for name, at in self._reported.items() if now - at < self._patience}
            self._reported[path] = now
            self.unread.append(files.as_unicode(reason))
            self.outages.warn("unread", self.unread[-1])

    def _list(self) -> list[Entry]:
        found = files.match(self._pattern)
        if not self._format:
            refuse_tables((entry.path for entry in found), self._plain_folders)
        if suffix_of(self._pattern) in SEQUENTIAL and files.is_local(self._pattern):
            found += files.match(self._pattern + ".1")
        if not found and self._bookmarks and files.is_local(self._pattern):
            os.listdir(fixed_part(self._pattern))  # Raises if the folder itself is away.
        return [entry for entry in found if not _TEMPORARY.search(entry.path) and not self._is_own(entry.path)]

    def _take(self, found: list[Entry], now: float) -> None:
        entries = [entry for entry in found if is_readable(unrotated(entry.path), self._pattern, self._format)]
        foreign = [entry for entry in set(found) - set(entries) if entry.size and not NO_RECORDS.search(entry.path)]
        foreign = [entry for entry in foreign if not _PACKED_LOG.search(entry.path)]
        if self._first_listed > now:
            self._first_listed = now
            if foreign:
                names = listing(sorted(entry.path for entry in foreign), 3)
                _LOG.warning("Left out, as their format is unknown: %s. `format` says what files are.", names)
            if not entries:
                _LOG.warning("%s has no record files yet. Waiting for them.", self._pattern)
                self._foreign_after = self._bookmarks.newest
        if not self._format and (mixed := mixture([entry.path for entry in entries], self._pattern)):
            self.outages.warn("mixed", mixed)
        before, self.waiting = self.waiting, {}
        for entry in (entry for entry in entries if self._bookmarks.is_due(entry, self._since)):
            file = before.get(entry.path) or Waiting(entry, entry, now, now)
            self.waiting[entry.path] = file if file.entry == entry else Waiting(entry, file.first, file.since, now)
        self._bookmarks.forget_absent(entries, now, self._patience)
        self._report_foreign([entry for entry in foreign if entry.modified > self._foreign_after], now)

    def _report_foreign(self, entries: list[Entry], now: float) -> None:
        """Report the new files of an unknown format, once they are too old to be under a temporary name."""
        since = {entry.path: at for entry, at in self._foreign.items() if at < math.inf}
        self._foreign = {entry: self._foreign.get(entry, since.get(entry.path, now)) for entry in entries}
        for entry, at in self._foreign.items():
            if now - at >= _GROWING_SETTLES * self._settle:
                self._foreign[entry] = math.inf
                self.give_up(entry.path, f"the format of {entry.path} is unknown; give `format`")

    def _is_ready(self, file: Waiting, now: float) -> bool:
        if now - file.unchanged_since >= (self._patience if file.trouble == "unfinished" else self._settle):
            return True
        is_log = file.entry.size > file.first.size and suffix_of(unrotated(file.entry.path), self._format) in SEQUENTIAL
        return is_log and not file.trouble and now - file.since >= _GROWING_SETTLES * self._settle
