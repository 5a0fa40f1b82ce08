"""The layers of a model, as callers see them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tu_transforms.errors import ModelError


@dataclass(frozen=True, eq=False)
class Layer:
    """A layer that can be monitored. `weights` is its kernel: float32, read-only, of shape (inputs, outputs)."""

    name: str
    kind: str
    shape: tuple[int, ...]
    weights: np.ndarray = field(repr=False)

    @property
    def size(self) -> int:
        """The length of its diagrams."""
        return sum(self.shape) - 1


@dataclass(frozen=True)
class UnusableLayer:
    """A layer that was found but cannot be monitored."""

    name: str
    kind: str
    reason: str


def choose(
    names: Sequence[str] | None, available: Sequence[Layer], unusable: Sequence[UnusableLayer]
) -> tuple[Layer, ...]:
    """The layers called `names`, in forward order, or all of them for None."""
    if names is None:
        return tuple(available)
    names = [names] if isinstance(names, str) else names
    known = [layer.name for layer in available]
    reasons = {layer.name: layer.reason for layer in unusable}
    fix = f"Choose from: {', '.join(known)}."
    if not names:
        raise ModelError(f"No layer was chosen. {fix}")
    for name in names:
        if name in reasons:
            raise ModelError(f"Layer {name} cannot be monitored: {reasons[name]}. {fix}")
        if name not in known:
            raise ModelError(f"The model has no layer named {name!r}. {fix}")
    return tuple(layer for layer in available if layer.name in names)


def fingerprint(layers: Sequence[Layer]) -> str:
    """The SHA-256 of the kernels and their shapes, in order."""
    digest = hashlib.sha256()
    for layer in layers:
        digest.update(np.array(layer.shape, "<i8").tobytes())
        digest.update(np.ascontiguousarray(layer.weights, "<f4").data)
    return digest.hexdigest()
