"""Waiting out trouble. The one retry policy has pauses that double from a quarter of a second up to fifteen seconds."""

import logging
import math
import threading
import time
from collections.abc import Callable

import tenacity

PATIENCE_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_REPEAT_SECONDS = 30
_LOG = logging.getLogger(__name__)


def attempts(
    errors: type[Exception] | tuple[type[Exception], ...],
    patience: float = PATIENCE_SECONDS,
    *,
    cancel: threading.Event | None = None,
    on_failure: Callable[[BaseException | None], None] = lambda error: None,
) -> tenacity.Retrying:
    """Return a caller that repeats a function while it raises those errors.

    It waits for at least an error's `retry_after`. It raises the last error when `patience` seconds would be over
    before the next attempt, or once `cancel` is set.
    """
    cancel, backoff = cancel or threading.Event(), tenacity.wait_exponential(_FIRST_PAUSE, _LONGEST_PAUSE)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(errors),
        wait=lambda state: max(backoff(state), getattr(_error(state), "retry_after", 0)),
        stop=tenacity.stop_before_delay(patience) | tenacity.stop_when_event_set(cancel),
        sleep=tenacity.sleep_using_event(cancel),
        after=lambda state: on_failure(_error(state)),
        reraise=True,
    )


def _error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


class OutageLog:
    """Logs each kind of trouble at most twice a minute."""

    def __init__(self) -> None:
        self._last: dict[object, float] = {}

    def warn(self, kind: object, text: str) -> None:
        """Log a warning, unless one of its kind was logged a moment ago."""
        if (now := time.monotonic()) - self._last.get(kind, -math.inf) >= _REPEAT_SECONDS:
            self._last[kind] = now
            _LOG.warning("%s", text)

    def failed(self, error: BaseException | None) -> None:
        """Log an attempt that will be repeated."""
        self.warn("attempt", f"{str(error).rstrip('.')}. Trying again.")
