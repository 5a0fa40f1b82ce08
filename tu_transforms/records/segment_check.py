"""Refusing a segment column in which nearly every record has a value of its own."""

from collections.abc import Iterable

from tu_transforms.errors import SettingsError

_ENOUGH = 2500  # A thousand segments that take turns have each come back by then.
_LEAST = 300
_DISTINCT = 0.9


class SegmentCheck:
    """Looks at the first records of an input."""

    def __init__(self, column: str | None) -> None:
        self._column = column
        self._seen: set[str] = set()
        self._count = 0
        self.is_done = column is None

    def add(self, segments: Iterable[str]) -> None:
        if not self.is_done:
            found = list(segments)
            self._seen.update(found)
            self._count += len(found)
            if self._count >= _ENOUGH:
                self.finish()

    def finish(self) -> None:
        """Raise SettingsError if the records so far show such a column."""
        distinct = len(self._seen)
        self.is_done = True
        self._seen = set()
        if self._count >= _LEAST and distinct > _DISTINCT * self._count:
            raise SettingsError(
                f"The column {self._column!r} has {distinct:,} different values in the first {self._count:,} records, "
                "so no segment could be judged. Give `segment_by` a column with few values, such as a region."
            )
