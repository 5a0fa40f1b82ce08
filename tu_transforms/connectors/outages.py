"""Warnings about trouble that lasts."""

import logging
import math
import time

_REPEAT_SECONDS = 30


class OutageLog:
    """Logs each kind of trouble at most twice a minute."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._last: dict[object, float] = {}

    def warn(self, kind: object, text: str) -> None:
        """Log a warning, unless one of its kind was logged a moment ago."""
        if (now := time.monotonic()) - self._last.get(kind, -math.inf) >= _REPEAT_SECONDS:
            self._last[kind] = now
            self._logger.warning("%s", text)
