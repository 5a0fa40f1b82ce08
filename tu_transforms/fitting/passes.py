"""What the two passes of a build gather. All of it is bounded in size, and merges in any order."""

import collections
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tu_transforms.detectors.features import Arrays, Features
from tu_transforms.detectors.fit import Fit, Fitting
from tu_transforms.detectors.sample import Sample
from tu_transforms.drift.cells import Column
from tu_transforms.errors import InputError
from tu_transforms.records.batch import Batch
from tu_transforms.records.chunk import Faults
from tu_transforms.records.layout import Binding

_EXAMPLES = 3


@dataclass
class Tally:
    """What became of the records of one pass."""

    used: int = 0
    rejected: collections.Counter[str] = field(default_factory=collections.Counter)
    examples: list[str] = field(default_factory=list)
    content: int = 0
    """The sum of the used records' hashes, which names the set whatever its order."""
    binding: Binding = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch, runs: list[np.ndarray], keys: np.ndarray, faults: Faults) -> Self:
        chunk, first = batch.chunk, sorted(faults)[:_EXAMPLES]
        return cls(
            used=sum(map(len, runs)),
            rejected=collections.Counter(fault.cause for fault in faults.values()),
            examples=[f"{chunk.source}#{chunk.positions[row]}: {faults[row].reason}" for row in first],
            content=sum(int(keys[run].sum()) for run in runs) % 2**64,
            binding=batch.binding if runs else {},
        )

    def merge(self, other: "Tally") -> None:
        if self.binding and other.binding and self.binding != other.binding:
            raise InputError("The records do not agree on their columns or their order. Name them with `features`.")
        self.binding = self.binding or other.binding
        self.used += other.used
        self.rejected += other.rejected
        self.examples = sorted(self.examples + other.examples)[:_EXAMPLES]
        self.content = (self.content + other.content) % 2**64

    def to_json(self) -> dict[str, Any]:
        """Return the counts for the manifest."""
        return {"used": self.used, "rejected": dict(sorted(self.rejected.items())), "examples": self.examples}

    def require_records(self, purpose: str, advice: str) -> None:
        if not self.used:
            why = f" {self.rejected.total()} were invalid, such as {self.examples[0]}." if self.examples else ""
            raise InputError(f"There is no valid record to {purpose}.{why} {advice}")


@dataclass(frozen=True)
class PassPart:
    """What one chunk adds to a pass."""

    read: int
    tally: Tally
    samples: dict[str, Sample]
    extracted: list[tuple[Features, np.ndarray]]


@dataclass(frozen=True)
class FirstPass:
    """What the second pass needs of the first."""

    fit: Fit
    tally: Tally
    probe_inputs: Arrays
    columns: tuple[Column, ...]
    history: Arrays


@dataclass
class Pass:
    """A pass in the making: its tally, its samples of records by name, and in the first pass the fit."""

    samples: dict[str, Sample] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    fitting: Fitting | None = None

    def add(self, part: PassPart, detectors: tuple[str, ...]) -> Self:
        self._take(part.tally, part.samples)
        for extracted, keys in part.extracted:
            self.fitting = self.fitting or Fitting(extracted, detectors)
            self.fitting.add(extracted, keys)
        return self

    def merge(self, other: "Pass") -> Self:
        self._take(other.tally, other.samples)
        if self.fitting and other.fitting:
            self.fitting.merge(other.fitting)
        self.fitting = self.fitting or other.fitting
        return self

    def rows(self, name: str) -> Arrays:
        return dict(self.samples[name].rows()) if name in self.samples else {}

    def _take(self, tally: Tally, samples: dict[str, Sample]) -> None:
        self.tally.merge(tally)
        for name, sample in samples.items():
            self.samples.setdefault(name, sample.empty_like()).merge(sample)
