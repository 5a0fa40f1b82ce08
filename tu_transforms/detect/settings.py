"""The settings that decide what is an alarm."""

import math
from dataclasses import dataclass

from tu_transforms.detect.windowing import SECOND, Windowing
from tu_transforms.errors import SettingsError

_DAY = 86_400 * SECOND
_COUNT_WINDOWS_A_DAY = 1000
_SLOW_RARITY = 100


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

    def thresholds(self, kind: str) -> tuple[float, float, float]:
        """Return the p-value that counts against a window, the one that starts an alarm alone, and the least effect."""
        rate = self.false_alarm_rate
        if kind == "slow_drift":
            return rate / _SLOW_RARITY, rate / _SLOW_RARITY, self.min_effect / 2
        # However short the windows, lone ones may page falsely no more often than daily windows would.
        windows_a_day = _COUNT_WINDOWS_A_DAY if self.windowing.by_count else _DAY / self.windowing.size
        return rate, rate / max(windows_a_day, 1), self.min_effect

    def promise(self) -> str:
        """Say how many false alarms these settings allow."""
        rate, lone, _ = self.thresholds("shift")
        # A clean window starts a shift, class-mix or invalid alarm alone or as the second of two, or a slow-drift one.
        alarms = 1.2 * lone + (1.02 * rate**2 if lone < rate else 0) + rate / _SLOW_RARITY
        span, windows = "1,000 windows", 1000.0
        if not self.windowing.by_count:
            span, windows = "30 days", 30 * _DAY / self.windowing.size
        return (
            f"On a clean stream, at most 1 window in {1 / rate:,.0f} is called shifted, and at most "
            f"{alarms * windows:,.2g} false alarms are to be expected in {span}. A false slow-drift alarm takes "
            f"{_SLOW_RARITY / (2 * rate):,.0f} windows or more on average."
        )

    def closes_at(self, index: int) -> int:
        """Return the watermark at which a window is judged."""
        return self.windowing.end(index) + self.lateness

    def last_closed(self, watermark: int) -> int:
        """Return the index of the last window that a watermark closes."""
        return (watermark - self.lateness) // self.windowing.size - 1
