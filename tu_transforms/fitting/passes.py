"""What the two passes of a build gather. All of it is bounded in size, and merges in any order."""

import collections
import re
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tu_transforms.detectors.features import Arrays, Features, take
from tu_transforms.detectors.fit import Fit, Fitting
from tu_transforms.detectors.p_values import records_needed
from tu_transforms.detectors.sample import Sample
from tu_transforms.drift.cells import Column
from tu_transforms.errors import InputError
from tu_transforms.records.batch import Batch
from tu_transforms.records.chunk import Fault, Faults
from tu_transforms.records.layout import Binding
from tu_transforms.settings import DetectorSettings

_EXAMPLES = 3
_BUCKETS = 4096
_HARMLESS_COPIES = 0.5
_FAR_MORE = 10
_QUOTES_NOTHING = re.compile(r"no value|(NaN|-?inf) is not finite|has shape \([\d, ]*\), but must have .*")
_CAUSES = {
    "malformed": "the record cannot be read",
    "missing": "a value is missing",
    "shape": "a value has the wrong shape",
    "time": "the time cannot be read",
    "model": "the record cannot be scored",
}


@dataclass(frozen=True, eq=False)
class Copies:
    """Counts the pairs of equal records, to about 2% of records and pairs together (Alon, Matias and Szegedy's sketch).

    Each record adds 1 or -1 to a bucket, both by its hash. Different records cancel out in the sum of the squares.
    """

    records: int = 0
    buckets: np.ndarray = field(default_factory=lambda: np.zeros(_BUCKETS))

    @classmethod
    def of(cls, keys: np.ndarray) -> Self:
        signs = np.where(keys >> np.uint64(63), 1, -1)
        return cls(len(keys), np.bincount((keys % _BUCKETS).astype(np.int64), signs, _BUCKETS))

    def __add__(self, other: "Copies") -> "Copies":
        return Copies(self.records + other.records, self.buckets + other.buckets)

    @property
    def per_record(self) -> float:
        """How many others are equal to a record, on average."""
        return max(float(self.buckets @ self.buckets) / self.records - 1, 0)


@dataclass
class Tally:
    """What became of the records of one pass."""

    used: int = 0
    rejected: collections.Counter[str] = field(default_factory=collections.Counter)
    examples: list[tuple[str, str]] = field(default_factory=list)
    """Some rejected records, each described without its values and then in full."""
    content: int = 0
    """The sum of the used records' hashes, which names the set whatever its order."""
    binding: Binding = field(default_factory=dict)
    copies: Copies = field(default_factory=Copies)
    """Of all valid records, since a share that is chosen by hash has all the copies of a record or none."""

    @classmethod
    def of(cls, batch: Batch, runs: list[np.ndarray], keys: np.ndarray, faults: Faults) -> Self:
        first = sorted(faults)[:_EXAMPLES]
        return cls(
            used=sum(map(len, runs)),
            rejected=collections.Counter(fault.cause for fault in faults.values()),
            examples=[_example(batch, row, faults[row]) for row in first],
            content=sum(int(keys[run].sum()) for run in runs) % 2**64,
            binding=batch.binding if runs else {},
            copies=Copies.of(keys[batch.valid]),
        )

    def merge(self, other: "Tally") -> None:
        if self.binding and other.binding and self.binding != other.binding:
            raise InputError("The records do not agree on their columns or their order. Name them with `features`.")
        self.binding = self.binding or other.binding
        self.used += other.used
        self.copies += other.copies
        self.rejected += other.rejected
        self.examples = sorted(self.examples + other.examples)[:_EXAMPLES]
        self.content = (self.content + other.content) % 2**64

    def to_json(self) -> dict[str, Any]:
        """Return the counts for the manifest."""
        examples = [discreet for discreet, _ in self.examples]
        return {"used": self.used, "rejected": dict(sorted(self.rejected.items())), "examples": examples}

    def require_records(self, purpose: str, advice: str) -> None:
        if not self.used:
            why = f" {self.rejected.total()} were invalid, such as {self.examples[0][1]}." if self.examples else ""
            raise InputError(f"There is no valid record to {purpose}.{why} {advice}")


def _example(batch: Batch, row: int, fault: Fault) -> tuple[str, str]:
    place = f"{batch.chunk.source}#{batch.chunk.positions[row]}"
    name, _, rest = fault.reason.partition(": ")
    discreet = _CAUSES.get(fault.cause, "a value cannot be used")
    if any(name in names for names in batch.binding.values()):
        discreet = f"{name}: {rest if _QUOTES_NOTHING.fullmatch(rest) else discreet}"
    return f"{place}: {discreet}", f"{place}: {fault.reason}"


def without_copies(calibration: Arrays, own: Tally, training: Tally) -> Arrays:
    """Keep one of each calibration record if they have far more copies than the training records lead one to expect.

    The tests would take the copies that a join makes for independent evidence. Those of discrete data are just that.
    """
    expected = training.copies.per_record * own.copies.records / training.copies.records
    if own.copies.per_record <= _HARMLESS_COPIES + _FAR_MORE * expected:
        return calibration
    order = np.lexsort([calibration[name] for name in ("label", "time", "key")])
    _, firsts = np.unique(calibration["key"][order], return_index=True)
    needed = records_needed(DetectorSettings.quantile)
    if len(firsts) < needed:
        raise InputError(
            f"The calibration records are copies of each other far more often than the training records, as after a "
            f"join. Only {len(firsts)} distinct ones remain, and it takes {needed}. "
            "Remove the duplicates, and give `calibration` more distinct records."
        )
    return take(calibration, order[firsts])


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
    probes: Arrays
    columns: tuple[Column, ...]
    unwatched: list[str]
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
