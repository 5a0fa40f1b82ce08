"""The one shape of pipeline that stays live on Beam's in-process engine: an impulse, and one step that never ends.

That engine closes no window while a splittable source runs, and leaks memory with every bundle. So the step is a single
bundle, which closes its own windows and commits its own outputs.
"""

import contextlib
import uuid
from collections.abc import Callable, Iterator

import apache_beam as beam

from tu_transforms.errors import SettingsError

_LOOPS: dict[str, Callable[[], None]] = {}  # A loop holds sockets and locks, so the step finds it here by name.


class Endless(beam.PTransform):
    """Runs a loop of this process as a pipeline."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    @classmethod
    @contextlib.contextmanager
    def of(cls, loop: Callable[[], None]) -> Iterator["Endless"]:
        """Yield the transform for a loop."""
        _LOOPS[name := uuid.uuid4().hex] = loop
        try:
            yield cls(name)
        finally:
            del _LOOPS[name]

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return begin | beam.Impulse() | "Loop" >> beam.Map(_run, self._name)


def _run(_impulse: bytes, name: str) -> None:
    if name not in _LOOPS:
        raise SettingsError("--follow runs in one process on this runner. Drop --direct_running_mode.")
    _LOOPS[name]()
