"""Which kernel entries the adversarial detector keeps: the under-optimised edges of Goibert et al. (2022)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tu_transforms.errors import ModelError, SettingsError
from tu_transforms.model.layers import Layer
from tu_transforms.model.model import Model
from tu_transforms.settings import BuildSettings, require_share

CRITERIA: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "growth": lambda trained, initial: np.abs(trained) - np.abs(initial),
    "change": lambda trained, initial: np.abs(trained - initial),
    "smallest": lambda trained, _: np.abs(trained),
    "random": lambda trained, _: np.random.default_rng(trained.shape).random(trained.shape),
}
"""The score of each entry of a kernel, given its initial value."""

NEED_INITIAL = ("growth", "change")


@dataclass(frozen=True)
class EdgeChoice:
    """Each kernel is cut to the `share` of its entries that `criterion` scores lowest."""

    criterion: str
    share: float
    initial_model: Any

    def __post_init__(self) -> None:
        if self.criterion not in CRITERIA:
            raise SettingsError(f"There is no edge criterion {self.criterion!r}. Choose one of {', '.join(CRITERIA)}.")
        require_share("edge_share", self.share, 0.025)
        if self.criterion in NEED_INITIAL and self.initial_model is None:
            raise SettingsError(
                f"`edge_criterion={self.criterion}` compares with the initial weights. "
                "Give `initial_model`, or choose smallest."
            )

    @classmethod
    def asked(cls, settings: BuildSettings) -> Self | None:
        """Return what the settings ask for, which is nothing unless the adversarial detector is served."""
        has_initial = settings.initial_model is not None
        if "adversarial" in settings.detectors:
            criterion = settings.edge_criterion or ("growth" if has_initial else "smallest")
            return cls(criterion, settings.edge_share, settings.initial_model)
        if settings.edge_criterion or has_initial or settings.edge_share != BuildSettings.edge_share:
            raise SettingsError(
                "`initial_model`, `edge_criterion` and `edge_share` serve one detector. Add `detectors=adversarial`."
            )
        return None

    def cut(self, model: Model, load: Callable[[Any], Model]) -> Model:
        """Return a model that is cut to these edges. `load` opens the initial model."""
        initial = load(self.initial_model).available_layers if self.criterion in NEED_INITIAL else None
        return model.with_edges(kept_entries(model.available_layers, initial, self.criterion, self.share))

    def to_json(self) -> dict[str, object]:
        """Return what a reference's manifest says about its edges."""
        return {"criterion": self.criterion, "share": self.share, "initial_model": self.initial_model is not None}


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
