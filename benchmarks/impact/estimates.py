"""The error of the estimated accuracy, beside that of other methods on the same windows."""

import json
import subprocess
from pathlib import Path

import numpy as np
from scipy import optimize, special
from sklearn.isotonic import IsotonicRegression

from benchmarks.impact.subjects import FAULTS, corruptions

_SHARE_DRAWS = 10
_TRANSPORTED = 1000


def windows(subject, random):
    """Yield (group, x, y)."""
    x, y = subject.clean
    size = min(400 if "resnet" in subject.name else 1000, len(x))
    rows = random.choice(len(x), size, replace=False)
    if subject.later:
        order = subject.by_importance
        for column in (*order[:3], order[len(order) // 2]):
            yield from (("column faults", subject.broken(x[rows], column, fault), y[rows]) for fault in FAULTS)
        yield from (("natural drift", *window) for window in subject.later)
    else:
        yield from (("image corruptions", changed, y[rows]) for changed in corruptions(x[rows], random))
    counts = np.bincount(y)
    for _ in range(_SHARE_DRAWS):
        chances = (random.dirichlet(np.ones(len(counts))) / np.maximum(counts, 1))[y]
        rows = random.choice(len(x), size, p=chances / chances.sum())
        yield "class shares", x[rows], y[rows]


def cases(subject, random, folder, nannyml):
    """Return a row for each window, with its real accuracy and every method's estimate."""
    logits, labels = subject.forward(subject.calibration[0]), subject.calibration[1]
    others, rows, outputs = _Others(logits, labels), [], {}
    for group, x, y in windows(subject, random):
        found, estimate = subject.forward(x), subject.row(x)["estimate"]
        row = {"model": subject.name, "group": group, "real": (found.argmax(axis=1) == y).mean()}
        rows.append(
            row | {"ours": estimate["accuracy"], "low": estimate["low"], "high": estimate["high"]} | others(found)
        )
        outputs[f"window_{len(outputs)}"] = special.softmax(found, axis=1)
    if nannyml:
        np.savez(folder / "outputs.npz", calibration=special.softmax(logits, axis=1), labels=labels, **outputs)
        command = [nannyml, Path(__file__).with_name("cbpe.py"), folder / "outputs.npz"]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        rows = [row | {"CBPE": value} for row, value in zip(rows, json.loads(printed), strict=True)]
    return rows


class _Others:
    """Isotonic confidence, ATC (Garg et al. 2022) and COT (Lu et al. 2023), the last two after temperature scaling."""

    def __init__(self, logits, labels):
        def loss(factor):
            return -special.log_softmax(logits * factor, axis=1)[np.arange(len(labels)), labels].mean()

        self._factor, self._labels = optimize.minimize_scalar(loss, bounds=(0.01, 20)).x, np.sort(labels)
        confidence, self._right = self._chances(logits).max(axis=1), logits.argmax(axis=1) == labels
        self._isotonic = IsotonicRegression(out_of_bounds="clip").fit(confidence, self._right)
        self._threshold = np.quantile(confidence, 1 - self._right.mean())

    def __call__(self, logits):
        chances = self._chances(logits)
        some = chances[:: -(-len(chances) // _TRANSPORTED)]
        gains = some[:, self._labels[((np.arange(len(some)) + 0.5) * len(self._labels) / len(some)).astype(int)]]
        return {
            "no change": self._right.mean(),
            "calibrated": self._isotonic.predict(chances.max(axis=1)).mean(),
            "ATC": (chances.max(axis=1) >= self._threshold).mean(),
            "COT": gains[optimize.linear_sum_assignment(gains, maximize=True)].mean(),
        }

    def _chances(self, logits):
        return special.softmax(logits * self._factor, axis=1)
