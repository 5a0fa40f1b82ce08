"""The result of running a model."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Forward:
    """What one forward pass gives for n records. All floats are float32."""

    outputs: np.ndarray  # (n, k), the prediction as the model itself returns it
    probabilities: np.ndarray  # (n, classes)
    predicted_class: np.ndarray  # (n,), int32
    confidence: np.ndarray  # (n,), the probability of the predicted class
    logits: np.ndarray  # (n, classes); a single unit z gives (0, z)
    activations: dict[str, np.ndarray]  # the input (n, *layer.input_shape) of each chosen layer, or of all if cut
    embedding: np.ndarray  # (n, e), an encoder's output, or the last vector that a dense layer sees, or a mean input
    inner: np.ndarray | None  # (n, i), the pooled inputs of the inner layers, if the model has such
    prediction: np.ndarray | None  # (n, outputs), a regression's values or the probabilities of several labels
