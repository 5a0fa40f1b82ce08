"""Writing a small SavedModel from plain arrays, for the demo and for tests."""

import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike


def export_mlp(
    path: str | os.PathLike[str],
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    *,
    input_name: str = "x",
    scale: float = 1.0,
    output: Literal["softmax", "logits", "sigmoid"] = "softmax",
) -> None:
    """Write a ReLU network with the layers dense_0, dense_1, ... and one float32 input of shape (None, m).

    Each of `weights` is (inputs, outputs). The network multiplies its input by `scale` before the first layer.
    """
    endings = {"softmax": tf.nn.softmax, "logits": tf.identity, "sigmoid": tf.sigmoid}
    module = tf.Module()
    module.kernels = [tf.Variable(np.asarray(kernel, np.float32)) for kernel in weights]
    module.biases = [tf.Variable(np.asarray(bias, np.float32)) for bias in biases]

    def serve(x: Any) -> dict[str, Any]:
        x = x * float(scale)
        for index, (kernel, bias) in enumerate(zip(module.kernels, module.biases, strict=True)):
            with tf.name_scope(f"dense_{index}"):
                x = tf.matmul(tf.nn.relu(x) if index else x, kernel) + bias
        return {"logits" if output == "logits" else "probabilities": endings[output](x)}

    spec = tf.TensorSpec([None, module.kernels[0].shape[0]], tf.float32, name=input_name)
    signature = tf.function(serve, input_signature=[spec], autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, os.fspath(path), signatures=signature, options=options)
