"""Where a source begins: at its stored positions, or at `--start`."""

import contextlib
import logging
import time
from typing import Any

from tu_transforms.detect.windowing import NO_TIME
from tu_transforms.errors import SettingsError
from tu_transforms.records.times import parse_time


def parse_start(start: str) -> int | None:
    """Return the time that `start` stands for, in microseconds: None for `earliest`, and now for `latest`."""
    if start == "earliest":
        return None
    if start == "latest":
        return time.time_ns() // 1000
    with contextlib.suppress(ValueError, OverflowError):
        if (moment := parse_time(start)) != NO_TIME:
            return moment
    raise SettingsError(f"--start is earliest, latest or a time such as 2025-03-01T12:00:00Z, not {start!r}.")


def own_positions(positions: dict[str, Any] | None, source: str) -> dict[str, Any]:
    """Return the stored positions if they are this source's, and else none."""
    if positions and positions.get("source") != source:
        message = "The stored positions are those of %s, so %s is read from --start."
        logging.getLogger(__name__).warning(message, positions.get("source"), source)
        return {}
    return positions or {}
