"""How far each file of a followed folder has been read, through growth, replacement, rotation and absence."""

import logging
import math
import posixpath
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from tu_transforms.records.formats.readers import SEQUENTIAL, suffix_of
from tu_transforms.records.parts import head_checksum, unrotated
from tu_transforms.storage.files import Entry

_REPLACED = " (replaced)"
_FOLDER_AWAY_SECONDS = 86_400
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
            records = self._before_rotation(entry)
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

    def _name(self, entry: Entry) -> str:
        return entry.path.removeprefix(self._prefix)
