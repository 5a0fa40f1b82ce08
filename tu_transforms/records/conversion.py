"""What is done to records outside the model. It is stated once, for the reference, and then holds for every command."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tu_transforms.errors import SettingsError
from tu_transforms.records import images, preprocess, trials
from tu_transforms.records.preprocess import Preprocess


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """See docs/inputs.md."""

    allow_missing: tuple[str, ...] = ()
    resize: str | None = None
    image_scale: str | None = None
    preprocess: Preprocess | None = None

    def __post_init__(self) -> None:
        images.parse_resize(self.resize)
        if self.image_scale is not None and self.image_scale not in images.SCALES:
            raise SettingsError(f"`image_scale` is {self.image_scale!r}. Choose from: {', '.join(images.SCALES)}.")

    def to_json(self) -> dict[str, Any]:
        """Return what a reference stores."""
        stored = vars(self) | {"preprocess_hash": None}
        if self.preprocess:
            stored["preprocess"] = preprocess.name_of(self.preprocess)
            stored["preprocess_hash"] = preprocess.digest(self.preprocess)
        return stored

    @classmethod
    def stored(cls, stored: dict[str, Any], given: Preprocess | None, tried: np.ndarray | None = None) -> "Conversion":
        """Return a reference's conversion. A function that it names runs only if the user names it again.

        The function is known by the records that it was `tried` on, and without any by its source.
        """
        if stored["preprocess"] and not given:
            raise SettingsError(
                f"The reference was built with `preprocess` {stored['preprocess']!r}. If you trust that code, give "
                "it here too."
            )
        if given and not stored["preprocess"]:
            raise SettingsError("The reference was built without `preprocess`. Leave it out, or build it again.")
        if given and tried is not None and not trials.are_passed(given, tried):
            raise SettingsError(
                f"{preprocess.name_of(given)} is not the function that the reference was built with: it gives other "
                f"values than {stored['preprocess']!r} did. Restore the function, and the helpers and files that it "
                "uses, such as a scaler, or build the reference again."
            )
        if given and tried is None and preprocess.digest(given) != stored["preprocess_hash"]:
            raise SettingsError(
                f"{preprocess.name_of(given)} is not the function that the reference was built with, "
                f"{stored['preprocess']!r} as it was then. Give that one, or build the reference again."
            )
        return cls(
            allow_missing=tuple(stored["allow_missing"]),
            resize=stored["resize"],
            image_scale=stored["image_scale"],
            preprocess=given,
        )
