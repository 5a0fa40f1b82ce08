"""The settings that say which edges the adversarial detector keeps."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from tu_transforms.errors import SettingsError
from tu_transforms.io import files
from tu_transforms.model.edges import CRITERIA, NEED_INITIAL

DEFAULT_SHARE = 0.025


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
            raise SettingsError(f"--edge-share is {self.share}. Give a share above 0 and up to 1, such as 0.025.")
        if self.criterion in NEED_INITIAL and not self.initial_model:
            raise SettingsError(
                f"--edge-criterion {self.criterion} compares with the initial weights. "
                "Give --initial-model, or choose smallest."
            )

    @classmethod
    def asked(
        cls, detectors: Collection[str], criterion: str | None, share: float, initial_model: files.PathLike | None
    ) -> Self | None:
        """Return what the flags ask for, which is nothing unless the adversarial detector is served."""
        if "adversarial" in detectors:
            initial = files.absolute(initial_model) if initial_model else None
            return cls(criterion or ("growth" if initial else "smallest"), share, initial)
        if criterion or initial_model or share != DEFAULT_SHARE:
            raise SettingsError(
                "--initial-model, --edge-criterion and --edge-share serve one detector. Add --detector adversarial."
            )
        return None

    def to_json(self) -> dict[str, object]:
        """Return what a reference's manifest says about its edges."""
        return {"criterion": self.criterion, "share": self.share, "initial_model": self.initial_model is not None}
