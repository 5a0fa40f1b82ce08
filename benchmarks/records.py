"""The AUROC of the record detectors beside the usual baselines, on foreign inputs (far) and unseen classes (near).

python -m benchmarks.records --data DIR --models DIR [--seeds 0 1 2] [--protocols far near]
"""

import argparse
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.special import logsumexp
from sklearn.covariance import EmpiricalCovariance
from sklearn.preprocessing import normalize

from benchmarks import networks, outliers
from benchmarks.running import reference_of
from tu_pipelines.commands.evaluate import separation
from tu_transforms import Model, Reference
from tu_transforms.detectors.features import Arrays, Features, concatenate
from tu_transforms.detectors.measures.neighbours import Neighbours
from tu_transforms.fitting.extraction import extract

FAR_MODELS = ("mnist_mlp", "fashion_mlp", "mnist_cnn", "fashion_cnn", "cifar10_cnn")
DETECTORS = ("confidence", "tu", "combined")
QUANTILE = 0.99

Figures = dict[str, float]


class Baselines:
    """Softmax confidence, energy, and at the last layer's input Mahalanobis and the 10th of all neighbours."""

    def __init__(self, model: Model, x: np.ndarray) -> None:
        passes = [model.forward(x[start : start + 250]) for start in range(0, len(x), 250)]
        embedding = np.concatenate([forward.embedding for forward in passes])
        _, classes = np.unique(np.concatenate([forward.predicted_class for forward in passes]), return_inverse=True)
        self._points = normalize(embedding)
        self._means = np.stack([embedding[classes == label].mean(0, float) for label in range(classes.max() + 1)])
        self._precision = EmpiricalCovariance().fit(embedding - self._means[classes]).precision_

    def __call__(self, observed: Features) -> Arrays:
        gaps = (observed.embedding - mean for mean in self._means)
        return {
            "softmax": -observed.confidence,
            "energy": -logsumexp(observed.logits, axis=1),
            "Mahalanobis": np.min([(gap @ self._precision * gap).sum(axis=1) for gap in gaps], axis=0),
            "10-NN": 1 - np.partition(normalize(observed.embedding) @ self._points.T, -10, axis=1)[:, -10],
        }


def cases(protocol: str, data: str, models: str, seed: int) -> Iterator[tuple[str, Path, outliers.Sets]]:
    """Yield the name, the path and the records of each model of a protocol."""
    if protocol == "far":
        for name in FAR_MODELS:
            yield name, Path(models) / name, outliers.far(data, name.split("_")[0], seed)
        return
    for dataset in ("mnist", "fashion"):
        sets = outliers.near(data, dataset, networks.KNOWN_CLASSES, seed)
        for kind in ("mlp", "lenet"):
            yield f"{dataset}_{kind}", networks.trained(data, dataset, kind, seed), sets


def figures(path: Path, sets: outliers.Sets) -> Figures:
    """Return each score's mean AUROC over the outlier sets, and the default's flag rate and search cost."""
    model, reference = Model.load(path), reference_of(path, sets.fit, sets.calibration)
    baselines = Baselines(model, sets.fit)
    flaggers = {name: reference.flagger(name, QUANTILE) for name in DETECTORS}

    def scores(observed: Features) -> Arrays:
        measures = reference.fitted.measure(observed, DETECTORS)
        flagged = {name: flagger(measures) for name, flagger in flaggers.items()}
        ours = {name: columns["score"] for name, columns in flagged.items()}
        return baselines(observed) | ours | {"ood": flagged["combined"]["ood"]}

    clean, *foreign = (
        concatenate([scores(observed) for observed in _observed(model, x)])
        for x in (sets.clean, *sets.outliers.values())
    )
    rate = float(clean.pop("ood").mean())
    aurocs = {name: [separation(clean[name], found[name])["auroc"] for found in foreign] for name in clean}
    return {name: 100 * float(np.mean(values)) for name, values in aurocs.items()} | {
        "clean flagged, %": 100 * rate,
        "search, µs a record": _search_cost(reference, next(_observed(model, sets.clean))),
    }


def _observed(model: Model, x: np.ndarray) -> Iterator[Features]:
    return (observed for _, observed in extract(model, {model.inputs[0].name: x}, np.arange(len(x)), {}))


def _search_cost(reference: Reference, observed: Features) -> float:
    search = Neighbours(reference.fitted.arrays, len(reference.fit_counts))
    return 1e6 * float(np.median(timeit.repeat(lambda: search(observed), number=1, repeat=21))) / len(observed.classes)


def _print(title: str, by_model: dict[str, Figures]) -> None:
    print(f"\n| {title} | {' | '.join(by_model)} | mean |\n{'|---' * (len(by_model) + 2)}|")
    for name in next(iter(by_model.values())):
        values = [found[name] for found in by_model.values()]
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in values)} | {np.mean(values):.2f} |", flush=True)


def main() -> None:
    """Print one table for each protocol and seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder of the data sets")
    parser.add_argument("--models", required=True, help="the folder of the far protocol's SavedModels")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--protocols", nargs="+", choices=["far", "near"], default=["far", "near"])
    flags = parser.parse_args()
    for seed in flags.seeds:
        for protocol in flags.protocols:
            found = cases(protocol, flags.data, flags.models, seed)
            _print(f"{protocol}, seed {seed}", {name: figures(path, sets) for name, path, sets in found})


if __name__ == "__main__":
    main()
