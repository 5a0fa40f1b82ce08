"""The public data sets of the benchmarks. README.md says where to get each."""

import gzip
from pathlib import Path

import numpy as np

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


def images(data: str | Path, name: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 images and the labels of `NAME_SPLIT.npz` in the data folder."""
    path = Path(data) / f"{name}_{split}.npz"
    if name == "fashion" and not path.exists():
        prefix = "train" if split == "train" else "t10k"
        x = _idx(DEBIAN_FASHION / f"{prefix}-images-idx3-ubyte.gz", header=16)
        return x.reshape(-1, 28, 28), _idx(DEBIAN_FASHION / f"{prefix}-labels-idx1-ubyte.gz", header=8)
    with np.load(path) as arrays:
        return arrays["x"], arrays["y"]


def _idx(path: Path, *, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
