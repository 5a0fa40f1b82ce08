"""One alarm's state, with hysteresis."""

from dataclasses import dataclass
from typing import Any, Literal

_CALM_WINDOWS = 2


@dataclass
class Alarm:
    """Starts on one overwhelming window or two bad ones running, and ends after two calm ones running."""

    firing: dict[str, Any] | None = None
    """While it fires: the `id`, `time` and `message` of the alert that started it."""
    streak: int = 0

    def step(self, *, overwhelming: bool, bad: bool, calm: bool) -> Literal["start", "end"] | None:
        """Take in a judged window, and say what changes. The caller then sets `firing`."""
        self.streak = self.streak + 1 if (calm if self.firing else bad) else 0
        if self.firing and self.streak >= _CALM_WINDOWS:
            self.streak = 0
            return "end"
        if not self.firing and (overwhelming or self.streak >= 2):
            self.streak = 0
            return "start"
        return None
