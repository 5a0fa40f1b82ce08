"""Following groups from window to window, and finding those that are too rare for any one."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tu_transforms.drift.groups import words
from tu_transforms.drift.groups.candidates import Candidates
from tu_transforms.drift.groups.search import Group, Search
from tu_transforms.storage import arrays

POOLED_WINDOWS = 24
_STRANGE = 0.1
_LEAST_POOLED, _LEAST_WINDOWS = 10, 3
_MOST_FOLLOWED = 20
_SEEN_PART = 0.25
_MISSED_RECORDS, _MISSED_WINDOWS = 5, 2
_NEW_WEIGHT = 0.3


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
    is_accepted: bool = False
    missed_records: float = 0
    """How many members would have come since it was last seen."""
    missed_windows: int = 0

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

    def take(self, sample: Candidates, search: Search, levels: Levels) -> list[Sighting]:
        """Take in a window, and return its groups, the clearest first."""
        self.followed = [one for one in self.followed if not one.is_over]
        present = {}
        taken = np.zeros(len(sample), bool)
        for one in self.followed:
            present[one] = search.again(sample, one.group, taken)
            taken[present[one].rows] = True
        new = []
        # If most records are strange, all that are alike would count as groups. That is a shift of the whole stream.
        if not _is_mostly_strange(sample):
            for group in search.find(sample, levels.window, taken):
                if kin := self._kin(group, search):
                    present[kin] = present[kin].joined(group)
                elif group.is_copies or 2 * sample.counts[group.rows].sum() < sample.records:
                    new.append(group)
                taken[group.rows] = True
        sightings = [self._again(one, group, sample, levels) for one, group in present.items()]
        sightings += [self._start(group, sample, sample) for group in new]
        sightings += self._across_windows(sample, taken, search, levels)
        return sorted(filter(None, sightings), key=lambda one: (one.p_value, -one.count))

    def to_json(self) -> dict[str, Any]:
        followed = [one.to_json() for one in self.followed]
        return {"followed": followed, "pool": self.pool.to_json(), "numbers": self.numbers}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Following":
        followed = [Followed.from_json(one) for one in stored["followed"]]
        return cls(followed, Candidates.from_json(stored["pool"]), stored["numbers"])

    def _kin(self, group: Group, search: Search) -> Followed | None:
        return next((one for one in self.followed if search.are_related(one.group, group)), None)

    def _again(self, one: Followed, group: Group, sample: Candidates, levels: Levels) -> Sighting | None:
        expected = one.share * sample.records
        count = float(sample.counts[group.rows].sum())
        is_sure = group.p_value <= levels.again
        if not (is_sure or (one.is_lasting and count > _SEEN_PART * expected)):
            one.missed_records += expected * (sample.exposures.max() / sample.records)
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
        share = float(quoted.counts.sum()) / found_in.records
        followed = Followed(self.numbers, group, share, _words(group, found_in), is_lasting=found_in is not sample)
        self.followed.append(followed)
        is_recent = np.isin(quoted.rows["window"], list(sample.windows))
        members = dataclasses.replace(quoted.only(is_recent), windows=sample.windows)
        return Sighting(followed, members, quoted.only(np.argsort(~is_recent, kind="stable")), group.p_value)

    def _across_windows(
        self, sample: Candidates, taken: np.ndarray, search: Search, levels: Levels
    ) -> list[Sighting | None]:
        if _is_mostly_strange(sample):
            return []
        pool = (self.pool + sample.only(~taken & (sample.rows["p_value"] <= _STRANGE))).latest(POOLED_WINDOWS)
        pool = pool.only(pool.is_first)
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
        self.pool = pool.only(~is_spent)
        return sightings


def _is_mostly_strange(sample: Candidates) -> bool:
    return bool(2 * sample.counts[sample.is_first & (sample.rows["p_value"] <= _STRANGE / 2)].sum() > sample.records)


def _words(group: Group, sample: Candidates) -> list[str]:
    if "words" not in sample.rows or group.is_copies:
        return []
    return words.apart(sample.rows["words"][group.rows], np.delete(sample.rows["words"], group.rows).tolist())
