"""Untargeted attacks on a classifier of images in [0, 1]. Each works on a whole batch at once."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

Logits = Callable[[tf.Tensor], tf.Tensor]


def predicted(logits: Logits, x: np.ndarray) -> np.ndarray:
    """Return the class of each image."""
    return np.concatenate([np.argmax(logits(x[start : start + 250]), axis=1) for start in range(0, len(x), 250)])


def lengths(x: np.ndarray) -> np.ndarray:
    """Return the L2 norm of each image, shaped to broadcast against the images."""
    return np.sqrt(np.square(x).sum(axis=(1, 2, 3), keepdims=True)) + 1e-12


@tf.function(reduce_retracing=True)
def _ascend(logits: Logits, x, y, start, size, step, steps):
    found = tf.clip_by_value(start, 0.0, 1.0)
    for _ in tf.range(steps):
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits(found))
        found += step * tf.sign(tf.gradients(loss, found)[0])
        found = tf.clip_by_value(found, tf.maximum(x - size, 0.0), tf.minimum(x + size, 1.0))
    return found


def fgsm(logits: Logits, x, y, size: float) -> tf.Tensor:
    """One step along the sign of the loss's gradient (Goodfellow et al.)."""
    return _ascend(logits, x, y, x, size, size, 1)


def pgd(logits: Logits, x, y, size: float, steps: int = 20) -> tf.Tensor:
    """Signed steps from a random start, projected on the L-infinity ball (Madry et al.)."""
    return _ascend(logits, x, y, x + tf.random.uniform(tf.shape(x), -size, size), size, 2.5 * size / steps, steps)


def carlini_wagner(logits: Logits, x: np.ndarray, y: np.ndarray, searches: int = 4, steps: int = 100) -> np.ndarray:
    """The L2 attack with no margin: Adam through tanh, with a search for each image's weight of the hinge."""
    origin = np.arctanh((2 * x - 1) * 0.999)

    @tf.function
    def evaluate(w, weight):
        image = (tf.tanh(w) + 1) / 2
        scores = logits(image)
        true = tf.one_hot(y, scores.shape[1])
        lead = tf.reduce_sum(true * scores, 1) - tf.reduce_max(scores - 1e9 * true, 1)
        distance = tf.reduce_sum(tf.square(image - x), (1, 2, 3))
        return image, lead, distance, tf.gradients(distance + weight * tf.nn.relu(lead), w)[0]

    best, nearest = x.copy(), np.full(len(x), np.inf)
    low, high = np.full(len(x), 0.01, np.float32), np.full(len(x), 100, np.float32)
    for _ in range(searches):
        weight, flipped = np.sqrt(low * high), np.zeros(len(x), bool)
        w, mean, square = origin, 0.0, 0.0
        for step in range(1, steps + 1):
            image, lead, distance, gradient = (tensor.numpy() for tensor in evaluate(w, weight))
            wrong = lead < -1e-3  # Beyond rounding, so that the exported model errs too.
            better = wrong & (distance < nearest)
            best[better], nearest[better], flipped = image[better], distance[better], flipped | wrong
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            w = w - 0.1 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        low, high = np.where(flipped, low, weight), np.where(flipped, weight, high)
    return best


def boundary(logits: Logits, x: np.ndarray, y: np.ndarray, steps: int = 1000) -> np.ndarray:
    """A random walk along the decision boundary towards the image, seeing only classes (Brendel et al.).

    It starts from a blend with another image of the batch, of another class. Both step sizes follow one success rate.
    """
    rng = np.random.default_rng(0)

    def wrong(images):
        return (predicted(logits, images) != y)[:, None, None, None]

    near, found = x, x[[rng.choice(np.flatnonzero(y != label)) for label in y]]
    for _ in range(8):
        middle = (near + found) / 2
        crossed = wrong(middle)
        near, found = np.where(crossed, near, middle), np.where(crossed, middle, found)
    stride = np.full((len(x), 1, 1, 1), 0.05, np.float32)
    for _ in range(steps):
        gap, sideways = found - x, rng.standard_normal(x.shape, np.float32)
        radius = lengths(gap)
        sideways -= gap * (sideways * gap).sum(axis=(1, 2, 3), keepdims=True) / radius**2
        gap += stride * radius * sideways / lengths(sideways)
        candidate = np.clip(x + (1 - stride / 30) * radius * gap / lengths(gap), 0, 1)
        crossed = wrong(candidate)
        found = np.where(crossed, candidate, found)
        stride = np.clip(stride * np.where(crossed, 1.06, 0.98), 0.01, 0.5).astype(np.float32)
    return found


def signed_noise(x: np.ndarray, size: float) -> np.ndarray:
    """Move each value up or down by `size` at random."""
    return np.clip(x + size * np.random.default_rng(0).choice(np.float32([-1, 1]), x.shape), 0, 1)


def gaussian_noise(x: np.ndarray, attacked: np.ndarray) -> np.ndarray:
    """Add Gaussian noise that, once clipped, has the L2 norm of each image's attack."""
    noise, size = np.random.default_rng(0).standard_normal(x.shape, np.float32), lengths(attacked - x)
    for _ in range(8):
        noise *= size / lengths(np.clip(x + noise, 0, 1) - x)
    return np.clip(x + noise, 0, 1)
