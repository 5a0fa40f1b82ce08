"""The folder that `tu convert` writes: an ONNX model, and what it takes to feed it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tu_transforms.records.spec import Crop
from tu_transforms.storage import versions

WEIGHTS, TOKENIZER, DESCRIPTION = "model.onnx", "tokenizer.json", "tu_model.json"
TEXT_COLUMNS = ("text", "text_pair")
_VERSION = 3


@dataclass(frozen=True, kw_only=True)
class Package:
    """The content of its description. A text model has `max_tokens`, and an image model has a `crop`."""

    source: str
    commit: str | None = None
    task: str
    class_names: tuple[str, ...]
    max_tokens: int | None = None
    texts: int | None = None
    """How many texts a record has, if that is known. Otherwise it gets one."""
    prompt: str = ""
    """What is put before each text."""
    crop: Crop | None = None

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (path := folder / DESCRIPTION).exists():
            return None
        stored = versions.loads(path.read_bytes(), str(path), _VERSION)
        if crop := stored["crop"]:
            stored["crop"] = Crop(**crop | {"border": tuple(crop.get("border", ()))})
        stored["class_names"] = tuple(stored["class_names"])
        return cls(**stored)

    def write(self, folder: Path) -> None:
        (folder / DESCRIPTION).write_text(versions.dumps(dataclasses.asdict(self), _VERSION))
