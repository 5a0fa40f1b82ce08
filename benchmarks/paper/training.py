"""The small networks of the experiments, each trained once with Adam and kept in the cache."""

from itertools import pairwise
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from benchmarks.paper.commands import CACHE
from tu_transforms.model.tensorflow.export import export_mlp

_BATCH = 32
_GRAPH_EPOCHS = 100


def mlp(name: str, x: np.ndarray, y: np.ndarray, hidden: tuple[int, ...], *, steps: int, scale: float = 1.0) -> Path:
    """Return a ReLU network of two classes. NumPy trains it in less time than Keras needs to start."""
    path = CACHE / "models" / name
    if not path.exists():
        random = np.random.default_rng(list(name.encode()))
        kernels, biases = _train((x * scale).astype(np.float32), y, hidden, steps, random)
        export_mlp(path.with_suffix(".partial"), kernels, biases, input_name="image", scale=scale)
        path.with_suffix(".partial").rename(path)
    return path


def graph_network(name: str, x: np.ndarray, y: np.ndarray, seed: int) -> Path:
    """Return the network of the paper's appendix B.2: 32 hidden units, with batch normalisation on both sides."""
    path = CACHE / "models" / name
    if not path.exists():
        keras.utils.set_random_seed(seed)
        layers, features = keras.layers, keras.Input(x.shape[1:], name="image")
        hidden = layers.Dense(32, activation="relu")(layers.BatchNormalization()(features))
        network = keras.Model(features, layers.Dense(2, activation="softmax")(layers.BatchNormalization()(hidden)))
        network.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", steps_per_execution=100)
        batches = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x), seed).repeat(_GRAPH_EPOCHS).batch(_BATCH)
        network.fit(batches, shuffle=False, verbose=0)
        network.export(str(path.with_suffix(".partial")), verbose=False)
        path.with_suffix(".partial").rename(path)
    return path


def _train(x, y, hidden, steps, random):
    shapes = list(pairwise((x.shape[1], *hidden, 2)))
    kernels = [(random.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))).astype(np.float32) for shape in shapes]
    biases = [np.zeros(units, np.float32) for _, units in shapes]
    moments = [(np.zeros_like(values), np.zeros_like(values)) for values in kernels + biases]
    for step in range(1, steps + 1):
        rows = random.integers(len(x), size=_BATCH)
        gradients = _gradients(kernels, biases, x[rows], y[rows])
        rate = 0.001 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for values, gradient, (mean, square) in zip(kernels + biases, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            values -= rate * mean / (np.sqrt(square) + 1e-7)
    return kernels, biases


def _gradients(kernels, biases, x, y):
    """Return the gradients of the cross-entropy: those of the kernels, then those of the biases."""
    inputs = [x]
    for kernel, bias in zip(kernels[:-1], biases[:-1], strict=True):
        inputs.append(np.maximum(inputs[-1] @ kernel + bias, 0))
    errors = [(softmax(inputs[-1] @ kernels[-1] + biases[-1], axis=1) - np.eye(2, dtype=np.float32)[y]) / len(y)]
    for kernel, active in zip(kernels[:0:-1], inputs[:0:-1], strict=True):
        errors.insert(0, errors[0] @ kernel.T * (active > 0))
    return [a.T @ error for a, error in zip(inputs, errors, strict=True)] + [error.sum(axis=0) for error in errors]
