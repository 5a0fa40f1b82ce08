"""Counts of a run, as Beam metrics and as a running total for this process's progress display."""

import collections
import threading
import time
from collections.abc import Iterable, Mapping

from apache_beam.metrics import Metrics

NAMESPACE = "tu"

_LOCK = threading.Lock()
_in_process: collections.Counter[str] = collections.Counter()


def count(amounts: Mapping[str, int]) -> None:
    for name, amount in amounts.items():
        Metrics.counter(NAMESPACE, name).inc(amount)
    with _LOCK:
        _in_process.update(amounts)


def note_verdict() -> None:
    """Set the gauge of when a window with scored records was last judged, in seconds since 1970."""
    Metrics.gauge(NAMESPACE, "last_verdict").set(int(time.time()))


def counted(name: str) -> int:
    """Return what this process has counted so far."""
    with _LOCK:
        return _in_process[name]


def added(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Add up mappings from names to counts."""
    total: collections.Counter[str] = collections.Counter()
    for amounts in counts:
        total.update(amounts)
    return dict(total)
