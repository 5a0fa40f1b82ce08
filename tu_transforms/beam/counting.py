"""Counts of a run, as Beam metrics and as a running total for this process's progress display."""

import collections
import threading
from collections.abc import Iterable, Mapping

import apache_beam as beam
from apache_beam.metrics import Metrics

NAMESPACE = "tu"

_LOCK = threading.Lock()
_in_process: collections.Counter[str] = collections.Counter()


def count(amounts: Mapping[str, int]) -> None:
    """Add to the counters of those names."""
    for name, amount in amounts.items():
        Metrics.counter(NAMESPACE, name).inc(amount)
    with _LOCK:
        _in_process.update(amounts)


def counted(name: str) -> int:
    """Return what this process has counted so far."""
    with _LOCK:
        return _in_process[name]


class SumCounts(beam.CombineFn):
    """Adds up mappings from names to counts."""

    def create_accumulator(self) -> dict[str, int]:
        return {}

    def add_input(self, total: dict[str, int], amounts: Mapping[str, int]) -> dict[str, int]:
        return total | {name: total.get(name, 0) + amount for name, amount in amounts.items()}

    def merge_accumulators(self, totals: Iterable[dict[str, int]]) -> dict[str, int]:
        merged: dict[str, int] = {}
        for total in totals:
            merged = self.add_input(merged, total)
        return merged

    def extract_output(self, total: dict[str, int]) -> dict[str, int]:
        return total
