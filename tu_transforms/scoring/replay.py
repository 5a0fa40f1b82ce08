"""Taking over from a streaming job that has stopped.

Its open windows and its last scores were in its runner's state, which another job cannot read. So the next monitor
reads those records again, and does only what was left undone.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tu_transforms.records.chunk import Chunk
from tu_transforms.scoring.chunk_scorer import ChunkScorer
from tu_transforms.scoring.job import MonitorJob
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.timestamps import NO_TIME


class Part(NamedTuple):
    """Scored records, and whether they still have to be written and to be counted in their windows."""

    batch: ScoredBatch
    to_write: bool
    to_count: bool


@dataclass(frozen=True)
class Replay:
    """What the stopped job had done. Partitions are known by their numbers, as text."""

    judged: int | None
    """The last window that it judged."""
    begun: dict[str, int]
    """The offset before which it had handed out the records."""
    unwritten: list[list]
    """The ranges among those whose scores are missing: partition, start, stop, and the last window closed to them."""

    def covers(self, chunk: Chunk) -> bool:
        return chunk.positions[0] < self.begun.get(chunk.source.rpartition("/")[2], 0)

    def parts(self, chunk: Chunk, job: MonitorJob, scorer: ChunkScorer, closed: int | None) -> Iterator[Part]:
        """Score what is left to do of a chunk. `closed` is the last window that is closed to its new records."""
        partition, offsets, windowing = chunk.source.rpartition("/")[2], chunk.positions, job.policy.windowing
        times, is_old = job.times(chunk), offsets < self.begun[partition]
        is_open = (times != NO_TIME) & (self.judged is None or times >= windowing.end(self.judged))
        groups, written = [(~is_old, closed, True)], is_old
        for number, start, stop, closed_then in self.unwritten:
            if str(number) == partition:
                groups.append((own := (offsets >= start) & (offsets < stop), closed_then, True))
                written = written & ~own
        for rows, last, writes in (*groups, (written & is_open, None, False)):
            for counts in (True, False):
                if (chosen := rows & ((is_open | ~is_old) == counts)).any():
                    batches = job.scoring.score(scorer, [chunk.take(chosen)])
                    yield from (Part(batch.late_after(last, windowing), writes, counts) for batch in batches)


def scored(chunks: Iterable[Chunk], job: MonitorJob, scorer: ChunkScorer, closed: int | None) -> Iterator[Part]:
    """Score the chunks of a stream, with their late records marked."""
    replay = Replay(**job.replay) if job.replay else None
    for is_replayed, alike in itertools.groupby(chunks, lambda chunk: bool(replay and replay.covers(chunk))):
        if replay and is_replayed:
            yield from (part for chunk in alike for part in replay.parts(chunk, job, scorer, closed))
        else:
            batches = job.scoring.score(scorer, alike)
            yield from (Part(batch.late_after(closed, job.policy.windowing), True, True) for batch in batches)
