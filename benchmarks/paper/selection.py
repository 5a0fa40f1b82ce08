"""Section 4.1: choosing among 45 networks of two classes each, without labels."""

import tempfile
from collections.abc import Iterator
from itertools import combinations, cycle
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.datasets import images
from benchmarks.paper.commands import reference, tu_json
from benchmarks.paper.training import mlp
from benchmarks.running import save

_PAIRS = list(combinations(range(10), 2))
_SET = 200
_FIT = 1000
_CALIBRATION = 500
_ENDS = 5
_SIGNS = {"mean_tu": 1, "calibrated": 1, "mean_confidence": -1}


def one_width(data: Path, models: Path) -> Iterator[str]:
    """Every network has 32 hidden units."""
    return _table(data, (32,))


def two_widths(data: Path, models: Path) -> Iterator[str]:
    """The networks have 32 and 128 hidden units in turn."""
    return _table(data, (32, 128))


def _table(data: Path, widths: tuple[int, ...]) -> Iterator[str]:
    yield "| data | ranking | gain | gain, labels in order | own network first | accuracy of the first |"
    yield "|---|---|--:|--:|--:|--:|"
    for dataset in ("mnist", "fashion"):
        candidates = list(_candidates(data, dataset, widths))
        x, y = _unlabelled_sets(data, dataset)
        in_order = np.transpose([100 * (_predict(model, x) == y).mean(axis=1) for model, _ in candidates])
        accuracy = np.maximum(in_order, 100 - in_order)
        for field, scores in _scores(candidates, x).items():
            ranking = np.argsort(scores, axis=1, kind="stable")
            own = np.sum(ranking[:, 0] == np.arange(len(_PAIRS)))
            first = np.take_along_axis(accuracy, ranking[:, :1], axis=1).mean()
            gains = f"{_gain(accuracy, ranking):+.1f} | {_gain(in_order, ranking):+.1f}"
            yield f"| {dataset} | {field} | {gains} | {own} of {len(_PAIRS)} | {first:.1f} |"
        yield f"| {dataset} | own network | | | | {accuracy.diagonal().mean():.1f} |"
        yield f"| {dataset} | at random | | | | {accuracy.mean():.1f} |"


def _candidates(data: Path, dataset: str, widths: tuple[int, ...]) -> Iterator[tuple[Path, Path]]:
    train, labels = images(data, dataset, "train")
    for (low, high), width in zip(_PAIRS, cycle(widths)):
        rows = np.random.default_rng([low, high]).permutation(np.flatnonzero(np.isin(labels, (low, high))))
        x, y = train[rows].reshape(len(rows), -1), (labels[rows] == high).astype(int)
        name = f"{dataset}_{low}{high}_{width}"
        model = mlp(name, x[_CALIBRATION:], y[_CALIBRATION:], (width,), steps=700, scale=1 / 255)
        yield model, reference(name, model, x[_CALIBRATION:][:_FIT], x[:_CALIBRATION])


def _unlabelled_sets(data: Path, dataset: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the test images of all sets in a row, and for each set which of its images are of the higher class."""
    (test, labels), random = images(data, dataset, "test"), np.random.default_rng(0)
    rows = np.array([random.choice(np.flatnonzero(np.isin(labels, pair)), _SET, replace=False) for pair in _PAIRS])
    return test[rows].reshape(rows.size, -1), labels[rows] == np.array(_PAIRS)[:, 1:]


def _predict(model: Path, x: np.ndarray) -> np.ndarray:
    loaded = tf.saved_model.load(str(model))
    probabilities = loaded.signatures["serving_default"](image=tf.cast(x, tf.float32))["probabilities"]
    return probabilities.numpy().argmax(axis=1).reshape(-1, _SET)


def _scores(candidates: list[tuple[Path, Path]], x: np.ndarray) -> dict[str, np.ndarray]:
    """Return each ranking's scores, lower for better, with the shape (sets, candidates)."""
    flags = [f"--candidate={model}={built}" for model, built in candidates]
    with tempfile.TemporaryDirectory() as folder:
        path = save(Path(folder, "sets.parquet"), x, pair=(np.arange(len(x)) // _SET).astype(str))
        rows = tu_json("select", "--input", path, "--segment-by", "pair", *flags)["candidates"]
    found = {(int(row["segment"]), Path(row["model"])): row for row in rows}
    return {
        field: sign * np.array([[found[pair, model][field] for model, _ in candidates] for pair in range(len(_PAIRS))])
        for field, sign in _SIGNS.items()
    }


def _gain(accuracy: np.ndarray, ranking: np.ndarray) -> float:
    ranked = np.take_along_axis(accuracy, ranking, axis=1)
    return ranked[:, :_ENDS].mean() - ranked[:, -_ENDS:].mean()
