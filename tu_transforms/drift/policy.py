"""When a window is judged, and how much evidence makes an alarm."""

import math

from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import SettingsError
from tu_transforms.settings import PRODUCT, AlarmSettings
from tu_transforms.timestamps import DAY, duration

_COUNT_WINDOWS_A_DAY = 1000
_SLOW_RARITY = 100


class AlarmPolicy(AlarmSettings):
    """The alarm settings, checked, with the `windowing` and the `lateness` in microseconds that they stand for."""

    name: str = PRODUCT

    def __post_init__(self) -> None:
        self.windowing = Windowing.parse(self.window)
        self.lateness = duration(self.allowed_lateness, "allowed_lateness")
        if not 0 < self.false_alarm_rate < 1:
            raise SettingsError(f"`false_alarm_rate` is {self.false_alarm_rate}. Give a chance between 0 and 1.")
        if not 0 <= self.min_effect < math.inf:
            raise SettingsError(f"`min_effect` is {self.min_effect}. Give a number of standard deviations, 0 or more.")
        if self.lateness and self.windowing.by_count:
            raise SettingsError("`allowed_lateness` needs windows of time. Drop it, or give `window` a unit.")
        if not self.name.strip():
            raise SettingsError("`name` is empty. Give the monitor a name that its alerts can carry.")

    def thresholds(self, kind: str) -> tuple[float, float, float]:
        """Return the p-value that counts against a window, the one that starts an alarm alone, and the least effect."""
        rate = self.false_alarm_rate
        if kind == "slow_drift":
            return rate / _SLOW_RARITY, rate / _SLOW_RARITY, self.min_effect / 2
        # One window alone starts an alarm only at a p-value that clean windows reach as rarely as daily ones would.
        windows_a_day = _COUNT_WINDOWS_A_DAY if self.windowing.by_count else DAY / self.windowing.size
        return rate, rate / max(windows_a_day, 1), self.min_effect

    def promise(self) -> str:
        """Say how many false alarms these settings allow."""
        rate, lone, _ = self.thresholds("shift")
        # A clean window starts a shift, class-mix or invalid alarm alone or as the second of two, or a slow-drift one.
        alarms = 1.2 * lone + (1.02 * rate**2 if lone < rate else 0) + rate / _SLOW_RARITY
        span, windows = "1,000 windows", 1000.0
        if not self.windowing.by_count:
            span, windows = "30 days", 30 * DAY / self.windowing.size
        return (
            f"On a clean stream, at most 1 window in {1 / rate:,.0f} is called shifted, and at most "
            f"{alarms * windows:,.2g} false alarms are to be expected in {span}. Slow drift raises at most "
            f"one of them in {_SLOW_RARITY / (2 * rate):,.0f} windows, on average."
        )

    def closes_at(self, index: int) -> int:
        """Return the watermark at which a window is judged."""
        return self.windowing.end(index) + self.lateness

    def last_closed(self, watermark: int) -> int:
        """Return the index of the last window that a watermark closes."""
        return (watermark - self.lateness) // self.windowing.size - 1
