"""The image classifiers of the benchmarks. Each takes one uint8 input, `image`."""

from pathlib import Path

import keras
from keras import layers


def mlp() -> keras.Model:
    image = keras.Input((28, 28), dtype="uint8", name="image")
    x = layers.Flatten()(layers.Rescaling(1 / 255)(image))
    for units in (512, 256):
        x = layers.Dense(units, activation="relu")(x)
    return keras.Model(image, layers.Dense(10, activation="softmax")(x))


def grey_cnn(classes: int = 10) -> keras.Model:
    """Return the network of PyTorch's MNIST example, which the paper uses."""
    image = keras.Input((28, 28), dtype="uint8", name="image")
    x = layers.Reshape((28, 28, 1))(layers.Rescaling(1 / 255)(image))
    for filters in (32, 64):
        x = layers.Conv2D(filters, 3, activation="relu")(x)
    x = layers.Flatten()(layers.Dropout(0.25)(layers.MaxPooling2D()(x)))
    x = layers.Dropout(0.5)(layers.Dense(128, activation="relu")(x))
    return keras.Model(image, layers.Dense(classes, activation="softmax")(x))


def colour_cnn() -> keras.Model:
    """Return the network of TensorFlow's CIFAR-10 tutorial, which the paper uses."""
    image = keras.Input((32, 32, 3), dtype="uint8", name="image")
    x = layers.Rescaling(1 / 255)(image)
    for filters in (32, 64):
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 3, activation="relu")(x))
    x = layers.Dense(64, activation="relu")(layers.Flatten()(layers.Conv2D(64, 3, activation="relu")(x)))
    return keras.Model(image, layers.Dense(10, activation="softmax")(x))


def train(network: keras.Model, x, y, path: Path, *, epochs: int, batch: int = 32) -> Path:
    """Train with Adam's defaults, and export a SavedModel."""
    network.compile("adam", "sparse_categorical_crossentropy", steps_per_execution=16)
    network.fit(x, y, batch_size=batch, epochs=epochs, verbose=0)
    network.export(str(path.with_suffix(".partial")), verbose=False)
    keras.utils.clear_session()
    return path.with_suffix(".partial").rename(path)
