"""Which kernel entries the adversarial detector keeps: the under-optimised edges of Goibert et al. (2022)."""

from collections.abc import Callable, Sequence

import numpy as np

from tu_transforms.errors import ModelError
from tu_transforms.model.layers import Layer

CRITERIA: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "growth": lambda trained, initial: np.abs(trained) - np.abs(initial),
    "change": lambda trained, initial: np.abs(trained - initial),
    "smallest": lambda trained, _: np.abs(trained),
    "random": lambda trained, _: np.random.default_rng(trained.shape).random(trained.shape),
}
"""The score of each entry of a kernel, given its initial value."""

NEED_INITIAL = ("growth", "change")


def kept_entries(
    layers: Sequence[Layer], initial: Sequence[Layer] | None, criterion: str, share: float
) -> tuple[np.ndarray, ...]:
    """Return, for each layer, the flat indices of the share of its kernel with the lowest score, and at least one."""
    if initial is not None:
        _require_earlier(layers, initial)
    kept = []
    for layer, before in zip(layers, initial or layers, strict=True):
        # An entry of zero makes no edge, and a pruned kernel may have more of those than the share.
        scores = np.where(layer.weights == 0, np.inf, CRITERIA[criterion](layer.weights, before.weights))
        kept.append(np.sort(np.argsort(scores, axis=None, kind="stable")[: max(1, round(share * scores.size))]))
    return tuple(kept)


def _require_earlier(layers: Sequence[Layer], initial: Sequence[Layer]) -> None:
    fix = "Give `initial_model` the same network, saved before training."
    shapes, initial_shapes = ([layer.shape for layer in group] for group in (layers, initial))
    if shapes != initial_shapes:
        raise ModelError(f"The initial model has kernels of shapes {initial_shapes}, not {shapes}. {fix}")
    if all(np.array_equal(layer.weights, before.weights) for layer, before in zip(layers, initial, strict=True)):
        raise ModelError(f"The initial model has the trained weights. {fix}")
