"""What one segment's recent windows were like. Its size depends on the number of signals alone."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from tu_transforms.drift.shape_loops import COUNT, LUMP, SHARES, WIDTH
from tu_transforms.drift.shapes import CLASSES, Signals
from tu_transforms.drift.variation import Variation
from tu_transforms.storage import arrays

HEALTHY_WINDOWS = 7
_BROKEN_WINDOWS = 3
_FORGET_AFTER = 2  # Windows after its end. Until then, a break that flickers is still the same.


@dataclass
class Memory:
    """Rows of shapes for each signal, the latest last. A row without records is empty."""

    variation: Variation
    healthy: np.ndarray
    broken: np.ndarray
    """The last rows of a break that lasts."""
    accepted: np.ndarray
    """The row that stands in for the reference."""
    latest: np.ndarray
    calm_for: np.ndarray
    """For how many windows a break has been over."""
    place: int | None = None
    """The index of the last window."""

    @classmethod
    def empty(cls, signals: int) -> "Memory":
        return cls(
            variation=Variation.unknown(signals),
            healthy=np.zeros((HEALTHY_WINDOWS, signals, WIDTH)),
            broken=np.zeros((_BROKEN_WINDOWS, signals, WIDTH)),
            accepted=np.zeros((signals, WIDTH)),
            latest=np.zeros((signals, WIDTH)),
            calm_for=np.zeros(signals),
        )

    @classmethod
    def learnt(cls, signals: Signals, past: list[tuple[np.ndarray, np.ndarray]], place: int | None) -> "Memory":
        """Return the memory of clean windows, each given as its shape and the shape that the reference expects."""
        memory = cls.empty(len(signals))
        steps = []
        for shape, _ in past:
            steps.append(signals.nearest(shape, memory.healthy)[0])
            memory.remember_healthy(shape, shape[:, COUNT] > 0)
        if past:
            strays = [signals.distances(shape, usual) for shape, usual in past]
            memory.variation = Variation.of_history([shape for shape, _ in past], steps, strays)
            memory.place = place
        return memory

    @property
    def has_healthy(self) -> np.ndarray:
        return self.healthy[-1, :, COUNT] > 0

    @property
    def is_broken(self) -> np.ndarray:
        return (self.broken[-1, :, COUNT] > 0) & (self.calm_for == 0)

    @property
    def is_accepted(self) -> np.ndarray:
        return self.accepted[:, COUNT] > 0

    def recent_classes(self) -> np.ndarray | None:
        """Return the shares of the classes' cells in the healthy windows together."""
        rows = self.healthy[:, CLASSES]
        return rows[:, COUNT] @ rows[:, SHARES] / rows[:, COUNT].sum() if rows[-1, COUNT] else None

    def remember_healthy(self, shape: np.ndarray, chosen: np.ndarray) -> None:
        self.healthy = _appended(self.healthy, shape, chosen)

    def remember_broken(self, shape: np.ndarray, is_broken: np.ndarray, is_new: np.ndarray) -> None:
        self.calm_for = np.where(is_broken, 0, self.calm_for + 1)
        if not (is_broken.any() or self.broken[-1, :, COUNT].any()):
            return
        self.broken[:, is_new | (self.calm_for >= _FORGET_AFTER)] = 0
        self.broken = _appended(self.broken, shape, is_broken & (shape[:, COUNT] > 0))

    def accept(self, chosen: list[int]) -> None:
        """Take the last window of some signals for normal."""
        for signal in chosen:
            latest = self.latest[signal]
            if latest[COUNT] and not np.array_equal(latest, self.healthy[-1, signal]):
                self.healthy[:, signal] = 0
                self.healthy[-_BROKEN_WINDOWS:, signal] = self.broken[:, signal]
                self.healthy[-1, signal] = latest
            self.accepted[signal] = latest
            self.broken[:, signal] = 0
            self.variation.lump[signal] = max(self.variation.lump[signal], latest[LUMP])

    def for_signals(self, signals: Signals, described: list[dict[str, Any]], fresh: "Memory") -> "Memory":
        """Return the memory for another reference: its own `fresh` one, with the windows of the columns that stay."""
        memory = copy.deepcopy(fresh)
        for old, column in enumerate(described):
            if column["name"] not in signals.names:
                continue
            new = signals.names.index(column["name"])
            own = np.vstack([self.healthy[:, old], self.broken[:, old], self.accepted[old]])
            rows = signals.translated(new, own, column)
            if rows is not None and rows[:, COUNT].any():
                memory.healthy[:, new] = rows[:HEALTHY_WINDOWS]
                memory.broken[:, new] = rows[HEALTHY_WINDOWS:-1]
                memory.accepted[new] = rows[-1]
                memory.calm_for[new] = self.calm_for[old]
                memory.variation.take_over(new, self.variation, old)
                memory.place = self.place
        return memory

    def to_json(self) -> dict[str, Any]:
        variation = {name: arrays.packed(value) for name, value in vars(self.variation).items()}
        rows = {name: arrays.packed(value) for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {"variation": variation, "rows": rows, "place": self.place}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Memory":
        variation = Variation(**{name: arrays.unpacked(value) for name, value in stored["variation"].items()})
        rows = {name: arrays.unpacked(value) for name, value in stored["rows"].items()}
        return cls(variation, place=stored["place"], **rows)


def _appended(rows: np.ndarray, shape: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return np.where(chosen[:, None], np.concatenate([rows[1:], shape[None]]), rows)
