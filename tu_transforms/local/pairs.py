"""A model with its reference, and the change from one such pair to the next at a window's border."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tu_transforms.drift.tester import WindowTester
from tu_transforms.output.state import Run
from tu_transforms.records.chunk import Chunk
from tu_transforms.scoring.chunk_scorer import ChunkScorer
from tu_transforms.scoring.job import MonitorJob
from tu_transforms.timestamps import NO_TIME


@dataclass(frozen=True)
class Pair:
    """A loaded model and reference, with what a saved state says about them."""

    job: MonitorJob
    run: Run
    scorer: ChunkScorer
    tester: WindowTester

    @classmethod
    def of(cls, job: MonitorJob, run: Run) -> Self:
        return cls(job, run, job.scoring.scorer(), job.tester())

    def rejections(self, chunk: Chunk) -> list[str]:
        """Return the reason for each record of a chunk that this pair cannot score."""
        return [row["reason"] for batch in self.job.scoring.score(self.scorer, [chunk]) for row in batch.rejected]


@dataclass(frozen=True)
class Swap:
    """The pair that scores and judges the windows from `border` on."""

    pair: Pair
    border: int

    def split(self, chunk: Chunk, old: Pair, first_ordinal: int) -> Iterator[tuple[Pair, Chunk]]:
        """Divide a chunk between the two pairs. Records without a time go with the new one."""
        windowing = old.job.policy.windowing
        places = first_ordinal + np.arange(len(chunk)) if windowing.by_count else old.job.times(chunk)
        is_old = (places != NO_TIME) & (places // windowing.size < self.border)
        for pair, chosen in ((old, is_old), (self.pair, ~is_old)):
            if chosen.any():
                yield pair, chunk.take(chosen)
