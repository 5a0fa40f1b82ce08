"""ConvGraph against SciPy's tree of the unrolled matrix."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.oracle import scipy_diagram
from tu_transforms.errors import InputError
from tu_transforms.topology.conv import ConvGraph

VALUES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: rng.integers(-2, 3, shape),
    "equal": lambda rng, shape: np.ones(shape),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.25),
    "extreme": lambda rng, shape: 10.0 ** rng.uniform(-30, 25, shape),
}


def unroll(kernel, shape, strides=(1, 1), padding=((0, 0), (0, 0)), dilations=(1, 1), groups=1):
    """Convolve each one-hot input, which gives an array of shape (inputs, *output shape)."""
    kh, kw = kernel.shape[:2]
    images = np.pad(np.eye(np.prod(shape)).reshape(-1, *shape), [(0, 0), *padding, (0, 0)])
    reach = (kh - 1) * dilations[0] + 1, (kw - 1) * dilations[1] + 1
    windows = np.lib.stride_tricks.sliding_window_view(images, reach, axis=(1, 2))
    windows = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    pairs = zip(np.split(windows, groups, axis=3), np.split(kernel, groups, axis=3), strict=True)
    return np.concatenate([np.tensordot(part, weights, ([4, 5, 3], [0, 1, 2])) for part, weights in pairs], axis=3)


def assert_exact(kernel, x, **settings):
    graph = ConvGraph(kernel, x.shape[1:], **settings)
    matrix = unroll(kernel, x.shape[1:], **settings)
    diagrams = graph.diagrams(x)
    assert graph.output_shape == matrix.shape[1:]
    assert (diagrams.shape, diagrams.dtype, diagrams.flags.c_contiguous) == ((len(x), graph.size), np.float32, True)
    expected = [scipy_diagram(matrix.reshape(len(matrix), -1), record.ravel()) for record in x]
    np.testing.assert_array_equal(diagrams, expected)


@pytest.mark.parametrize("values", VALUES)
def test_random_geometries_match_scipy(values):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        taps, strides, dilations = rng.integers(1, 4, (3, 2))
        groups, depth, multiplier = rng.integers(1, 4, 3)
        padding = rng.integers(0, 3, (2, 2))
        cells = np.maximum(rng.integers(1, 8, 2), (taps - 1) * dilations + 1 - padding.sum(axis=1))
        kernel = VALUES[values](rng, (*taps, depth, groups * multiplier))
        x = VALUES[values](rng, (2, *cells, groups * depth))
        assert_exact(kernel, x, strides=strides, padding=padding, dilations=dilations, groups=groups)


@pytest.mark.parametrize(
    ("kernel_shape", "shape", "settings"),
    [
        pytest.param((3, 3, 17, 12), (6, 5, 17), {"padding": ((1, 1), (1, 1))}, id="wide"),
        pytest.param((3, 3, 1, 8), (6, 6, 4), {"groups": 4}, id="depthwise with a multiplier"),
        pytest.param((1, 3, 4, 5), (1, 30, 4), {"padding": ((0, 0), (4, 0)), "dilations": (1, 2)}, id="causal 1D"),
        pytest.param((1, 1, 9, 7), (4, 4, 9), {}, id="1x1"),
        pytest.param((1, 1, 3, 4), (6, 6, 3), {"strides": (2, 2)}, id="untouched inputs"),
        pytest.param((2, 2, 2, 2), (3, 3, 2), {"strides": (10**9, 10**9)}, id="stride beyond the input"),
    ],
)
def test_common_layers_match_scipy(kernel_shape, shape, settings):
    rng = np.random.default_rng(0)
    for weights, inputs in itertools.product(VALUES.values(), repeat=2):
        assert_exact(weights(rng, kernel_shape), inputs(rng, (1, *shape)), **settings)


def test_zeros_give_zeros():
    assert_exact(np.zeros((2, 2, 2, 3)), np.ones((1, 4, 4, 2)))
    assert_exact(np.ones((2, 2, 2, 3)), np.zeros((1, 4, 4, 2)))


def test_no_records():
    graph = ConvGraph(np.ones((2, 2, 2, 3)), (4, 4, 2))
    assert graph.diagrams(np.empty((0, 4, 4, 2))).shape == (0, graph.size)


def test_threads_and_pickles_agree():
    rng = np.random.default_rng(0)
    graph, x = ConvGraph(rng.normal(size=(3, 3, 8, 8)), (12, 12, 8)), rng.normal(size=(8, 12, 12, 8))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(pickle.loads(pickle.dumps(graph)).diagrams, [x] * 4))
    np.testing.assert_array_equal(results, [graph.diagrams(x)] * 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": np.ones((2, 2, 2))}, "weights have shape"),
        ({"kernel": np.full((2, 2, 2, 3), np.nan)}, "NaN"),
        ({"input_shape": (4, None, 2)}, "input_shape"),
        ({"input_shape": (4, 4, 3)}, "does not fit"),
        ({"input_shape": (4, 4, 4), "groups": 2}, "does not fit"),
        ({"input_shape": (10**5, 10**5, 2)}, "smaller layer"),
        ({"strides": (0, 1)}, "strides"),
        ({"padding": ((0, 0), 1)}, "padding"),
        ({"dilations": (4, 1)}, "spans 5 cells"),
    ],
)
def test_bad_settings_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        ConvGraph(**{"kernel": np.ones((2, 2, 2, 3)), "input_shape": (4, 4, 2), **change})


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e39])
def test_bad_records_are_refused(value):
    graph, x = ConvGraph(np.ones((1, 1, 1, 1)), (2, 2, 1), strides=(2, 2)), np.ones((3, 2, 2, 1))
    x[1, 1, 1] = value
    with pytest.raises(InputError, match="Record 1"):
        graph.diagrams(x)
    with pytest.raises(InputError, match=r"\(records, 2, 2, 1\)"):
        graph.diagrams(x[0])
