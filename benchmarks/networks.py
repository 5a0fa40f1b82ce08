"""The small networks of the near protocol, trained on classes 0 to 4 and kept under .cache/."""

from pathlib import Path

import keras

from benchmarks.datasets import images

CACHE = Path(".cache/networks")
KNOWN_CLASSES = 5
_EPOCHS = 3


def trained(data: str, dataset: str, kind: str, seed: int) -> Path:
    """Return the SavedModel of an "mlp" or a "lenet" for a data set, which is trained if it is not there yet."""
    path = CACHE / f"{dataset}_{kind}_{seed}"
    if not path.exists():
        x, y = images(data, dataset, "train")
        keras.utils.set_random_seed(seed)
        network = _network(kind)
        network.compile("adam", "sparse_categorical_crossentropy", steps_per_execution=16)
        network.fit(x[y < KNOWN_CLASSES], y[y < KNOWN_CLASSES], batch_size=128, epochs=_EPOCHS, verbose=0)
        partial = path.with_suffix(".partial")
        network.export(str(partial), verbose=False)
        partial.rename(path)
    return path


def _network(kind: str) -> keras.Model:
    layers = keras.layers
    x = image = keras.Input((28, 28), dtype="uint8", name="image")
    x = layers.Reshape((28, 28, 1))(layers.Rescaling(1 / 255)(x))
    for filters in (6, 16) if kind == "lenet" else ():
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 5, activation="relu")(x))
    x = layers.Flatten()(x)
    for units in (120, 84) if kind == "lenet" else (256, 64):
        x = layers.Dense(units, activation="relu")(x)
    return keras.Model(image, layers.Dense(KNOWN_CLASSES, activation="softmax")(x))
