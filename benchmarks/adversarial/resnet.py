"""A small ResNet for CIFAR-10, and its last convolution and dense layer as a network of their own."""

import keras
import numpy as np
from keras import layers

_EPOCHS, _BATCH = 14, 64
_WIDTHS = (16, 32, 64)


def network() -> keras.Model:
    """Return a ResNet-8: a convolution, three residual blocks and a dense layer."""
    image = keras.Input((32, 32, 3), name="image")
    x = layers.ReLU()(_convolved(layers.Rescaling(4, -2)(image), _WIDTHS[0], 3))
    for width in _WIDTHS:
        stride = 1 + (width > x.shape[-1])
        skip = x if stride == 1 else _convolved(x, width, 1, stride)
        inner = layers.ReLU()(_convolved(x, width, 3, stride))
        x = layers.ReLU()(layers.Add(name=f"join_{width}")([_convolved(inner, width, 3, name=f"last_{width}"), skip]))
    x = layers.Dense(10, name="logits")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(image, layers.Softmax()(x))


def _convolved(x, width, size, stride=1, name=None):
    convolution = layers.Conv2D(width, size, stride, "same", use_bias=False, name=name)
    return layers.BatchNormalization(momentum=0.9, name=name and f"{name}_norm")(convolution(x))


def train(model: keras.Model, x: np.ndarray, y: np.ndarray) -> None:
    """Train with Adam and a falling rate, on images that are mirrored and shifted at random."""
    rate = keras.optimizers.schedules.CosineDecay(0.005, _EPOCHS * len(x) // _BATCH)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", steps_per_execution=16)
    random, padded = np.random.default_rng(0), np.pad(x, ((0, 0), (2, 2), (2, 2), (0, 0)), "reflect")
    for _ in range(_EPOCHS):
        moves = zip(padded, *random.integers(5, size=(2, len(x))), random.choice([-1, 1], len(x)), strict=True)
        moved = np.array([image[top : top + 32, left : left + 32][:, ::side] for image, top, left, side in moves])
        model.fit(moved, y, batch_size=_BATCH, verbose=0)


def halves(model: keras.Model) -> tuple[keras.Model, keras.Model]:
    """Cut a network before its last convolution. The second half takes that layer's input beside its skip."""
    width = _WIDTHS[-1]
    last, norm, join = (model.get_layer(name) for name in (f"last_{width}", f"last_{width}_norm", f"join_{width}"))
    body = keras.Model(model.input, layers.Concatenate()([last.input, join.input[1]]))
    both = keras.Input(body.output.shape[1:], name="image")
    x = layers.ReLU()(norm(last(both[..., :width])) + both[..., width:])
    return body, keras.Model(both, layers.Softmax()(model.get_layer("logits")(layers.GlobalAveragePooling2D()(x))))
