"""Time the spanning-tree kernel against SciPy and against the layer's own `x @ W`, on one thread.

python -m benchmarks.kernel --model PATH --data DIR
"""

import argparse
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import tu_transforms
from benchmarks.datasets import images
from tests.oracle import scipy_diagram
from tu_transforms.topology.dense import DenseGraph

RECORDS = 512
SCIPY_RECORDS = 4

Case = tuple[str, np.ndarray, np.ndarray]


def trained_layers(path: Path, data: Path) -> Iterator[Case]:
    model = tu_transforms.Model.load(str(path))
    x, _ = images(data, "fashion", "test")
    activations = model.forward(x[:RECORDS]).activations
    for layer in model.layers:
        yield layer.name, layer.weights, activations[layer.name]


def random_layers(rng: np.random.Generator) -> Iterator[Case]:
    for m, n, zeros in [(9216, 128, 0.5), (2048, 1000, 0.3), (768, 3072, 0.0)]:
        x = rng.normal(size=(RECORDS, m)) * (rng.random((RECORDS, m)) >= zeros)
        yield f"random, {zeros:.0%} zeros", rng.normal(size=(m, n)), x


def hard_cases(rng: np.random.Generator, m: int = 784, n: int = 512) -> Iterator[Case]:
    weights, x = rng.normal(size=(m, n)), rng.normal(size=(RECORDS, m))
    yield "random", weights, x
    yield "all edges equal", np.ones_like(weights), np.ones_like(x)
    yield "quantised", weights.round(), x.round()
    yield "95% pruned", weights * (rng.random((m, n)) < 0.05), x
    yield "dead rows and columns", weights * (rng.random((m, 1)) < 0.5) * (rng.random(n) < 0.5), x
    yield "two separate blocks", weights * (np.arange(m)[:, None] % 2 == np.arange(n) % 2), x
    yield "banded", weights * 0.5 ** np.abs(np.arange(m)[:, None] * n / m - np.arange(n)), x
    yield "heavy tails", rng.standard_cauchy((m, n)), rng.standard_cauchy(x.shape)
    yield "one huge activation", weights, x + 1e9 * (np.arange(m) == 0)
    yield "all-zero input", weights, np.zeros_like(x)


def microseconds(work: Callable[[], object], records: int, repeat: int = 5) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeat)) / records * 1e6


def measure(name: str, weights: np.ndarray, x: np.ndarray) -> str:
    """Check the kernel against SciPy, and return a row of the table."""
    weights, x = np.asarray(weights, np.float32), np.asarray(x, np.float32)
    graph, sample = DenseGraph(weights), x[:SCIPY_RECORDS]
    if not np.array_equal(graph.diagrams(sample), [scipy_diagram(weights, record) for record in sample]):
        raise SystemExit(f"{name}: the diagrams differ from SciPy's.")
    kernel = microseconds(lambda: graph.diagrams(x), len(x))
    matmul = microseconds(lambda: x @ weights, len(x))
    scipy = microseconds(lambda: [scipy_diagram(weights, record) for record in sample], len(sample), repeat=2)
    shape = "x".join(map(str, weights.shape))
    times = f"{kernel:,.1f} | {scipy:,.0f} | {matmul:,.1f}"
    return f"| {name} | {shape} | {times} | {scipy / kernel:,.0f} | {kernel / matmul:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a SavedModel that classifies Fashion-MNIST")
    parser.add_argument("--data", type=Path, required=True, help="the folder of the data sets")
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    print("Microseconds a record, one thread. Each row is checked against SciPy for equality.\n")
    print("| layer | shape | kernel | SciPy | `x @ W` | SciPy / kernel | kernel / `x @ W` |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with threadpool_limits(1):
        for cases in trained_layers(args.model, args.data), random_layers(rng), hard_cases(rng):
            for case in cases:
                print(measure(*case), flush=True)


if __name__ == "__main__":
    main()
