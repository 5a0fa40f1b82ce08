"""One alarm's state, with hysteresis."""

from dataclasses import dataclass
from typing import Any, NamedTuple

_WINDOWS_RUNNING = 2


class Signs(NamedTuple):
    """What one window means to an alarm."""

    overwhelming: bool
    bad: bool
    calm: bool


@dataclass
class Alarm:
    """Starts on one overwhelming window or two bad ones running, and ends after two calm ones running."""

    firing: dict[str, Any] | None = None
    """While it fires: what `alerts.remembered` keeps of its latest alert."""
    streak: int = 0

    def step(self, signs: Signs) -> bool:
        """Take in a judged window, and say whether the alarm starts or ends. The caller then sets `firing`."""
        self.streak = self.streak + 1 if (signs.calm if self.firing else signs.bad) else 0
        if changes := self.streak >= _WINDOWS_RUNNING or (signs.overwhelming and not self.firing):
            self.streak = 0
        return changes
