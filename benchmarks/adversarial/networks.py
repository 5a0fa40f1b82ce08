"""The attacked networks, trained or converted once and kept under .cache/."""

from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from benchmarks.adversarial import attacks, resnet
from benchmarks.datasets import images

CACHE = Path(".cache/adversarial")
_EPOCHS = 3
_BATCH = 100
_HARDENED_STEPS = 300


@dataclass(frozen=True)
class Case:
    """A network, its data set, its share of kept edges, its L-infinity sizes and the slow attacks' sample size."""

    name: str
    dataset: str
    share: float = 0.025
    sizes: tuple[float, float] = (0.1, 0.03)
    slow_count: int = 80
    hardened: bool = False

    @property
    def model(self) -> Path:
        return CACHE / self.name / "trained"

    @property
    def initial(self) -> Path:
        return CACHE / self.name / "initial"

    @property
    def weights(self) -> Path:
        return CACHE / self.name / "weights.npz"


CASES = (
    Case("mnist", "mnist"),
    Case("fashion", "fashion", share=0.05),
    Case("cifar10_resnet", "cifar10", sizes=(0.03, 0.01), slow_count=50),
    Case("mnist_hardened", "mnist", slow_count=50, hardened=True),
)


def floats(data: str, dataset: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return images in [0, 1] with a channel axis, and their labels."""
    x, y = images(data, dataset, split)
    return x.reshape(*x.shape[:3], -1) / np.float32(255), y.astype(np.int32)


def logits_of(network: keras.Model) -> attacks.Logits:
    """Return the network without its softmax, as a compiled function."""
    model = keras.Model(network.input, network.layers[-2].output)
    return tf.function(lambda x: model(x), input_signature=[tf.TensorSpec(network.input.shape)])


def untrained(case: Case) -> keras.Model:
    keras.utils.set_random_seed(0)
    return resnet.network() if case.dataset == "cifar10" else _lenet()


def trained(case: Case, data: str) -> keras.Model:
    """Return a case's network, which is made and exported if it is not there yet."""
    network = untrained(case)
    if case.weights.exists():
        with np.load(case.weights) as arrays:
            network.set_weights(list(arrays.values()))
        return network
    network.export(str(case.initial), verbose=False)
    if case.dataset == "cifar10":
        resnet.train(network, *floats(data, case.dataset, "train"))
    else:
        if case.hardened:
            network.set_weights(trained(Case(case.dataset, case.dataset), data).get_weights())
        _train(network, *floats(data, case.dataset, "train"), hardened=case.hardened)
    network.export(str(case.model), verbose=False)
    np.savez(case.weights, *network.get_weights())
    return network


def _lenet() -> keras.Model:
    layers = keras.layers
    x = image = keras.Input((28, 28, 1), name="image")
    for filters in (10, 20):
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 5, activation="relu")(x))
    x = layers.Dense(50, activation="relu")(layers.Flatten()(x))
    return keras.Model(image, layers.Softmax()(layers.Dense(10)(x)))


def _train(network: keras.Model, x: np.ndarray, y: np.ndarray, *, hardened: bool) -> None:
    """Train with Adam. To harden a trained network, go on briefly with PGD's images alone."""
    logits, optimizer = logits_of(network), keras.optimizers.Adam()

    @tf.function
    def step(batch, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits(batch)))
        optimizer.apply(tape.gradient(loss, network.trainable_weights), network.trainable_weights)

    rng = np.random.default_rng(0)
    batches = np.concatenate([rng.permutation(len(x)) for _ in range(_EPOCHS)]).reshape(-1, _BATCH)
    for rows in batches[: _HARDENED_STEPS if hardened else None]:
        step(attacks.pgd(logits, x[rows], y[rows], 0.1, steps=3) if hardened else x[rows], y[rows])
