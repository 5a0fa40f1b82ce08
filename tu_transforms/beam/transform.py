"""The base classes of our Beam steps."""

import functools
from collections.abc import Iterable
from typing import Any, Self

import apache_beam as beam

from tu_transforms.settings import Settings


class JobTransform(beam.PTransform):
    """A transform that carries out a job. Its constructor makes the job from the settings, and checks it."""

    job: Any

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if issubclass(cls, Settings) and JobTransform in cls.__bases__:
            lines = (f"\n        {found.name}: {found.metadata['help']}" for found in cls.declared())
            cls.__doc__ = f"{(cls.__doc__ or '').rstrip()}\n\n    Args:{''.join(lines)}\n"

    @classmethod
    def for_job(cls, job: Any, **inputs: beam.PCollection | None) -> Self:
        """Return the transform for a job that the `tu` command has prepared. This is not public."""
        transform = cls.__new__(cls)
        transform._take(job)
        for name, pcollection in inputs.items():
            setattr(transform, name, pcollection)
        return transform

    def _take(self, job: Any) -> None:
        beam.PTransform.__init__(self)
        self.job = job


class MergeFn(beam.CombineFn):
    """Combines into an accumulator that is its own result."""

    def merge(self, one: Any, other: Any) -> Any:
        """Return two accumulators as one. By default an input is an accumulator."""
        return self.add_input(one, other)

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return functools.reduce(self.merge, accumulators, self.create_accumulator())

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator
