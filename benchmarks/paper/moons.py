"""Figure 1: confidence and topological distance over the plane around two moons."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

from benchmarks.paper.commands import CACHE, reference
from benchmarks.paper.training import mlp
from tu_transforms import Scorer

_FIT = 500
_FAR = 1.0


def run(data: Path, models: Path) -> Iterator[str]:
    """Draw the figure, and say how much of the far plane each detector flags."""
    x, y = make_moons(3 * _FIT, noise=0.1, random_state=0)
    x = x.astype(np.float32)
    model = mlp("moons", x[:_FIT], y[:_FIT], (64, 64), steps=2000)
    built = reference("moons", model, x[:_FIT], x[_FIT:], "--detector", "nearest")
    across, up = np.meshgrid(np.linspace(-3, 4, 100), np.linspace(-3, 3.5, 100))
    plane = np.stack([across.ravel(), up.ravel()], axis=1)
    far = np.linalg.norm(plane[:, None] - x[:_FIT], axis=2).min(axis=1) > _FAR
    figure = Figure(figsize=(12, 2.8), layout="constrained")
    yield f"| detector | flagged, of the points over {_FAR} from the training set |"
    yield "|---|--:|"
    for axes, detector in zip(figure.subplots(1, 4), ("confidence", "nearest", "tu", "combined"), strict=True):
        scores = Scorer(model, built, detector=detector).score(plane).to_pandas()
        values = scores["confidence" if detector == "confidence" else "score"].to_numpy().reshape(up.shape)
        figure.colorbar(axes.contourf(across, up, values, 12))
        axes.contour(across, up, scores["ood"].to_numpy().reshape(up.shape), [0.5], colors="red", linewidths=0.8)
        axes.scatter(*x[:_FIT].T, c=y[:_FIT], cmap="gray", marker="+", s=8, linewidths=0.5)
        axes.set_title(detector)
        yield f"| {detector} | {scores['ood'][far].mean():.1%} |"
    figure.savefig(CACHE / "paper-moons.png", dpi=75)
