"""A sequential test for drift too weak for any one window: the window tests, on a summary that forgets slowly.

A CUSUM of the windows' p-values would not do. They share one calibration set, so its error would add up.
"""

from dataclasses import dataclass, field
from typing import Any

from tu_transforms.drift.summary import Summary

_MEMORY = 0.9
_MIN_WINDOWS = 5


@dataclass
class RecentWindows:
    """Recent windows, each weighing 0.9 times as much as the next."""

    total: Summary = field(default_factory=Summary)
    squared_weights: float = 0
    windows: int = 0

    def add(self, summary: Summary) -> None:
        self.total = self.total.scaled(_MEMORY) + summary.scaled(1)
        self.squared_weights = self.squared_weights * _MEMORY**2 + summary.count
        self.windows += 1

    def effective(self) -> Summary:
        """Return the summary of as many plain records as have the same variance; an empty one while it is too soon."""
        if self.windows < _MIN_WINDOWS or not self.squared_weights:
            return Summary()
        return self.total.scaled(self.total.count / self.squared_weights)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"total": self.total.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "RecentWindows":
        return cls(Summary.from_json(stored["total"]), stored["squared_weights"], stored["windows"])
