"""Scoring a share of the records. The others keep their place, their row and their columns."""

import numpy as np

from tu_transforms.detectors.features import Arrays, take
from tu_transforms.drift import examples
from tu_transforms.drift.groups.candidates import fingerprints
from tu_transforms.drift.summariser import UNSCORED
from tu_transforms.records.batch import Batch


def chosen(batch: Batch, share: float) -> np.ndarray:
    """Return the valid rows to score. A hash of id and time chooses them, so every run chooses the same."""
    valid = batch.valid
    if share == 1:
        return valid
    ids = fingerprints(np.zeros(len(batch.ids), np.uint64), batch.ids.to_pylist(), batch.chunk.source)
    return valid[examples.draws(ids, batch.times)[valid] < share * examples.DRAWS]


def with_unscored(scored: Arrays, unscored: Arrays) -> Arrays:
    """Return the measures of both kinds of rows in the order of the rows. One that a row lacks is zero, or empty."""
    parts = [{name: values for name, values in scored.items() if len(values)}, dict(unscored)]
    sizes = len(scored["row"]), len(unscored["row"])
    parts[1][UNSCORED] = np.ones(sizes[1], bool)
    joined = {}
    for name, like in (parts[1] | parts[0]).items():
        blanks = (np.full((size, *like.shape[1:]), "" if like.dtype == object else 0, like.dtype) for size in sizes)
        joined[name] = np.concatenate([part.get(name, blank) for part, blank in zip(parts, blanks, strict=True)])
    return take(joined, np.argsort(joined["row"]))
