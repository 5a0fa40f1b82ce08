"""Telling a record that comes again from one that only comes late."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tu_transforms.scoring.gathering import Gathered

COLUMNS = ["timestamp", "tu", "score", "reference_id"]
_LATEST = 1 << 16
_FEW = 128
_ODD = np.uint64(0x9E3779B97F4A7C15)


def times_of(scores: pa.Table) -> np.ndarray:
    return scores["timestamp"].cast(pa.int64()).fill_null(0).to_numpy()


def keys_of(scores: pa.Table) -> np.ndarray:
    """Return a number for each record, from its time and its TU or else its score. An id may name the file."""
    content = scores["tu"].fill_null(scores["score"]) if scores["tu"].null_count else scores["tu"]
    return times_of(scores).view(np.uint64) * _ODD ^ content.to_numpy().view(np.uint64)


@dataclass(frozen=True, eq=False)
class Seen:
    """Records that have been scored. Another reference gives them another TU, and knows them by their times alone."""

    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    times: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Those of the records that other references scored. Both arrays are sorted."""

    @classmethod
    def of(cls, tables: Iterable[pa.Table], reference_id: str) -> "Seen":
        """Return the records in tables of scores, as that reference will know them."""
        keys = [cls().keys]
        times = [cls().times]
        for table in tables:
            is_own = table["reference_id"].to_numpy() == reference_id
            keys.append(keys_of(table)[is_own])
            times.append(times_of(table)[~is_own])
        return cls(np.unique(np.concatenate(keys)), np.unique(np.concatenate(times)))

    def __bool__(self) -> bool:
        return bool(len(self.keys) or len(self.times))

    def holds(self, scores: pa.Table) -> np.ndarray:
        """Say of each score whether its record is among these."""
        return among(keys_of(scores), self.keys) | among(times_of(scores), self.times)


class Latest:
    """The last records of a live stream."""

    def __init__(self) -> None:
        self._keys = np.zeros(_LATEST, np.uint64)
        self._count = 0
        self._new = Gathered(COLUMNS, _FEW)

    def __bool__(self) -> bool:
        return bool(self._count or self._new)

    def add(self, scores: pa.Table) -> None:
        self._new.add(scores)
        if self._new.is_full:
            self._take_new()

    def _take_new(self) -> None:
        if self._new:
            keys = keys_of(self._new.take())[-_LATEST:]
            self._keys[(self._count + np.arange(len(keys))) % _LATEST] = keys
            self._count += len(keys)

    def holds(self, scores: pa.Table) -> np.ndarray:
        """Say of each score whether its record is among these."""
        self._take_new()
        keys = keys_of(scores)
        known = self._keys[: self._count]
        return np.isin(keys, known[np.isin(known, keys)])  # NumPy is quick where the second array is short.


def among(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Say of each value whether it is one of the `known`, which are sorted."""
    return np.searchsorted(known, values, "left") < np.searchsorted(known, values, "right")
