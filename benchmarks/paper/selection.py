"""Section 4.1: choosing among 45 networks of two classes each, without labels."""

import tempfile
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from benchmarks import architectures
from benchmarks.datasets import images
from benchmarks.paper.commands import CACHE, reference, tu_json
from benchmarks.running import save

_PAIRS = list(combinations(range(10), 2))
_EACH = 100
_TRAINED, _FIT, _CALIBRATION = 3200, 1000, 500
_ENDS = 5
_SIGNS = {"mean_tu": 1, "calibrated": 1, "mean_confidence": -1}


def run(data: Path, models: Path) -> Iterator[str]:
    """Every network is the paper's convolutional one, with TU taken on its two dense layers."""
    yield "| data | ranking | gain | gain, labels in order | own network first | accuracy of the first |"
    yield "|---|---|--:|--:|--:|--:|"
    for dataset in ("mnist", "fashion"):
        candidates, x = list(_candidates(data, dataset)), _unlabelled(data, dataset)
        high = np.transpose([_share_of_higher(model, x) for model, _ in candidates])
        in_order = np.array([50 * (1 - high[one] + high[other]) for one, other in _PAIRS])
        accuracy = np.maximum(in_order, 100 - in_order)
        for field, scores in _scores(candidates, x).items():
            ranking = np.argsort(scores, axis=1, kind="stable")
            own = np.sum(ranking[:, 0] == np.arange(len(_PAIRS)))
            first = np.take_along_axis(accuracy, ranking[:, :1], axis=1).mean()
            gains = f"{_gain(accuracy, ranking):+.1f} | {_gain(in_order, ranking):+.1f}"
            yield f"| {dataset} | {field} | {gains} | {own} of {len(_PAIRS)} | {first:.1f} |"
        yield f"| {dataset} | own network | | | | {accuracy.diagonal().mean():.1f} |"
        yield f"| {dataset} | at random | | | | {accuracy.mean():.1f} |"


def _candidates(data: Path, dataset: str) -> Iterator[tuple[Path, Path]]:
    train, labels = images(data, dataset, "train")
    for low, high in _PAIRS:
        rows = np.random.default_rng([low, high]).permutation(np.flatnonzero(np.isin(labels, (low, high))))
        held, seen = rows[:_CALIBRATION], rows[_CALIBRATION:][:_TRAINED]
        if not (model := CACHE / "models" / (name := f"{dataset}_{low}{high}_cnn")).exists():
            keras.utils.set_random_seed(10 * low + high)
            architectures.train(architectures.grey_cnn(2), train[seen], 1 * (labels[seen] == high), model, epochs=1)
        yield model, reference(name, model, train[seen[:_FIT]], train[held])


def _unlabelled(data: Path, dataset: str) -> np.ndarray:
    """Return the same number of test images of each class, in a row. A pair's set is those of its two classes."""
    (test, labels), random = images(data, dataset, "test"), np.random.default_rng(0)
    return np.concatenate([random.permutation(test[labels == label])[:_EACH] for label in range(10)])


def _share_of_higher(model: Path, x: np.ndarray) -> np.ndarray:
    """Return, for each class, the share of its images that a network gives its second output."""
    loaded = tf.saved_model.load(str(model))
    return np.array([loaded.serve(part).numpy().argmax(axis=1).mean() for part in np.split(x, 10)])


def _scores(candidates: list[tuple[Path, Path]], x: np.ndarray) -> dict[str, np.ndarray]:
    """Return each ranking's scores, lower for better, with the shape (sets, candidates). All are means of records."""
    flags = [f"--candidate={model}={built}" for model, built in candidates]
    with tempfile.TemporaryDirectory() as folder:
        path = save(Path(folder, "sets.parquet"), x, group=(np.arange(len(x)) // _EACH).astype(str))
        rows = tu_json("select", "--input", path, "--segment-by", "group", *flags)["candidates"]
    found = {(int(row["segment"]), Path(row["model"])): row for row in rows}
    return {
        field: sign * np.array([[found[a, m][field] + found[b, m][field] for m, _ in candidates] for a, b in _PAIRS])
        for field, sign in _SIGNS.items()
    }


def _gain(accuracy: np.ndarray, ranking: np.ndarray) -> float:
    ranked = np.take_along_axis(accuracy, ranking, axis=1)
    return ranked[:, :_ENDS].mean() - ranked[:, -_ENDS:].mean()
