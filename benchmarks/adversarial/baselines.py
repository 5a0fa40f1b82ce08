"""The detectors that ours is compared with, each fitted on clean images alone. Higher is more suspect."""

import keras
import numpy as np
import tensorflow as tf
from sklearn.covariance import LedoitWolf
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.svm import OneClassSVM

_NEIGHBOURS = 20
_GRAPHS = 250


class Baselines:
    """LID and Mahalanobis, standardised and averaged over the layers, the raw graph, and confidence.

    `scores` has one array for each kernel of the network: the `share` of its entries that score lowest are kept.
    """

    def __init__(
        self, network: keras.Model, fit: np.ndarray, calibration: np.ndarray, scores: list[np.ndarray], share: float
    ) -> None:
        layers = [layer for layer in network.layers if hasattr(layer, "kernel")]
        self._probe = keras.Model(network.input, [*(layer.input for layer in layers), layers[-1].output])
        self._reach = [_reach(layer, score, share) for layer, score in zip(layers, scores, strict=True)]
        seen = self._activations(fit)
        _, classes = np.unique(seen[-1].argmax(axis=1), return_inverse=True)
        self._hidden = seen[1:]
        self._gaussians = [_gaussians(_pooled(values), classes) for values in self._hidden]
        self._graphs = self._graph([values[:_GRAPHS] for values in seen])
        self._gamma = 1 / np.median(euclidean_distances(self._graphs, squared=True))
        self._svm = OneClassSVM(kernel="precomputed").fit(rbf_kernel(self._graphs, gamma=self._gamma))
        clean = self._by_layer(self._activations(calibration))
        self._moments = {name: (values.mean(axis=0), values.std(axis=0)) for name, values in clean.items()}

    def __call__(self, x: np.ndarray) -> dict[str, np.ndarray]:
        seen = self._activations(x)
        by_layer, logits = self._by_layer(seen), np.sort(seen[-1], axis=1)
        found = {name: ((by_layer[name] - mean) / std).mean(axis=1) for name, (mean, std) in self._moments.items()}
        return found | {
            "raw graph": -self._svm.decision_function(rbf_kernel(self._graph(seen), self._graphs, self._gamma)),
            "confidence": np.exp(logits[:, :-1] - logits[:, -1:]).sum(axis=1),  # 1 / confidence - 1, without ties at 1.
        }

    def _activations(self, x: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(values) for values in self._probe(x)]

    def _by_layer(self, seen: list[np.ndarray]) -> dict[str, np.ndarray]:
        layers = list(zip(seen[1:], self._hidden, self._gaussians, strict=True))
        return {
            "LID": np.column_stack([_lid(_flat(values), _flat(clean)) for values, clean, _ in layers]),
            "Mahalanobis": np.column_stack([_mahalanobis(_pooled(values), *fit) for values, _, fit in layers]),
        }

    def _graph(self, seen: list[np.ndarray]) -> np.ndarray:
        return np.hstack([_flat(np.abs(values) * reach) for values, reach in zip(seen[:-1], self._reach, strict=True)])


def _reach(layer: keras.layers.Layer, score: np.ndarray, share: float) -> np.ndarray:
    """Return the L2 norm of the kept weights that leave each input of a layer.

    An edge weighs |input * weight|, so inputs scaled by this are exactly as far apart as the vectors of all kept edges.
    """
    squares = np.square(layer.kernel.numpy()) * (score <= np.quantile(score, share))
    ones = tf.ones((1, *layer.input.shape[1:]))
    with tf.GradientTape() as tape:
        tape.watch(ones)
        sums = (
            ones @ squares if squares.ndim == 2 else tf.nn.conv2d(ones, squares, layer.strides, layer.padding.upper())
        )
    return np.sqrt(tape.gradient(sums, ones))


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


def _pooled(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=(1, 2)) if values.ndim == 4 else values


def _lid(values: np.ndarray, clean: np.ndarray) -> np.ndarray:
    nearest = np.sort(euclidean_distances(values, clean), axis=1)[:, :_NEIGHBOURS] + 1e-9
    return -1 / np.log(nearest / nearest[:, -1:]).mean(axis=1)


def _gaussians(values: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means = np.stack([values[classes == label].mean(0, float) for label in range(classes.max() + 1)])
    return means, LedoitWolf().fit(values - means[classes]).precision_


def _mahalanobis(values: np.ndarray, means: np.ndarray, precision: np.ndarray) -> np.ndarray:
    return np.min([(gap @ precision * gap).sum(axis=1) for gap in (values - mean for mean in means)], axis=0)
