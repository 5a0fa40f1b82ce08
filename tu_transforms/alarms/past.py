"""Which windows of a stream have had records, so that old records are told from those that it never saw."""

from dataclasses import dataclass, field
from typing import NamedTuple

_KEPT = 50


class Stretch(NamedTuple):
    first: int
    last: int
    records: int


@dataclass
class Past:
    """Stretches of judged windows, in order. When they become too many, the shortest gap is forgotten."""

    stretches: list[Stretch] = field(default_factory=list)

    def add(self, index: int, records: int) -> None:
        """Take in a window that is later than all before it."""
        stretches = self.stretches
        stretches.append(Stretch(index, index, records))
        gaps = {place: stretches[place].first - stretches[place - 1].last for place in range(1, len(stretches))}
        place = min(gaps, key=gaps.__getitem__, default=0)
        if place and (gaps[place] == 1 or len(stretches) > _KEPT):
            one, other = stretches[place - 1 : place + 1]
            stretches[place - 1 : place + 1] = [Stretch(one.first, other.last, one.records + other.records)]

    def holds(self, index: int) -> bool:
        return any(stretch.first <= index <= stretch.last for stretch in self.stretches)

    def last_before(self, index: int) -> int | None:
        """Return the last window before that one which has had records."""
        return max((min(stretch.last, index - 1) for stretch in self.stretches if stretch.first < index), default=None)

    def records_after(self, index: int) -> int:
        return sum(stretch.records for stretch in self.stretches if stretch.last > index)

    def forget_after(self, index: int | None) -> None:
        kept = [] if index is None else [stretch for stretch in self.stretches if stretch.first <= index]
        if kept and index is not None:
            kept[-1] = kept[-1]._replace(last=min(kept[-1].last, index))
        self.stretches = kept
