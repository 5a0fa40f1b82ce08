"""Which windows of a stream have had records, so that old records are told from those that it never saw."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tu_transforms.alarms.belief import FAR_WINDOWS
from tu_transforms.timestamps import DAY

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

    def was_misled(self, index: int, late: float, window: int) -> bool:
        """Say whether the windows after an unused one were of wrong clocks, now that records come `late` to it.

        They were if they have fewer records, or if the stream goes on where it was before it leapt by a day.
        """
        if self.holds(index):
            return False
        later = [stretch for stretch in self.stretches if stretch.first > index]
        if late > sum(stretch.records for stretch in later):
            return True
        before = self.last_before(index)
        goes_on = before is not None and index - before <= FAR_WINDOWS
        return goes_on and all((stretch.first - index) * window > DAY for stretch in later)

    def forget_after(self, index: int | None) -> None:
        kept = [] if index is None else [stretch for stretch in self.stretches if stretch.first <= index]
        if kept and index is not None:
            kept[-1] = kept[-1]._replace(last=min(kept[-1].last, index))
        self.stretches = kept
