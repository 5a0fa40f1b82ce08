"""The definition of a diagram, computed the slow and plain way."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree


def scipy_diagram(weights, x) -> np.ndarray:
    """Return the float32 diagram of one record `x` of shape (m,), for a kernel of shape (m, n)."""
    with np.errstate(over="ignore", under="ignore"):
        edges = np.abs(np.asarray(x, np.float32))[:, None] * np.abs(np.asarray(weights, np.float32))
    m, n = edges.shape
    rows, columns = np.nonzero(edges)
    ends = rows.astype(np.int32), (m + columns).astype(np.int32)
    graph = csr_array((-edges[rows, columns].astype(np.float64), ends), shape=(m + n, m + n))
    tree = np.sort(-minimum_spanning_tree(graph).data)[::-1]
    # SciPy knows no edges of weight zero, and returns a forest where the tree needs them.
    return np.pad(tree, (0, m + n - 1 - len(tree))).astype(np.float32)
