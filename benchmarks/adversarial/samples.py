"""The clean, attacked and noisy test images of a case, kept under .cache/."""

import pickle
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from benchmarks.adversarial import attacks
from benchmarks.adversarial.networks import CACHE, Case, floats, logits_of, trained

CALIBRATION, _CLEAN, _VICTIMS = slice(0, 1000), slice(1000, 2000), slice(2000, 5000)
_CLEAN_COUNT, _FAST_COUNT = 500, 300


@dataclass(frozen=True)
class Attacked:
    """The images on which an attack flipped a correct prediction, and those of their noisy twins that stay correct."""

    images: np.ndarray
    noisy: np.ndarray
    flip_rate: float
    median_l2: float


@dataclass(frozen=True)
class Samples:
    """Correctly classified clean images, and each attack's images, made from others."""

    accuracy: float
    clean: np.ndarray
    attacked: dict[str, Attacked]


def samples(case: Case, data: str) -> Samples:
    """Return a case's samples, which are crafted if they are not there yet."""
    path = CACHE / case.name / "samples.pickle"
    if not path.exists():
        crafted = _craft(case, logits_of(trained(case, data)), *floats(data, case.dataset, "test"))
        path.write_bytes(pickle.dumps(crafted))
    return pickle.loads(path.read_bytes())


def _craft(case: Case, logits: attacks.Logits, x: np.ndarray, y: np.ndarray) -> Samples:
    tf.random.set_seed(0)
    correct = attacks.predicted(logits, x) == y
    clean = x[_CLEAN][correct[_CLEAN]][:_CLEAN_COUNT]
    x, y = x[_VICTIMS][correct[_VICTIMS]], y[_VICTIMS][correct[_VICTIMS]]

    def kept(found: np.ndarray, noisy: np.ndarray) -> Attacked:
        flipped = attacks.predicted(logits, found) != y[: len(found)]
        rows = np.flatnonzero(flipped)[:_FAST_COUNT]
        harmless = rows[attacks.predicted(logits, noisy[rows]) == y[rows]]
        size = float(np.median(attacks.lengths(found[rows] - x[rows])))
        return Attacked(found[rows], noisy[harmless], float(flipped.mean()), size)

    attacked = {}
    large, small = case.sizes
    for name, attack, size in (("FGSM", attacks.fgsm, large), ("PGD", attacks.pgd, large), ("PGD", attacks.pgd, small)):
        parts, flips = [], 0
        for start in range(0, len(x), 100):
            rows = slice(start, start + 100)
            parts.append(attack(logits, x[rows], y[rows], size).numpy())
            flips += np.sum(attacks.predicted(logits, parts[-1]) != y[rows])
            if flips >= _FAST_COUNT:
                break
        attacked[f"{name} {size}"] = kept(np.concatenate(parts), attacks.signed_noise(x, size))
    for name, attack in (("CW", attacks.carlini_wagner), ("Boundary", attacks.boundary)):
        found = attack(logits, x[: case.slow_count], y[: case.slow_count])
        attacked[name] = kept(found, attacks.gaussian_noise(x[: case.slow_count], found))
    return Samples(float(correct.mean()), clean, attacked)
