"""The settings that say which edges the adversarial detector keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tu_transforms.errors import SettingsError
from tu_transforms.model.edges import CRITERIA, NEED_INITIAL, kept_entries
from tu_transforms.model.model import Model
from tu_transforms.settings import BuildSettings
from tu_transforms.storage import files


@dataclass(frozen=True)
class EdgeChoice:
    """Each kernel is cut to the `share` of its entries that `criterion` scores lowest."""

    criterion: str
    share: float
    initial_model: str | None

    def __post_init__(self) -> None:
        if self.criterion not in CRITERIA:
            raise SettingsError(f"There is no edge criterion {self.criterion!r}. Choose one of {', '.join(CRITERIA)}.")
        if not 0 < self.share <= 1:
            raise SettingsError(f"`edge_share` is {self.share}. Give a share above 0 and up to 1, such as 0.025.")
        if self.criterion in NEED_INITIAL and not self.initial_model:
            raise SettingsError(
                f"`edge_criterion={self.criterion}` compares with the initial weights. "
                "Give `initial_model`, or choose smallest."
            )

    @classmethod
    def asked(cls, settings: BuildSettings) -> Self | None:
        """Return what the settings ask for, which is nothing unless the adversarial detector is served."""
        if "adversarial" in settings.detectors:
            initial = files.absolute(settings.initial_model) if settings.initial_model else None
            return cls(settings.edge_criterion or ("growth" if initial else "smallest"), settings.edge_share, initial)
        if settings.edge_criterion or settings.initial_model or settings.edge_share != BuildSettings.edge_share:
            raise SettingsError(
                "`initial_model`, `edge_criterion` and `edge_share` serve one detector. Add `detectors=adversarial`."
            )
        return None

    def cut(self, model: Model, load: Callable[[str], Model]) -> Model:
        """Return a model that is cut to these edges. `load` opens the initial model."""
        needed = self.initial_model and self.criterion in NEED_INITIAL
        initial = load(str(self.initial_model)).available_layers if needed else None
        return model.with_edges(kept_entries(model.available_layers, initial, self.criterion, self.share))

    def to_json(self) -> dict[str, object]:
        """Return what a reference's manifest says about its edges."""
        return {"criterion": self.criterion, "share": self.share, "initial_model": self.initial_model is not None}
