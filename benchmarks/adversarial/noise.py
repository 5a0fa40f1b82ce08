"""Attempts to tell an attack from harmless noise. They are fitted on clean images and on noise that is made here."""

import numpy as np
from scipy import ndimage, special

from benchmarks.adversarial import attacks
from tu_transforms import Model


def with_noise(x: np.ndarray, largest: float, seed: int) -> np.ndarray:
    """Add uniform or Gaussian noise of a random size to two images in three."""
    random = np.random.default_rng(seed)
    kinds = np.zeros(x.shape), random.uniform(-1.7, 1.7, x.shape), random.standard_normal(x.shape)
    noise = np.choose(random.integers(3, size=(len(x), 1, 1, 1)), kinds)
    return np.clip(x + noise * random.uniform(0, largest, (len(x), 1, 1, 1)), 0, 1).astype(np.float32)


class Smoothing:
    """An attack should not survive smoothing, and noise should not have mattered before it."""

    def __init__(self, model: Model, fit: np.ndarray) -> None:
        self._model = model
        removed, moved, _ = self._changes(fit)
        self._usual = np.polynomial.Polynomial.fit(removed, moved, 2)

    def __call__(self, x: np.ndarray) -> dict[str, np.ndarray]:
        removed, moved, answer = self._changes(x)
        return {"smoothed, diagrams": moved - self._usual(removed), "smoothed, answer": answer}

    def _changes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return how much a median filter changes the image, the diagrams and the probabilities."""
        smooth = ndimage.median_filter(x, (1, 2, 2, 1))
        before, after = self._model.diagrams(x), self._model.diagrams(smooth)
        moved = sum(np.log(np.linalg.norm(before[name] - after[name], axis=1) + 1e-9) for name in before)
        answers = [special.softmax(self._model.forward(one).logits.astype(float), axis=1) for one in (x, smooth)]
        return np.log(attacks.lengths(x - smooth).ravel()), moved, np.abs(answers[0] - answers[1]).sum(axis=1)
