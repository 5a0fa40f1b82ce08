"""What one forward pass shows of a batch, and the tables of named arrays that are made from it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

Arrays = dict[str, np.ndarray]
"""Named arrays. As the columns of a table, they agree in their first axis."""

_FEW_RECORDS, _MANY_CLASSES = 5, 20


def take(columns: Mapping[str, np.ndarray], rows: np.ndarray | slice) -> Arrays:
    return {name: column[rows] for name, column in columns.items()}


def concatenate(tables: list[Arrays]) -> Arrays:
    return tables[0] if len(tables) == 1 else {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}


def groups(labels: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Return each label, ascending, with the rows that carry it."""
    order = np.argsort(labels, kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    return list(zip(found.tolist(), np.split(order, starts[1:]), strict=False))


def class_means(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Divide each class's sums by its count. A class without a record gets the mean of all records."""
    seen = counts[:, None] > 0
    return np.where(seen, sums / np.maximum(counts, 1)[:, None], sums.sum(axis=0) / counts.sum())


def are_thin(counts: np.ndarray) -> np.ndarray:
    """Say which classes have too few records for a mean of their own. It is none, unless there are many such."""
    thin = counts < _FEW_RECORDS
    return thin & (np.count_nonzero(counts[thin]) >= _MANY_CLASSES)


def group_means(sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, int]:
    """Return `class_means`, except that thin classes share one, and the number of different means."""
    means, thin = class_means(sums, counts), are_thin(counts)
    if thin.any():
        means[thin] = sums[thin].sum(axis=0) / counts[thin].sum()
    return means, int(np.count_nonzero(counts[~thin]) + thin.any())


@dataclass(frozen=True)
class Features:
    """One row per record in every array."""

    classes: np.ndarray
    confidence: np.ndarray
    logits: np.ndarray
    diagrams: Mapping[str, np.ndarray]
    embedding: np.ndarray
    """An encoder's output. Of another model, the input of its last dense layer, or else its last layer's mean input."""
    inner: np.ndarray | None = None
    """The pooled inputs of a few layers inside a deep network."""
    prediction: np.ndarray | None = None
    """A regression's values, or the probabilities of several labels."""
    planar: np.ndarray | None = None
    """For the adversarial detector, an object a record: the (birth, death) rows of its planar diagram."""
    outputs: np.ndarray | None = None
    """The prediction as the model itself returns it: probabilities, logits or a regression's values."""
    seen: np.ndarray | None = None
    """For groups, what a model that predicts sees of a text, an image or a long vector."""
    is_encoded: bool = False
    """Whether the embedding is all that the model gives. There may then be no diagrams."""
