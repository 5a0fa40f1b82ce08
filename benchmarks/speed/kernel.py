"""The spanning-tree kernel beside GUDHI, SciPy and the layer's own `x @ W`, on one thread."""

import statistics
import time
import timeit
from collections.abc import Callable, Iterator

import gudhi
import numpy as np
from threadpoolctl import threadpool_limits

import tu_transforms
from benchmarks.speed.runs import Bench
from tests.oracle import scipy_diagram
from tu_transforms.topology.dense import DenseGraph

RECORDS = 512
SCIPY_RECORDS = 2
ROUNDS = 15

Case = tuple[str, np.ndarray, np.ndarray]


def trained_layers(bench: Bench) -> Iterator[Case]:
    model = tu_transforms.Model.load(bench.models / "fashion_mlp")
    activations = model.forward(bench.images[:RECORDS]).activations
    for layer in model.layers[:2]:
        yield "`fashion_mlp`", layer.weights, activations[layer.name]


def random_layers(rng: np.random.Generator) -> Iterator[Case]:
    for m, n, zeros in [(9216, 128, 0.5), (2048, 1000, 0.3), (768, 3072, 0.0)]:
        x = rng.normal(size=(RECORDS, m)) * (rng.random((RECORDS, m)) >= zeros)
        yield f"random, {zeros:.0%} zeros", rng.normal(size=(m, n)), x


def hard_cases(rng: np.random.Generator, m: int = 784, n: int = 512) -> Iterator[Case]:
    weights, x = rng.normal(size=(m, n)), rng.normal(size=(RECORDS, m))
    yield "random", weights, x
    yield "all edges equal", np.ones_like(weights), np.ones_like(x)
    yield "constant kernel", np.ones_like(weights), x
    yield "quantised", weights.round(), x.round()
    yield "95% pruned", weights * (rng.random((m, n)) < 0.05), x
    yield "dead rows and columns", weights * (rng.random((m, 1)) < 0.5) * (rng.random(n) < 0.5), x
    yield "two separate blocks", weights * (np.arange(m)[:, None] % 2 == np.arange(n) % 2), x
    yield "banded", weights * 0.5 ** np.abs(np.arange(m)[:, None] * n / m - np.arange(n)), x
    yield "heavy-tailed activations", weights, rng.standard_cauchy(x.shape)
    yield "heavy tails in both", rng.standard_cauchy((m, n)), rng.standard_cauchy(x.shape)
    yield "one huge activation", weights, x + 1e9 * (np.arange(m) == 0)
    yield "all-zero input", weights, np.zeros_like(x)


def gudhi_diagram(weights: np.ndarray, record: np.ndarray) -> np.ndarray:
    """The paper's way: the persistence of the whole graph in a simplex tree. Its edges go in as one batch."""
    (m, n), tree = weights.shape, gudhi.SimplexTree()
    edges = np.abs(record[:, None] * weights).astype(np.float64)
    tree.insert_batch(np.arange(m + n)[None], np.full(m + n, -edges.max() - 1))
    tree.insert_batch(np.indices((m, n)).reshape(2, -1) + np.array([[0], [m]]), -edges.ravel())
    tree.compute_persistence()
    return -np.sort(tree.persistence_intervals_in_dimension(0)[:, 1])[:-1]


def checked(name: str, weights: np.ndarray, x: np.ndarray, oracle: Callable, records: int) -> float:
    """Compare the kernel with an oracle, and return the oracle's microseconds a record."""
    started = time.perf_counter()
    expected = [oracle(weights, record) for record in x[:records]]
    seconds = time.perf_counter() - started
    if not np.array_equal(DenseGraph(weights).diagrams(x[:records]), expected):
        raise SystemExit(f"{name}: the diagrams differ from those of {oracle.__name__}.")
    return seconds / records * 1e6


def microseconds(weights: np.ndarray, x: np.ndarray, rounds: int) -> list[float]:
    """The best time a record of the kernel and of the product, which take turns."""
    graph = DenseGraph(weights)
    works = [lambda: graph.diagrams(x), lambda: x @ weights]
    times = [[timeit.timeit(work, number=1) for work in works] for _ in range(rounds)]
    return list(np.min(times, axis=0) / len(x) * 1e6)


def table_ratio(weights: np.ndarray) -> float:
    return sum(getattr(table, "nbytes", 0) for table in DenseGraph(weights)._tables) / weights.nbytes


@threadpool_limits.wrap(1)
def report(bench: Bench) -> None:
    rng, ratios = np.random.default_rng(0), []
    print("Microseconds a record on one thread. Every result is checked for equality.\n")
    print(
        "| layer | GUDHI | SciPy | kernel | `x @ W` | kernel / `x @ W` | tables / `W` |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for name, weights, x in map(_in_float32, [*trained_layers(bench), *random_layers(rng)]):
        kernel, product = microseconds(weights, x, ROUNDS)
        ratios.append(kernel / product)
        others = checked(name, weights, x, gudhi_diagram, 1), checked(name, weights, x, scipy_diagram, SCIPY_RECORDS)
        times = f"{others[0]:,.0f} | {others[1]:,.0f} | {kernel:.1f} | {product:.1f}"
        print(
            f"| {len(weights)}x{weights.shape[1]}, {name} | {times} | {ratios[-1]:.1f} | {table_ratio(weights):.1f} |"
        )
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean {mean:.2f} (target 2.5), largest {max(ratios):.1f} (target 5).\n")
    print("| 784x512 | kernel | times the first row (target 10) |\n|---|--:|--:|")
    usual = None
    for name, weights, x in map(_in_float32, hard_cases(rng)):
        checked(name, weights, x, scipy_diagram, SCIPY_RECORDS)
        kernel, _ = microseconds(weights, x, 3)
        usual = usual or kernel
        print(f"| {name} | {kernel:.1f} | {kernel / usual:.1f} |", flush=True)


def _in_float32(case: Case) -> Case:
    return case[0], np.asarray(case[1], np.float32), np.asarray(case[2], np.float32)
