"""Finding groups: balls that hold many of a window's records, and few of the reference's.

If a window is like the reference, each of a record's nearest neighbours among both comes from the window with a chance
that their sizes give. So a p-value needs no simulation, and holds for any window, any model and any number of axes.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from tu_transforms.drift.groups.candidates import Candidates, unit
from tu_transforms.threads import in_parallel

LEAST_RECORDS = 5
MOST_GROUPS = 5
_NEIGHBOURS = np.arange(1, 25)
_CENTRES = 32
_ROUGH_POINTS = 1024
"""So many points choose the centres, which are then compared with all."""
_ROUGH_PARTS, _PARTS = 3, 4
"""The cores share the products in so many parts. The number is fixed, so that rounding does not depend on the cores."""
_MOST_KNOWN = 64
_SAME = 0.999
_LEAST_GAP = 0.02
_DENSER = 10
_FURTHER = 1.2
_KNOWN_SHARE, _KNOWN_POINTS = 0.002, 2
_LEAST_COPIES, _COPIES_SHARE = 10, 0.01
_RELATED, _RELATED_PART = 0.3, 0.7
_MOST_BALLS = 4


@dataclass(frozen=True, eq=False)
class Group:
    """The candidates in a few balls. `rows` has the most central first."""

    centres: np.ndarray
    reaches: np.ndarray
    """For each ball, the least cosine of a member with its centre."""
    rows: np.ndarray
    p_value: float
    is_copies: bool = False

    @classmethod
    def ball(cls, centre: np.ndarray, reach: float, rows: np.ndarray, p_value: float) -> "Group":
        return cls(centre[None], np.array([reach]), rows, p_value)

    def depths(self, directions: np.ndarray) -> np.ndarray:
        """Return how far inside each direction lies. It is negative outside."""
        return (directions @ self.centres.T - self.reaches).max(axis=1)

    def joined(self, other: "Group") -> "Group":
        return dataclasses.replace(
            self,
            centres=np.concatenate([self.centres, other.centres])[:_MOST_BALLS],
            reaches=np.concatenate([self.reaches, other.reaches])[:_MOST_BALLS],
            rows=np.concatenate([self.rows, other.rows]),
            p_value=min(self.p_value, other.p_value),
        )


class Search:
    """Compares candidates with the directions of some training records, which come in a random order."""

    def __init__(self, sketches: np.ndarray, places: Sequence[str]) -> None:
        self._points = unit(sketches)
        self._places = places

    def nearest(self, directions: np.ndarray) -> list[str]:
        """Return the place of the training record that is most like each direction."""
        return [self._places[row] for row in (directions @ self._points.T).argmax(axis=1)]

    def find(self, sample: Candidates, level: float, taken: np.ndarray) -> list[Group]:
        """Return the groups whose p-value is at most `level`, among the rows that are not `taken`."""
        found = self._copies(sample, level, taken)
        is_free = ~taken
        for group in found:
            is_free[group.rows] = False
        for _ in range(2 * MOST_GROUPS):
            seed, p_value = self._densest(sample, np.flatnonzero(is_free & sample.is_first))
            if p_value > level or len(found) >= MOST_GROUPS:
                break
            group, is_new = self._grown(sample, seed, is_free, p_value)
            is_free[seed] = is_free[group.rows] = False
            kin = next((place for place, other in enumerate(found) if self.are_related(other, group)), None)
            if is_new and kin is None:
                found.append(group)
            elif is_new and kin is not None:
                found[kin] = found[kin].joined(group)
        return found

    def again(self, sample: Candidates, group: Group, taken: np.ndarray) -> Group:
        """Return an earlier group in another sample. It is one test, so its p-value needs no correction."""
        depths = np.where(taken, -1, group.depths(sample.directions))
        rows = np.argsort(-depths, kind="stable")[: np.count_nonzero(depths >= 0)]
        counted = rows if group.is_copies else rows[sample.is_first[rows]]
        p_value = 1.0
        if len(counted):
            known = np.count_nonzero(group.depths(self._points) >= 0)
            p_value = float(_tail(len(counted), known, sample.exposures[counted].mean(), len(self._points)))
        return dataclasses.replace(group, rows=rows, p_value=p_value)

    def are_related(self, one: Group, other: Group, least: float = _RELATED) -> bool:
        """Say whether two groups are one kind of record: nearly as like each other as like the reference."""
        likeness = float((one.centres @ other.centres.T).max())
        if one.is_copies or other.is_copies:
            return one.is_copies == other.is_copies and likeness >= _SAME
        return likeness >= max(least, _RELATED_PART * float((self._points @ other.centres.T).max()))

    def _copies(self, sample: Candidates, level: float, taken: np.ndarray) -> list[Group]:
        contents, sizes = np.unique(sample.rows["content"][~taken], return_counts=True)
        found = []
        for content in contents[sizes >= LEAST_RECORDS]:
            rows = np.flatnonzero(sample.rows["content"] == content)
            centre = sample.directions[rows[0]]
            known = np.count_nonzero(self._points @ centre >= _SAME)
            p_value = len(sample) * float(_tail(len(rows) - 1, known, sample.exposures[rows[0]], len(self._points)))
            count = sample.counts[rows].sum()
            usual = sample.records * known / len(self._points)
            if p_value <= level and count >= max(_LEAST_COPIES, _COPIES_SHARE * sample.records, _DENSER * usual):
                found.append(dataclasses.replace(Group.ball(centre, _SAME, rows, p_value), is_copies=True))
        return sorted(found, key=lambda group: group.p_value)[:MOST_GROUPS]

    def _densest(self, sample: Candidates, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the rows of the least likely ball around one of some rows, and its p-value among all such balls."""
        if len(rows) < LEAST_RECORDS:
            return rows, 1.0
        x = sample.directions[rows]
        sizes = _NEIGHBOURS[: len(rows) - 1]
        sides = [x, *np.array_split(self._points[:_ROUGH_POINTS], _ROUGH_PARTS)]
        cosines, *to_points = in_parallel(lambda side: x @ side.T, sides)
        np.fill_diagonal(cosines, -2)
        nearest = _largest(cosines, len(sizes))
        reaches = np.take_along_axis(cosines, nearest, axis=1)
        # Each ball has a part of the false-alarm rate, and those of strange records have most of it.
        strangeness = sample.weights[rows]
        parts = (strangeness + strangeness[nearest[:, : LEAST_RECORDS - 1]].sum(axis=1)) ** 2
        parts /= parts.sum()

        rough = np.max([part.max(axis=1, initial=-1) for part in to_points], axis=0)
        centres = np.argsort(rough - reaches[:, LEAST_RECORDS - 2 : 8].mean(axis=1), kind="stable")[:_CENTRES]
        reaches = reaches[centres]
        most = min(_MOST_KNOWN, len(self._points))
        others = self._likest(x[centres], most)
        known = (others[:, None, :] >= reaches[:, :, None]).sum(axis=2)
        # A ball that is far smaller than the gap to the reference is less likely still. This takes it to have 4 axes.
        gaps = np.maximum((1 + _LEAST_GAP - others.max(axis=1, keepdims=True)) / (1 + _LEAST_GAP - reaches), 1) ** 2
        exposures = np.cumsum(sample.exposures[rows][nearest[centres]], axis=1) / sizes
        p_values = _tail(sizes, known, exposures, len(self._points) * gaps) / parts[centres, None]
        p_values[(known == most) | (sizes < LEAST_RECORDS - 1)] = np.inf
        best, last = np.unravel_index(p_values.argmin(), p_values.shape)
        return rows[[centres[best], *nearest[centres[best], : last + 1]]], float(p_values[best, last])

    def _likest(self, x: np.ndarray, count: int) -> np.ndarray:
        """Return each direction's cosines with so many of its nearest points, in no order."""

        def largest(cosines: np.ndarray) -> np.ndarray:
            return cosines if cosines.shape[1] <= count else np.partition(cosines, -count, axis=1)[:, -count:]

        parts = np.array_split(self._points, _PARTS)
        return largest(np.hstack(list(in_parallel(lambda part: largest((part @ x.T).T.copy()), parts))))

    def _grown(self, sample: Candidates, seed: np.ndarray, is_free: np.ndarray, p_value: float) -> tuple[Group, bool]:
        """Return the likeliest ball around the middle of some rows, and whether the reference lacks such records.

        If it has them, their kind has only become commoner, which is for the other tests to say.
        """
        rows = np.flatnonzero(is_free & sample.is_first)
        x = sample.directions[rows]
        members = np.searchsorted(rows, seed)
        sizes = np.arange(1, len(rows) + 1)
        for _ in range(3):
            total = x[members].sum(axis=0)
            centre = unit(total)
            cosines = x @ centre
            cosines[members] = np.vecdot(x[members], unit(total - x[members]))  # No member counts for itself.
            order = np.argsort(-cosines, kind="stable")
            known = len(self._points) - np.searchsorted(np.sort(self._points @ centre), cosines[order])
            exposures = np.cumsum(sample.exposures[rows[order]]) / sizes
            evidence = _log_likelihood_ratio(sizes, known, exposures, len(self._points))
            size = LEAST_RECORDS + int(evidence[LEAST_RECORDS - 1 :].argmax())
            members = order[:size]
        core = size // 2
        is_rare = known[core] <= max(_KNOWN_POINTS, _KNOWN_SHARE * len(self._points))
        is_dense = sizes[core] / exposures[core] >= _DENSER * known[core] / len(self._points)
        contents = sample.rows["content"]
        copies = np.flatnonzero(is_free & ~sample.is_first & np.isin(contents, contents[rows[members]]))
        group = Group.ball(centre, float(cosines[members[-1]]), np.concatenate([rows[members], copies]), p_value)
        return group, bool(not known[core] or (is_rare and is_dense and self._are_apart(x[members[:_CENTRES]])))

    def _are_apart(self, x: np.ndarray) -> bool:
        """Say whether records are further from their nearest points than those points are from their own."""
        cosines = x @ self._points.T
        theirs = self._points[cosines.argmax(axis=1)] @ self._points.T
        gaps = 1 - np.sort(cosines, axis=1)[:, -3:].mean(axis=1)
        usual = 1 - np.sort(theirs, axis=1)[:, -4:-1].mean(axis=1)
        return bool(np.median(gaps - _FURTHER * usual) > 0)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the places of each row's largest values, in descending order."""
    places = np.argpartition(-values, count - 1, axis=1)[:, :count]
    return np.take_along_axis(places, np.argsort(-np.take_along_axis(values, places, axis=1), axis=1), axis=1)


def _tail(found: Any, known: Any, exposure: Any, points: Any) -> np.ndarray:
    """Return the chance that `found` neighbours come from the window before more than `known` come from the points."""
    return special.betainc(found, known + 1, exposure / (exposure + points))


def _log_likelihood_ratio(found: np.ndarray, known: np.ndarray, exposure: np.ndarray, points: int) -> np.ndarray:
    expected = (found + known) * exposure / (exposure + points)
    ratio = special.rel_entr(found, expected) + special.rel_entr(known, found + known - expected)
    return np.where(found > expected, ratio, 0)
