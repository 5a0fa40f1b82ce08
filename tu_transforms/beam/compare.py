"""Scoring one input with several models."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np

from tu_transforms.beam import counting
from tu_transforms.beam.job import Loaded, ScoringJob
from tu_transforms.beam.score import chunks
from tu_transforms.errors import InputError, ModelError
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.settings import as_flags
from tu_transforms.storage import files

_MEANS = ("mean_tu", "calibrated", "mean_confidence")


@beam.ptransform_fn
def CompareModels(parts: beam.PCollection, jobs: Sequence[ScoringJob], path: str) -> beam.PCollection:
    """Reads each part of the input once, and writes each model's means over each segment to a JSON file."""
    sums = parts | "Score" >> beam.ParDo(_ScoreAllFn(jobs)) | "Sum" >> beam.CombinePerKey(_add)
    return sums | "Gather" >> beam.combiners.ToList() | "Write" >> beam.Map(_write, path)


class _ScoreAllFn(beam.DoFn):
    """Emits, under a candidate and a segment: the scored and rejected counts, the sums of _MEANS, and one fault."""

    def __init__(self, jobs: Sequence[ScoringJob]) -> None:
        self._jobs = jobs
        self._loaded: dict[int, Loaded] = {}

    def process(self, part: Any) -> Iterator[Any]:
        for chunk in chunks(part):
            for candidate, job in enumerate(self._jobs):
                try:
                    self._loaded[candidate] = job.loaded()
                    for batch in job.score([chunk]):
                        yield from _sums(candidate, batch)
                except (InputError, ModelError) as error:
                    raise type(error)(f"Candidate {job.model}: {error}") from None
            counting.count({"read": len(chunk)})


def _sums(candidate: int, batch: ScoredBatch) -> Iterator[Any]:
    tu, p_value, confidence = (batch.scores[name].to_numpy() for name in ("tu", "p_value", "confidence"))
    values = np.stack([tu, 1 - p_value, confidence], axis=1)
    faults = {rejected["segment"]: rejected["reason"] for rejected in reversed(batch.rejected)}
    for segment in set(batch.segments):
        rows = batch.rows if segment is None else batch.rows[batch.segments == segment]
        valid = rows[rows >= 0]
        sums = [len(valid), len(rows) - len(valid), *values[valid].sum(axis=0).tolist()]
        yield json.dumps([candidate, segment]), (sums, faults.get(segment, ""))


def _add(parts: Iterable[Any]) -> Any:
    total, example = [0] * (2 + len(_MEANS)), ""
    for sums, fault in parts:
        total, example = [a + b for a, b in zip(total, sums, strict=True)], max(example, fault)
    return total, example


def _write(totals: list[Any], path: str) -> None:
    rows = []
    for key, ((count, rejected, *sums), example) in totals:
        candidate, segment = json.loads(key)
        means = {
            name: total / count if count and total == total else None for name, total in zip(_MEANS, sums, strict=True)
        }
        counts = {"count": count, "rejected": rejected, "example": as_flags(example) or None}
        rows.append({"candidate": candidate, "segment": segment} | means | counts)
    files.write(path, json.dumps(rows).encode())
