"""Figures 5 and 10: TU, accuracy and confidence on MNIST under pixel corruption and blur."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from benchmarks.datasets import images
from benchmarks.outliers import far
from benchmarks.paper.commands import CACHE
from benchmarks.paper.separation import image_reference
from tu_transforms import Scorer

_PER_CLASS = 100
_PIXELS = (0, 10, 20, *range(50, 501, 50))
_SIGMAS = (0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5)


def run(data: Path, models: Path) -> Iterator[str]:
    """Draw both figures, and give their means."""
    model, built = models / "mnist_cnn", image_reference(data, models, "mnist")
    scorer, (x, y) = Scorer(model, built), _batch(data)
    tu_limit = np.quantile(scorer.score(far(str(data), "mnist", seed=0).calibration[:2000])["tu"], 0.99)
    shifts = (("corruption", "pixels switched", _PIXELS, _corrupt), ("blur", "sigma", _SIGMAS, _blur))
    for name, unit, levels, shift in shifts:
        yield f"| {unit} | TU | accuracy | confidence | over TU's 99th percentile | flagged by combined |"
        yield "|--:" * 6 + "|"
        batches = [shift(x, level) for level in levels]
        scores = [scorer.score(batch).to_pandas() for batch in batches]
        for level, found in zip(levels, scores, strict=True):
            found["accuracy"] = found["predicted_class"] == y
            shares = (found["accuracy"], found["confidence"], found["tu"] > tu_limit, found["ood"])
            yield f"| {level} | {found['tu'].mean():.3f} | " + " | ".join(f"{s.mean():.1%}" for s in shares) + " |"
        _plot(unit, levels, batches, scores).savefig(CACHE / f"paper-{name}.png", dpi=75)
        yield ""


def _batch(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return 100 test images of each digit, none of which calibrated the reference."""
    x, y = images(data, "mnist", "test")
    clean = {image.tobytes() for image in far(str(data), "mnist", seed=0).clean}
    unused = np.array([image.tobytes() in clean for image in x])
    random = np.random.default_rng(0)
    rows = np.ravel([random.choice(np.flatnonzero(unused & (y == k)), _PER_CLASS, replace=False) for k in range(10)])
    return x[rows], y[rows]


def _corrupt(x: np.ndarray, pixels: int) -> np.ndarray:
    switched = np.random.default_rng(pixels).random((len(x), x[0].size)).argsort(axis=1) < pixels
    return np.where(switched.reshape(x.shape), 255 - x, x)


def _blur(x: np.ndarray, sigma: float) -> np.ndarray:
    return np.rint(gaussian_filter(x.astype(float), (0, sigma, sigma))).astype(np.uint8)


def _plot(unit: str, levels: Sequence[float], batches: list[np.ndarray], scores: list) -> Figure:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels = figure.subplot_mosaic([["digit"] * 4, ["tu", "accuracy", "confidence", "ood"]], height_ratios=[1, 3])
    digit = panels.pop("digit")
    digit.imshow(np.hstack([batch[0] for batch in batches]), cmap="gray", interpolation="nearest")
    digit.set_axis_off()
    for column, axes in panels.items():
        axes.plot(levels, [found[column].mean() for found in scores], marker=".")
        if column in ("tu", "confidence"):
            axes.fill_between(levels, *np.transpose([s[column].quantile([0.1, 0.9]) for s in scores]), alpha=0.25)
        axes.set(title={"tu": "TU", "ood": "flagged by combined"}.get(column, column), xlabel=unit)
        axes.set_ylim(0, None if column == "tu" else 1.03)
    return figure
