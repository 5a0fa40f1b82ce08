"""A sample of bounded size that does not depend on the order or the batching of its records."""

from typing import Self

import numpy as np

from tu_transforms.detectors.features import Arrays, concatenate, groups, take


class Sample:
    """Keeps the rows whose `key`, a hash of their content, is lowest: `limit` of them, or that many of each class."""

    def __init__(self, limit: int, *, per_class: bool = False, windows: int | None = None) -> None:
        """With `windows`, keep `limit` rows in each of so many windows: those whose `window`, a hash too, is lowest."""
        self._limit, self._most_groups = limit, windows
        self._group = "window" if windows else "predicted_class" if per_class else None
        self._pieces: list[Arrays] = []
        self._kept = self._waiting = 0

    def empty_like(self) -> "Sample":
        return Sample(self._limit, per_class=self._group == "predicted_class", windows=self._most_groups)

    def add(self, rows: Arrays) -> "Sample":
        """Offer rows, with their `key` and, in a sample per class, their `predicted_class`."""
        self._pieces.append(rows)
        self._waiting += len(rows["key"])
        if self._waiting > max(self._kept // 2, self._limit):
            self.rows()
        return self

    def merge(self, other: "Sample") -> None:
        for piece in other._pieces:
            self.add(piece)

    def rows(self) -> Arrays:
        """Return the sample, by class if it is per class, then by key. Without a row it has no columns either."""
        if not self._pieces:
            return {}
        rows = concatenate(self._pieces)
        order = np.argsort(rows["key"], kind="stable")
        labels = rows[self._group][order] if self._group else np.zeros(len(order), int)
        kept = groups(labels)[: self._most_groups]
        chosen = np.concatenate([order[:0], *(order[members[: self._limit]] for _, members in kept)])
        self._pieces, self._kept, self._waiting = [take(rows, chosen)], len(chosen), 0
        return self._pieces[0]


class Sampling:
    """The base of what learns from a sample of the training records."""

    _sample: Sample

    def merge(self, other: Self) -> None:
        self._sample.merge(other._sample)
