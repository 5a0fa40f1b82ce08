"""A window's sample of logits: for each predicted class, the records with the lowest draws. It merges in any order."""

import numpy as np

_RECORDS, _OF_ONE_CLASS = 1000, 250
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def kept(rows: np.ndarray) -> np.ndarray:
    """Return the sample of float32 rows that each hold a draw, a predicted class and the logits."""
    most = min(_RECORDS // (rows.shape[1] - 2), _OF_ONE_CLASS)
    order = np.lexsort((rows[:, 0], rows[:, 1]))
    labels = rows[order, 1]
    return rows[order[np.arange(len(order)) - np.searchsorted(labels, labels) < most]]


def merged(one: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    if one is None or other is None:
        return other if one is None else one
    return kept(np.concatenate([one, other]))


def draws(fingerprints: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return a whole number for each record that a float32 holds exactly, and that looks random."""
    mixed = fingerprints + times.view(np.uint64) * _MIXER
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * _MIXER
    return (mixed >> np.uint64(40)).astype(np.float32)
