"""Other tools' scores of windows. This file runs by itself, in an environment that has Evidently."""

import json
import sys

import numpy as np
import pandas as pd
from evidently.legacy.metrics.data_drift import embedding_drift_methods
from scipy.spatial.distance import pdist


def gaussian_mmd(reference):
    """Return the unbiased statistic, less the reference's own term. The kernel's width is the median distance."""
    width = np.median(pdist(reference, "sqeuclidean"))

    def kernel(a, b):
        return np.exp((2 * a @ b.T - np.square(a).sum(axis=1)[:, None] - np.square(b).sum(axis=1)) / width)

    return lambda x: (kernel(x, x).sum() - len(x)) / (len(x) * (len(x) - 1)) - 2 * kernel(x, reference).mean()


def evidently(name, reference):
    method = getattr(embedding_drift_methods, name)()
    return lambda x: method(pd.DataFrame(x), pd.DataFrame(reference))[0]


if __name__ == "__main__":
    given = dict(np.load(sys.argv[1]))
    tools = {
        f"Evidently, {name}": evidently(name, given["reference"]) for name in ("model", "mmd", "ratio", "distance")
    }
    tools["Gaussian MMD"] = gaussian_mmd(given["reference"])
    scores = {name: [float(tool(given["vectors"][rows])) for rows in given["windows"]] for name, tool in tools.items()}
    json.dump(scores, sys.stdout)
