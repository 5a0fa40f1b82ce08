"""The sample of a window in which groups are sought. It is bounded, and never depends on the order of merging.

It is a priority sample (Duffield, Lund and Thorup, 2007). A record's key is a random draw over its weight, and the
lowest keys stay. Strange records weigh more, and each one's chance to stay is known, so sizes can be estimated.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays, concatenate, take
from tu_transforms.drift.examples import DRAWS
from tu_transforms.storage import arrays

SIZE = 384
_FROM_MEASURES = ("direction", "content", "p_value", "id", "words", "cells")


@dataclass(frozen=True, eq=False)
class Candidates:
    """Some records of one window, or of several."""

    rows: Arrays = field(default_factory=dict)
    """Some of their measures, with their `key`, `window` and `segment`, in the order of the keys."""
    windows: dict[int, tuple[int, float]] = field(default_factory=dict)
    """By window: how many records were offered, and the key below which all of them are here."""

    @classmethod
    def of(cls, window: int, measures: Arrays, rows: np.ndarray, segments: np.ndarray) -> "Candidates":
        """Sample some rows of the measures. There is no sample if the reference does not serve groups."""
        if "direction" not in measures or not len(rows):
            return cls()
        keys = (measures["draw"][rows].astype(np.float64) + 0.5) / DRAWS / weights(measures["p_value"][rows])
        lowest = np.argsort(keys, kind="stable")[: SIZE + 1]
        found = {name: measures[name][rows[lowest]] for name in _FROM_MEASURES if name in measures}
        found |= {"key": keys[lowest], "window": np.full(len(lowest), window), "segment": segments[lowest]}
        return cls(found, {window: (len(rows), 1.0)})._trimmed()

    def __len__(self) -> int:
        return len(self.rows.get("key", ()))

    def __add__(self, other: "Candidates") -> "Candidates":
        if not self.windows or not other.windows:
            return self if self.windows else other
        windows = dict(self.windows)
        for index, (records, ceiling) in other.windows.items():
            earlier, own = windows.get(index, (0, 1.0))
            windows[index] = earlier + records, min(own, ceiling)
        return Candidates(concatenate([self.rows, other.rows]), windows)._trimmed()

    def only(self, chosen: np.ndarray) -> "Candidates":
        """Return the chosen rows, as a sample of the same records."""
        return Candidates(take(self.rows, chosen), self.windows)

    def latest(self, count: int) -> "Candidates":
        """Return the sample of the last so many windows."""
        kept = sorted(self.windows)[-count:]
        if len(kept) == len(self.windows):
            return self
        rows = take(self.rows, np.isin(self.rows["window"], kept))
        return Candidates(rows, {index: self.windows[index] for index in kept})

    @property
    def records(self) -> int:
        return sum(records for records, _ in self.windows.values())

    @cached_property
    def directions(self) -> np.ndarray:
        return unit(self.rows["direction"])

    @cached_property
    def weights(self) -> np.ndarray:
        return weights(self.rows["p_value"])

    @cached_property
    def exposures(self) -> np.ndarray:
        """For each row: how many records the sample would have if all of them weighed as much as that one."""
        records, ceilings = np.array(list(self.windows.values())).T
        return np.minimum(np.outer(self.weights, ceilings), 1) @ records

    @cached_property
    def counts(self) -> np.ndarray:
        """How many records each row stands for."""
        return self.records / self.exposures

    @cached_property
    def is_first(self) -> np.ndarray:
        """Whether each row is the first with its content."""
        return np.isin(np.arange(len(self)), np.unique(self.rows["content"], return_index=True)[1])

    def to_json(self) -> dict[str, Any]:
        rows = {name: arrays.packed(values) for name, values in self.rows.items()}
        return {"rows": rows, "windows": [[index, *sizes] for index, sizes in self.windows.items()]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Candidates":
        rows = {name: arrays.unpacked(values) for name, values in stored["rows"].items()}
        return cls(rows, {index: (records, ceiling) for index, records, ceiling in stored["windows"]})

    def _trimmed(self) -> "Candidates":
        keys = self.rows["key"]
        order = np.lexsort((self.rows["id"], keys))
        highest = float(keys[order[SIZE]]) if len(keys) > SIZE else 1.0
        windows = {index: (records, min(ceiling, highest)) for index, (records, ceiling) in self.windows.items()}
        ceilings = np.array([windows[index][1] for index in self.rows["window"][order].tolist()])
        return Candidates(take(self.rows, order[keys[order] < ceilings]), windows)


def weights(p_values: np.ndarray) -> np.ndarray:
    """About half of the sample goes to strange records. A new kind of record need not be strange to the detector."""
    return 1 + 0.25 / (p_values + 0.01)


def unit(vectors: np.ndarray) -> np.ndarray:
    floats = vectors.astype(np.float32)
    return floats / np.maximum(np.linalg.norm(floats, axis=-1, keepdims=True), np.float32(1e-30))


def fingerprints(contents: np.ndarray, ids: Iterable[str], source: str) -> np.ndarray:
    """Return a number for each record that tells it from its copies, and is the same wherever its file lies."""
    return contents + np.array([zlib.crc32(name.removeprefix(source).encode()) for name in ids], np.uint64)
