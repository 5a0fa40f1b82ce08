"""Table 1 and figure 9: how well each detector tells foreign records from clean ones."""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from benchmarks import architectures, datasets
from benchmarks.outliers import far
from benchmarks.paper.commands import CACHE, DETECTORS, evaluate, reference
from benchmarks.paper.training import graph_network
from benchmarks.running import for_resnet

_SEEDS = range(5)
_FIT = 5000
_CLEAN = 2000


def graphs(data: Path, models: Path) -> Iterator[str]:
    """The paper's protocol: the whole set trains, fits and calibrates, and is the clean set too."""
    return _graphs(data, held_out=False)


def graphs_held_out(data: Path, models: Path) -> Iterator[str]:
    """60% of the graphs train and fit, 20% calibrate, and 20% are the clean set."""
    return _graphs(data, held_out=True)


def images(data: Path, models: Path) -> Iterator[str]:
    """The paper counts training images as clean. A second row counts test images."""
    yield from _header()
    for dataset in ("cifar10", "mnist"):
        sets, model = far(str(data), dataset, seed=0), models / f"{dataset}_cnn"
        built = image_reference(data, models, dataset)
        foreign = sets.outliers if dataset == "cifar10" else {"fashion": sets.outliers["fashion"]}
        for kind, clean in (("training", sets.fit), ("test", sets.clean)):
            for name, figures in zip(foreign, evaluate(model, built, clean[:_CLEAN], foreign), strict=True):
                yield _row(f"{dataset}, {kind}", name, figures)


def cifar10(data: Path, models: Path) -> Iterator[str]:
    """Five networks of the paper's architecture, and a published ResNet. Training images count as clean."""
    yield from _header("TU's AUC by seed")
    sets, runs = far(str(data), "cifar10", seed=0), []
    fit, calibration, clean = sets.fit[:_FIT], sets.calibration[:_CLEAN], sets.fit[:_CLEAN]
    for seed in _SEEDS:
        if not (model := CACHE / "models" / f"cifar10_{seed}").exists():
            keras.utils.set_random_seed(seed)
            architectures.train(
                architectures.colour_cnn(), *datasets.images(data, "cifar10", "train"), model, epochs=10
            )
        runs.append(evaluate(model, reference(model.name, model, fit, calibration), clean, sets.outliers))
    for name, figures in zip(sets.outliers, np.swapaxes(runs, 0, 1), strict=True):
        by_seed = ", ".join(f"{auc:.1f}" for auc in figures[:, DETECTORS.index("tu"), 1])
        yield f"{_row('tutorial network', name, np.median(figures, axis=0))} {by_seed} |"
    model, foreign = models / "cifar10_resnet32/resnet.h5", {k: for_resnet(x[:1000]) for k, x in sets.outliers.items()}
    built = reference("resnet32", model, for_resnet(fit), for_resnet(calibration))
    for name, figures in zip(foreign, evaluate(model, built, for_resnet(clean), foreign), strict=True):
        yield f"{_row('ResNet-32', name, figures)} |"


def image_reference(data: Path, models: Path, dataset: str) -> Path:
    """Return the reference of a data set's convolutional network."""
    sets = far(str(data), dataset, seed=0)
    return reference(f"{dataset}_cnn", models / f"{dataset}_cnn", sets.fit[:_FIT], sets.calibration[:_CLEAN])


def _graphs(data: Path, *, held_out: bool) -> Iterator[str]:
    yield from _header("TU's AUC by seed")
    for dataset, other in (("MUTAG", "COX2"), ("COX2", "MUTAG")):
        x, y = _read(data, dataset)
        foreign, runs = {name: _read(data, name)[0] for name in (f"Fake-{dataset}", other)}, []
        for seed in _SEEDS:
            order = np.random.default_rng(seed).permutation(len(x))
            fit, calibration, clean = np.split(order, [len(x) * 3 // 5, len(x) * 4 // 5]) if held_out else [order] * 3
            name = f"{dataset}_{len(fit)}_{seed}"
            model = graph_network(name, x[fit], y[fit], seed)
            runs.append(evaluate(model, reference(name, model, x[fit], x[calibration]), x[clean], foreign))
        for name, figures in zip(foreign, np.swapaxes(runs, 0, 1), strict=True):
            by_seed = ", ".join(f"{auc:.1f}" for auc in figures[:, DETECTORS.index("tu"), 1])
            yield f"{_row(dataset, name, np.median(figures, axis=0))} {by_seed} |"


def _read(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(data / "graphs" / f"{name}.csv", delimiter=",", skiprows=1, dtype=np.float32)
    return table[:, 2:], table[:, 1].astype(np.int32)


def _header(*more: str) -> Iterator[str]:
    columns = ["clean", "foreign", *(f"{detector}: FPR / AUC" for detector in DETECTORS), *more]
    yield f"| {' | '.join(columns)} |"
    yield "|---" * len(columns) + "|"


def _row(clean: str, foreign: str, figures: np.ndarray) -> str:
    return f"| {clean} | {foreign} | " + " | ".join(f"{fpr:.1f} / {auc:.1f}" for fpr, auc in figures) + " |"
