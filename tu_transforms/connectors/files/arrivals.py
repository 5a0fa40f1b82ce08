"""Which files of a followed folder are ready to be read, which never will be, and how far each has been read."""

import contextlib
import logging
import math
import os
import posixpath
import re
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tu_transforms.errors import StorageError
from tu_transforms.records.finding import NO_RECORDS, fixed_part, is_readable, mixture, refuse_tables
from tu_transforms.records.formats.readers import SEQUENTIAL, suffix_of
from tu_transforms.records.layout import listing
from tu_transforms.records.parts import head_checksum, unrotated
from tu_transforms.retry import OutageLog
from tu_transforms.storage import files
from tu_transforms.storage.files import Entry

_REPLACED = " (replaced)"
_FOLDER_AWAY_SECONDS = 86_400

_TEMPORARY = re.compile(
    r"(\.(tmp|temp|part|partial|inprogress)(\.\w+)?|/~[^/]*|/beam-temp-[^/]*/[^/]*)$", re.IGNORECASE
)
_PACKED_LOG = re.compile(r"[.-][\d-]+\.gz$")  # Its records were read before it was rotated.
_GROWING_SETTLES = 3  # A log that never rests is read this many times as seldom as a file takes to settle.
_LOG = logging.getLogger(__name__)


class _Place(NamedTuple):
    """How many records of a file were read, and what the file was like at the time."""

    size: int
    modified: float
    head: int
    records: int
    done: bool

    def is_continued_by(self, entry: Entry) -> bool:
        return entry.size >= self.size and head_checksum(entry.path, self.size) == self.head


class Bookmarks:
    """The positions of one folder. Files are stored under their names below `prefix`."""

    def __init__(self, prefix: str, stored: dict[str, Any]) -> None:
        self._prefix = prefix
        self._places = {name: _Place(*values) for name, values in stored.items()}
        self._absent_since: dict[str, float] = {}
        self.newest = max((place.modified for place in self._places.values()), default=-math.inf)
        """The last change to a file that an earlier process read."""

    def __bool__(self) -> bool:
        return bool(self._places)

    def to_json(self) -> dict[str, Any]:
        return dict(self._places)

    def is_due(self, entry: Entry, since: int | None) -> bool:
        """Say whether a file may hold unread records. New files that were last changed before `since` do not count."""
        if known := self._places.get(self._name(entry)):
            return not known.done or (known.size, known.modified) != (entry.size, entry.modified)
        if entry.modified <= self.newest and unrotated(entry.path) != entry.path:  # It was read under its first name.
            return False
        return since is None or entry.modified * 1e6 >= since

    def new_bytes(self, entry: Entry) -> int:
        known = self._places.get(self._name(entry))
        if known and known.done and known.size < entry.size:
            return entry.size - known.size
        return entry.size

    def resume(self, entry: Entry) -> int:
        """Begin a file, and return how many of its records have been read, perhaps under another name."""
        name = self._name(entry)
        head = head_checksum(entry.path, entry.size)
        known = self._places.get(name)
        if known and known.records and known.is_continued_by(entry):
            records = known.records
        else:
            records = self._before_rotation(entry) or self._before_renaming(entry, head)
            if known and known.records:
                _LOG.warning("%s was replaced by another file.", entry.path)
                if suffix_of(unrotated(name)) in SEQUENTIAL:  # A log that was rotated comes back under another name.
                    self._places[name + _REPLACED] = known
        self._places[name] = _Place(entry.size, entry.modified, head, records, False)
        return records

    def advance(self, entry: Entry, records: int) -> None:
        place = self._places[self._name(entry)]
        self._places[self._name(entry)] = place._replace(records=place.records + records)

    def finish(self, entry: Entry) -> None:
        place = self._places.get(self._name(entry), _Place(0, 0, 0, 0, False))
        self._places[self._name(entry)] = place._replace(size=entry.size, modified=entry.modified, done=True)

    def forget_absent(self, listed: Collection[Entry], now: float, patience: float) -> None:
        """Drop deleted files. Where a whole folder is missing, a mount may be away, so its files are kept for a day."""
        present = set(map(self._name, listed))
        self._absent_since = {name: self._absent_since.get(name, now) for name in self._places.keys() - present}
        folders = set(map(posixpath.dirname, present)) if self._absent_since else ()
        for name, since in self._absent_since.items():
            if now - since >= (patience if posixpath.dirname(name) in folders else _FOLDER_AWAY_SECONDS):
                del self._places[name]

    def _before_rotation(self, entry: Entry) -> int:
        name = self._name(entry)
        first = unrotated(name)
        if first == name:
            return 0
        family = re.compile(rf"{re.escape(first)}([.-][\d-]+)?({re.escape(_REPLACED)})?")
        places = (place for other, place in self._places.items() if place.records and family.fullmatch(other))
        return max((place.records for place in places if place.is_continued_by(entry)), default=0)

    def _before_renaming(self, entry: Entry, head: int) -> int:
        gone = (self._places[name] for name in self._absent_since.keys() & self._places.keys())
        alike = (
            place for place in gone if (place.size, place.modified, place.head) == (entry.size, entry.modified, head)
        )
        return max((place.records for place in alike), default=0)

    def _name(self, entry: Entry) -> str:
        return entry.path.removeprefix(self._prefix)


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
        self._pattern = pattern
        self._bookmarks = bookmarks
        self._since = since
        self._is_own = is_own
        self._settle = settle
        self._patience = patience
        self._format = format
        self._plain_folders: set[str] = set()
        with contextlib.suppress(OSError, StorageError):  # A table is refused at once, but an outage is waited for.
            self._list()
        self.waiting: dict[str, Waiting] = {}
        self.unread: list[str] = []
        self.outages = OutageLog()
        self._is_listed = False
        self._first_listed = math.inf
        self._next_listing = -math.inf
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
            found = self._list()
            self._is_listed = True
        except Exception as error:  # Each file system has errors of its own.
            self.outages.warn("list", f"Cannot list {self._pattern}: {error}. Trying again.")
            found = []
            self._is_listed = False
        else:
            self._take(found, time.monotonic())
        now = time.monotonic()
        pause = 0.1 if files.is_local(self._pattern) else 2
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
        before = self.waiting
        self.waiting = {}
        for entry in (entry for entry in entries if self._bookmarks.is_due(entry, self._since)):
            file = before.get(entry.path) or Waiting(entry, entry, now, now)
            self.waiting[entry.path] = file if file.entry == entry else Waiting(entry, file.first, file.since, now)
        self._bookmarks.forget_absent(entries, now, self._patience)
        self._report_deleted(before.values(), found, now)
        self._report_foreign([entry for entry in foreign if entry.modified > self._foreign_after], now)

    def _report_deleted(self, waited: Iterable[Waiting], found: list[Entry], now: float) -> None:
        """Report the files that had settled and are gone unread. One of the same size may be one under a new name."""
        paths = {entry.path for entry in found}
        sizes = {file.entry.size for file in self.waiting.values()} | {0}
        for file in waited:
            had_settled = file.trouble == "unreachable" or now - file.unchanged_since >= self._settle
            if had_settled and file.entry.path not in paths and file.entry.size not in sizes:
                self.give_up(file.entry.path, f"{file.entry.path} was deleted before it was read")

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
