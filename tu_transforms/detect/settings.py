"""The settings that decide what is an alarm."""

import math
from dataclasses import dataclass

from tu_transforms.detect.windowing import Windowing
from tu_transforms.errors import SettingsError


@dataclass(frozen=True, kw_only=True)
class AlarmSettings:
    """See docs/settings.md. `lateness` is in microseconds."""

    windowing: Windowing
    lateness: int = 0
    false_alarm_rate: float = 0.001
    min_effect: float = 0.25
    name: str = "tu-drift"

    def __post_init__(self) -> None:
        if not 0 < self.false_alarm_rate < 1:
            raise SettingsError(f"--false-alarm-rate is {self.false_alarm_rate}. Give a chance between 0 and 1.")
        if not 0 <= self.min_effect < math.inf:
            raise SettingsError(f"--min-effect is {self.min_effect}. Give a number of standard deviations, 0 or more.")
        if self.lateness and self.windowing.by_count:
            raise SettingsError("--allowed-lateness needs windows of time. Drop it, or give --window a unit.")
        if not self.name.strip():
            raise SettingsError("--name is empty. Give the monitor a name that its alerts can carry.")

    def closes_at(self, index: int) -> int:
        """Return the watermark at which a window is judged."""
        return self.windowing.end(index) + self.lateness

    def last_closed(self, watermark: int) -> int:
        """Return the index of the last window that a watermark closes."""
        return (watermark - self.lateness) // self.windowing.size - 1
