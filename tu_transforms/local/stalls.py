"""Noticing that no window can close. The silence alarm goes by closed windows, so by itself it would never know."""

from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.timestamps import SECOND

_OUTAGE_SECONDS = 10, 60  # An outage is waited out in silence for two windows, within these limits.
_LEAST_WAIT_SECONDS = 45


class Stalls:
    """Watches a follower by the wall clock, in seconds."""

    def __init__(self, policy: AlarmPolicy, idle_after: float) -> None:
        window, by_count = policy.windowing.size / SECOND, policy.windowing.by_count
        shortest, longest = _OUTAGE_SECONDS
        self._outage = idle_after + (longest if by_count else min(max(2 * window, shortest), longest))
        self._wait = None if by_count else max(3 * window + policy.lateness / SECOND + idle_after, _LEAST_WAIT_SECONDS)
        self._down_since: float | None = None
        self._waiting_since: float | None = None
        self._closed: int | None = None

    def finding(self, now: float, *, unreachable: list[str], has_read: bool, closed: int | None) -> str | None:
        """Take in one round of polls, and say why no window closes, if that has lasted."""
        if closed != self._closed:
            self._closed, self._waiting_since, self._down_since = closed, None, None
        self._down_since = (self._down_since or now) if unreachable else None
        self._waiting_since = self._waiting_since or (now if has_read else None)
        if self._down_since and now - self._down_since >= self._outage:
            return f"{' and '.join(unreachable)} cannot be read, so no window is judged"
        if has_read and self._wait and self._waiting_since and now - self._waiting_since >= self._wait:
            return (
                f"records keep coming, but no window has closed for {now - self._waiting_since:,.0f} seconds, "
                "since their times stand still or a backlog holds the windows open"
            )
        return None
