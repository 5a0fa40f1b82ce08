"""Small tables, and small networks that have learnt them."""

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPClassifier

from tests.model.onnx_models import mlp


def normal(count, seed=0, columns="abc"):
    values = np.random.default_rng(seed).normal(size=(count, len(columns)))
    return pd.DataFrame(values.astype(np.float32), columns=list(columns))


def noisy(table, seed=1):
    """A quantity that follows `a` most, and `b` too."""
    return 2 * table.a - table.b + np.random.default_rng(seed).normal(0, 0.5, len(table))


def trained(table, labels, kind=MLPClassifier):
    return kind(hidden_layer_sizes=(8,), learning_rate_init=0.02, max_iter=25, random_state=0).fit(table, labels)


def linear(path, kernel, bias=0.0, ending="Identity"):
    """Write an ONNX network whose logits are `x @ kernel + bias`."""
    kernel = np.array(kernel, float)
    both = np.hstack([np.eye(len(kernel)), -np.eye(len(kernel))])
    biases = [np.zeros(2 * len(kernel)), np.zeros(kernel.shape[1]) + bias]
    return mlp(path, [both * 0.7, both.T @ kernel / 0.7], biases, ending=ending)
