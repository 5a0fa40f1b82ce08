"""A model with its reference, and the change from one such pair to the next at a window's border."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tu_transforms.drift.tester import WindowTester
from tu_transforms.errors import TuDriftError
from tu_transforms.output.state import Run, RunState
from tu_transforms.records.chunk import Chunk
from tu_transforms.reference import Reference
from tu_transforms.runs.config import RunConfig
from tu_transforms.scorer import Scorer
from tu_transforms.timestamps import NO_TIME


@dataclass(frozen=True)
class Pair:
    """A loaded model and reference, with the settings that name them and what a saved state says about them."""

    config: RunConfig
    run: Run
    scorer: Scorer
    tester: WindowTester

    def unpack(self, chunk: Chunk) -> Chunk:
        """Return the records in a chunk, whose rows may be requests."""
        return self.scorer.unpacker(self.config.reading.layout)(chunk)

    @classmethod
    def load(cls, config: RunConfig) -> Self:
        """Load a pair, or raise if the settings do not suit it."""
        reference: Any = config.reference
        if not isinstance(reference, Reference):
            reference = Reference.read(reference)
        tester = reference.tester(config.policy, config.detector, config.quantile)
        scorer = Scorer(
            config.model, reference, detector=config.detector, quantile=config.quantile, preprocess=config.preprocess
        )
        scorer.check_columns(config.reading)
        return cls(config, config.run(reference), scorer, tester)

    @classmethod
    def last_used(cls, config: RunConfig, state: RunState | None) -> Self | None:
        """Return the pair that a following run last used, if its paths still hold it."""
        if state is None or state.monitor is None:
            return None
        run = state.run
        if not (run.follow and run.reference):
            return None
        reading = {"features": run.reading.get("features", ()), "columns": run.reading.get("aliases")}
        try:
            pair = cls.load(dataclasses.replace(config, model=run.model, reference=run.reference, **reading))
        except TuDriftError:
            return None
        return pair if pair.run.reference_id == run.reference_id else None


@dataclass(frozen=True)
class Swap:
    """The pair that scores and judges the windows from `border` on."""

    pair: Pair
    border: int

    def to_json(self) -> dict[str, Any]:
        return {"reference_id": self.pair.run.reference_id, "border": self.border}

    def split(self, chunk: Chunk, old: Pair, first_ordinal: int) -> Iterator[tuple[Pair, Chunk]]:
        """Divide a chunk between the two pairs. Records without a time go with the new one."""
        windowing = old.config.policy.windowing
        chunk = old.unpack(chunk)
        places = first_ordinal + np.arange(len(chunk)) if windowing.by_count else old.config.reading.times(chunk)
        is_old = (places != NO_TIME) & (places // windowing.size < self.border)
        for pair, chosen in ((old, is_old), (self.pair, ~is_old)):
            if chosen.any():
                yield pair, chunk.take(chosen)
