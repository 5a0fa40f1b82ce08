"""Following groups from window to window, and finding those that are too rare for any one."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tu_transforms.drift.groups import words
from tu_transforms.drift.groups.candidates import Candidates
from tu_transforms.drift.groups.search import MOST_GROUPS, Group, Search
from tu_transforms.storage import arrays

POOLED_WINDOWS = 24
_STRANGE, _UNUSUAL = 0.1, 0.2
"""P-values of records."""
_LEAST_POOLED, _LEAST_WINDOWS = 10, 3
_MOST_FOLLOWED = 20
_SEEN_PART = 0.25
_MISSED_RECORDS, _MISSED_WINDOWS = 8, 2
_NEW_WEIGHT = 0.3
_KIN = 0.45
"""A group that joins an earlier one gets no alert, so it has to be more like it than those that start together."""


@dataclass(eq=False)
class Followed:
    """A group that was found, for as long as it goes on."""

    number: int
    group: Group
    share: float
    """Of the recent records."""
    words: list[str] = field(default_factory=list)
    is_lasting: bool = False
    """Whether more than one window has surely had it."""
    accepted_share: float = 0
    """Its share when it was accepted, if it was."""
    missed_records: float = 0
    """How many members would have come since it was last seen."""
    missed_windows: int = 0

    @property
    def is_accepted(self) -> bool:
        return self.accepted_share > 0

    @property
    def is_over(self) -> bool:
        is_missed = self.missed_records >= _MISSED_RECORDS and self.missed_windows >= _MISSED_WINDOWS
        return is_missed and not self.is_accepted

    def to_json(self) -> dict[str, Any]:
        balls = {name: arrays.packed(getattr(self.group, name)) for name in ("centres", "reaches")}
        return vars(self) | {"group": balls | {"p_value": self.group.p_value, "is_copies": self.group.is_copies}}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Followed":
        balls = {name: arrays.unpacked(stored["group"][name]) for name in ("centres", "reaches")}
        fields: dict[str, Any] = stored | {"group": Group(**stored["group"] | balls, rows=np.zeros(0, int))}
        return cls(**fields)


@dataclass(frozen=True)
class Sighting:
    """A group in one window."""

    followed: Followed
    members: Candidates
    """Those of this window, the most central first."""
    quoted: Candidates
    """Those, and the earlier ones of a group that was just found across windows."""
    p_value: float

    @property
    def count(self) -> float:
        return float(self.members.counts.sum())

    @property
    def share(self) -> float:
        return self.count / self.members.records


@dataclass(frozen=True)
class Levels:
    """The p-values that find a group in a window, find one across windows, and confirm one in a later window."""

    window: float
    pooled: float
    again: float


@dataclass
class Following:
    """The groups of one stream, and the strange records of its last windows that belong to none."""

    followed: list[Followed] = field(default_factory=list)
    pool: Candidates = field(default_factory=Candidates)
    numbers: int = 0
    unsearched: int = 0
    """How many windows the pool has taken since it was last searched. One more changes little."""

    def take(self, sample: Candidates, search: Search, levels: Levels) -> list[Sighting]:
        """Take in a window, and return its groups, the clearest first."""
        self.followed = [one for one in self.followed if not one.is_over]
        present = {}
        taken = np.zeros(len(sample), bool)
        for one in self.followed:
            present[one] = search.again(sample, one.group, taken)
            taken[present[one].rows] = True
        found = search.find(sample, levels.window, taken)
        is_shift = _is_shift(sample, found, taken)
        new = []
        for group in found:
            if group.is_copies or not is_shift:
                taken[group.rows] = True
                if kin := self._kin(group, search):
                    present[kin] = present[kin].joined(group)
                else:
                    new.append(group)
        sightings = [self._again(one, group, sample, levels) for one, group in present.items()]
        sightings += [self._start(group, sample, sample) for group in new]
        if not is_shift:
            sightings += self._across_windows(sample, taken, search, levels)
        return sorted(filter(None, sightings), key=lambda one: (one.p_value, -one.count))

    def to_json(self) -> dict[str, Any]:
        followed = [one.to_json() for one in self.followed]
        return vars(self) | {"followed": followed, "pool": self.pool.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Following":
        followed = [Followed.from_json(one) for one in stored["followed"]]
        return cls(followed, Candidates.from_json(stored["pool"]), stored["numbers"], stored["unsearched"])

    def _kin(self, group: Group, search: Search) -> Followed | None:
        return next((one for one in self.followed if search.are_related(one.group, group, _KIN)), None)

    def _again(self, one: Followed, group: Group, sample: Candidates, levels: Levels) -> Sighting | None:
        expected = one.share * sample.records
        count = float(sample.counts[group.rows].sum())
        is_sure = group.p_value <= levels.again
        if not (is_sure or (one.is_lasting and count > _SEEN_PART * expected)):
            one.share += _NEW_WEIGHT * (count / sample.records - one.share) * bool(count)
            missed = (expected - count / _SEEN_PART) * sample.exposures.max() / sample.records
            one.missed_records += max(float(missed), 0)
            one.missed_windows += 1
            return None
        one.is_lasting = True
        one.missed_records = one.missed_windows = 0
        one.share += _NEW_WEIGHT * (count / sample.records - one.share)
        one.words = _words(group, sample) or one.words
        one.group = group if is_sure else one.group
        members = sample.only(group.rows)
        return Sighting(one, members, members, one.group.p_value)

    def _start(self, group: Group, found_in: Candidates, sample: Candidates) -> Sighting | None:
        if len(self.followed) >= _MOST_FOLLOWED:
            spare = [one for one in self.followed if one.is_accepted]
            if not spare:
                return None
            self.followed.remove(max(spare, key=lambda one: one.missed_windows))
        self.numbers += 1
        quoted = found_in.only(group.rows)
        # A small group is found when chance has brought many members, so one standard error is taken off.
        share = float(quoted.counts.sum()) / found_in.records * (1 - len(quoted) ** -0.5)
        followed = Followed(self.numbers, group, share, _words(group, found_in), is_lasting=found_in is not sample)
        self.followed.append(followed)
        is_recent = np.isin(quoted.rows["window"], list(sample.windows))
        members = dataclasses.replace(quoted.only(is_recent), windows=sample.windows)
        return Sighting(followed, members, quoted.only(np.argsort(~is_recent, kind="stable")), group.p_value)

    def _across_windows(
        self, sample: Candidates, taken: np.ndarray, search: Search, levels: Levels
    ) -> list[Sighting | None]:
        pool = (self.pool + sample.only(~taken & (sample.rows["p_value"] <= _STRANGE))).latest(POOLED_WINDOWS)
        self.pool = pool = pool.only(pool.is_first)
        self.unsearched = (self.unsearched + 1) % _LEAST_WINDOWS
        if self.unsearched:
            return []
        sightings = []
        is_spent = np.zeros(len(pool), bool)
        for group in search.find(pool, levels.pooled, is_spent):
            windows = set(pool.rows["window"][group.rows].tolist())
            is_spread = len(group.rows) >= _LEAST_POOLED and len(windows) >= _LEAST_WINDOWS
            if self._kin(group, search):
                is_spent[group.rows] = True
            elif is_spread and windows & sample.windows.keys():
                is_spent[group.rows] = True
                sightings.append(self._start(group, pool, sample))
            elif is_spread:  # It is told with the next window that has a member.
                self.unsearched = _LEAST_WINDOWS - 1
        self.pool = pool.only(~is_spent)
        return sightings


def _is_shift(sample: Candidates, found: list[Group], taken: np.ndarray) -> bool:
    """Say whether the whole stream has moved. Every kind of record that it has would then pass for a new one."""
    kinds = [group for group in found if not group.is_copies]
    is_rest = ~taken
    for group in found:
        is_rest[group.rows] = False
    rest = sample.counts[is_rest].sum()
    unusual = sample.counts[is_rest & (sample.rows["p_value"] <= _UNUSUAL)].sum()
    members = sum(sample.counts[group.rows].sum() for group in kinds)
    return bool(len(kinds) >= MOST_GROUPS or members > rest or 2 * unusual > rest)


def _words(group: Group, sample: Candidates) -> list[str]:
    if "words" not in sample.rows or group.is_copies:
        return []
    return words.apart(sample.rows["words"][group.rows], np.delete(sample.rows["words"], group.rows).tolist())
