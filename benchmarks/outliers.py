"""The records of the far and near protocols."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.datasets import images
from benchmarks.running import for_resnet

_FIT = 10_000
_OUTLIERS = 2000


@dataclass(frozen=True)
class Sets:
    """Images to fit on, to calibrate on, to leave alone, and to flag."""

    fit: np.ndarray
    calibration: np.ndarray
    clean: np.ndarray
    outliers: dict[str, np.ndarray]


def far(data: str, dataset: str, seed: int) -> Sets:
    """Return a data set, with other data sets and noise as its outliers."""
    random = np.random.default_rng(seed)
    calibration, clean = np.array_split(random.permutation(images(data, dataset, "test")[0]), 2)
    if dataset == "cifar10":
        outliers = {name: _as_colour(images(data, name, "test")[0]) for name in ("mnist", "fashion")}
        outliers |= {
            name.split("_")[0]: np.load(Path(data) / name)["x"] for name in ("svhn_small.npz", "dtd_patches.npz")
        }
    else:
        other = "fashion" if dataset == "mnist" else "mnist"
        crops = images(data, "cifar10", "test")[0][:, 2:30, 2:30]
        outliers = {other: images(data, other, "test")[0], "cifar10": crops.mean(axis=3).astype(np.uint8)}
    shape = (_OUTLIERS, *clean.shape[1:])
    outliers |= {"uniform": _as_bytes(random.random(shape)), "gaussian": _as_bytes(random.normal(0.5, 0.1, shape))}
    outliers = {name: random.permutation(x)[:_OUTLIERS] for name, x in outliers.items()}
    return Sets(images(data, dataset, "train")[0][:_FIT], calibration, clean, outliers)


def near(data: str, dataset: str, known_classes: int, seed: int) -> Sets:
    """Return the first classes of a data set, with its other classes as the outliers."""
    random = np.random.default_rng(seed)
    (train, train_labels), (test, labels) = images(data, dataset, "train"), images(data, dataset, "test")
    calibration, clean = np.array_split(random.permutation(test[labels < known_classes]), 2)
    unseen = random.permutation(test[labels >= known_classes])[:_OUTLIERS]
    return Sets(train[train_labels < known_classes][:_FIT], calibration, clean, {"unseen": unseen})


def deep(data: str, seed: int) -> Sets:
    """Return CIFAR-10 for a published ResNet. The first two sets of outliers are near, and the others far."""
    sets = far(data, "cifar10", seed)
    found = {name: np.load(Path(data) / f"{name}_small.npz")["x"] for name in ("cifar100", "tiny_imagenet")}
    found |= {name: x[:1500] for name, x in sets.outliers.items() if name != "gaussian"}
    own = (for_resnet(x[:count]) for x, count in ((sets.fit, 5000), (sets.calibration, 2500), (sets.clean, 1500)))
    return Sets(*own, {name: for_resnet(x) for name, x in found.items()})


def texts(data: str, seed: int) -> Sets:
    """Return SST-2 with other texts as its outliers, all in lower case."""
    random = np.random.default_rng(seed)

    def read(name: str, count: int) -> np.ndarray:
        rows = pq.read_table(Path(data) / "text" / f"{name}.parquet")["text"].to_pylist()
        return random.permutation(np.array([text.lower() for text in rows], object))[:count]

    found = {name: read(name, 600) for name in ("yelp_sentences", "tweets", "ag_news")}
    return Sets(read("sst2_train", 2000), read("sst2_test", 1200), read("sst2_dev", 1000), found)


def _as_colour(grey: np.ndarray) -> np.ndarray:
    return np.pad(grey, ((0, 0), (2, 2), (2, 2)))[..., None].repeat(3, axis=3)


def _as_bytes(shares: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(shares, 0, 1) * 255).astype(np.uint8)
