import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.oracle import scipy_diagram
from tu_transforms.errors import InputError
from tu_transforms.topology import dense
from tu_transforms.topology.dense import DenseGraph


def blocks(rng, m, n):
    return rng.integers(5, size=(m, 1)) == rng.integers(5, size=n)


KERNELS = {
    "normal": lambda rng, m, n: rng.normal(size=(m, n)),
    "zero": lambda rng, m, n: np.zeros((m, n)),
    "constant": lambda rng, m, n: np.full((m, n), -0.5),
    "nearly constant": lambda rng, m, n: 1 + 0.05 * rng.random((m, n)),
    "quantised": lambda rng, m, n: rng.normal(size=(m, n)).round(),
    "pruned": lambda rng, m, n: rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.05),
    "dead": lambda rng, m, n: rng.normal(size=(m, n)) * (rng.random((m, 1)) < 0.6) * (rng.random(n) < 0.6),
    "heavy tails": lambda rng, m, n: rng.standard_cauchy((m, n)),
    "weak columns": lambda rng, m, n: rng.normal(size=(m, n)) * rng.lognormal(0, 3, n),
    "rank one": lambda rng, m, n: rng.random((m, 1)) * rng.random(n),
    "blocks": lambda rng, m, n: rng.normal(size=(m, n)) * blocks(rng, m, n),
    "linked blocks": lambda rng, m, n: rng.normal(size=(m, n)) * (0.01 + blocks(rng, m, n)),
    "band": lambda rng, m, n: rng.random((m, n)) * 0.5 ** np.abs(np.arange(m)[:, None] * n / m - np.arange(n)),
    "every exponent": lambda rng, m, n: 10 ** rng.uniform(-46, 38, (m, n)),
}


def records(rng, m):
    normal = rng.normal(size=m)
    one_hot = np.arange(m) == rng.integers(m)
    return np.array(
        [
            normal,
            np.maximum(rng.normal(size=m), 0),
            np.zeros(m),
            np.ones(m),
            rng.integers(3, size=m),
            one_hot,
            normal + 1e20 * one_hot,
            rng.standard_cauchy(m),
            normal * 1e-43,
            rng.random(m) * 3e38,
            10 ** rng.uniform(-46, 38, m),
        ]
    )


def assert_exact(weights, x):
    expected = np.array([scipy_diagram(weights, record) for record in x])
    np.testing.assert_array_equal(DenseGraph(weights).diagrams(x).view(np.int32), expected.view(np.int32))


@pytest.mark.parametrize("kind", KERNELS)
def test_diagrams_equal_scipys_bit_for_bit(kind):
    rng = np.random.default_rng(0)
    for m, n in [(1, 1), (1, 9), (9, 1), (2, 2), (3, 200), (300, 10), (64, 64), *rng.integers(2, 150, (5, 2))]:
        assert_exact(KERNELS[kind](rng, m, n), records(rng, m))


@pytest.mark.parametrize("shape", [(66_000, 3), (3, 66_000), (600, 300)])
def test_large_layers(shape):
    rng = np.random.default_rng(1)
    assert_exact(rng.normal(size=shape), records(rng, shape[0])[:2])


def test_a_diagram_does_not_depend_on_its_batch():
    rng = np.random.default_rng(2)
    graph, x = DenseGraph(rng.normal(size=(70, 50))), records(rng, 70)
    np.testing.assert_array_equal(graph.diagrams(x), [graph.diagrams([record])[0] for record in x])


def test_any_real_array_uses_one_compiled_signature():
    rng = np.random.default_rng(3)
    graph, x = DenseGraph(rng.normal(size=(12, 7))), rng.integers(2, size=(5, 12)).astype(np.float32)
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape)
    unaligned = np.frombuffer(b"0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    layouts = [read_only, unaligned, np.asfortranarray(x), x.repeat(2, axis=1)[:, ::2], x.tolist()]
    for variant in layouts + [x.astype(dtype) for dtype in ("?", "u1", "i8", "f2", "f8", ">f4")]:
        diagrams = graph.diagrams(variant)
        assert diagrams.dtype == np.float32 and diagrams.flags.c_contiguous
        np.testing.assert_array_equal(diagrams, graph.diagrams(x))
    assert x.flags.writeable
    assert len(dense._span_records.dispatcher.signatures) == 1


def test_no_records():
    graph = DenseGraph(np.ones((4, 3)))
    assert graph.diagrams(np.empty((0, 4))).shape == (0, graph.size) == (0, 6)


def test_threads_share_a_graph():
    rng = np.random.default_rng(4)
    graph, batches = DenseGraph(rng.normal(size=(200, 100))), rng.normal(size=(16, 200, 200))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(graph.diagrams, batches)), [graph.diagrams(x) for x in batches])


@pytest.mark.parametrize("kind", ["normal", "dead", "zero"])
def test_pickling(kind):
    rng = np.random.default_rng(5)
    graph, x = DenseGraph(KERNELS[kind](rng, 30, 20)), records(rng, 30)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(graph)).diagrams(x), graph.diagrams(x))


@pytest.mark.parametrize("shape", [(784, 512), (512, 10), (64, 1000)])
def test_tables_take_at_most_four_times_the_kernel(shape):
    weights = np.ones(shape, np.float32)
    assert sum(np.asarray(table).nbytes for table in DenseGraph(weights)._tables) <= 4 * weights.nbytes


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf, 1e300])
def test_values_that_are_not_finite_are_refused(value):
    with pytest.raises(InputError, match="Record 1 "):
        DenseGraph(np.ones((2, 2))).diagrams([[1, 1], [1, value]])
    with pytest.raises(InputError, match="weights hold"):
        DenseGraph([[1, value]])


@pytest.mark.parametrize("x", [1, [1, 2], [[1, 2, 3]], [[[1, 2]]], [[1, 2], [1]], [["1", "2"]], [[1j, 1]], None])
def test_unusable_inputs_are_refused(x):
    with pytest.raises(InputError, match="Pass "):
        DenseGraph(np.ones((2, 2))).diagrams(x)


@pytest.mark.parametrize("shape", [(3,), (0, 3), (3, 0), (2, 2, 2)])
def test_unusable_kernels_are_refused(shape):
    with pytest.raises(InputError, match="shape"):
        DenseGraph(np.ones(shape))
