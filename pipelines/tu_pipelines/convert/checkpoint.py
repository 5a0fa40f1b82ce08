"""The files of a saved model. The libraries get a local folder, so they ask the hub for nothing themselves."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import huggingface_hub
from huggingface_hub.utils import disable_progress_bars

from tu_transforms.errors import ModelError
from tu_transforms.model.package import Package
from tu_transforms.settings import CLASSIFICATION, EMBEDDING, MULTILABEL, REGRESSION

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
_FETCHED = [
    "model.safetensors",
    "model-*.safetensors",
    "*.json",
    "*.txt",
    "*.model",
    "README.md",
    "*/model.safetensors",
]
_UNNUMBERED_FOLDERS = "[!0-9]*/*"  # The modules of sentence-transformers are in folders such as 1_Pooling.


@dataclass(frozen=True)
class Checkpoint:
    """A folder whose weights are safetensors, which cannot run code. `commit` is its version on the hub."""

    source: str
    folder: Path
    commit: str | None

    @classmethod
    def find(cls, source: str) -> Self:
        """Take a folder, or fetch `NAME` or `NAME@REVISION` from the hub."""
        if Path(source).is_dir():
            found = cls(source, Path(source), None)
        else:
            name, _, revision = source.partition("@")
            disable_progress_bars()
            folder = huggingface_hub.snapshot_download(
                name, revision=revision or None, allow_patterns=_FETCHED, ignore_patterns=_UNNUMBERED_FOLDERS
            )
            found = cls(name, Path(folder), Path(folder).name)
        if found.has("adapter_config.json"):
            raise ModelError(
                f"{source} holds an adapter, whose changes to the weights would be left out. "
                "Merge it with merge_and_unload(), and save the result in an empty folder."
            )
        if not (found.has("config.json") and any(map(found.has, _WEIGHTS))):
            raise ModelError(
                f"{source} lacks config.json or model.safetensors, and other weights are never opened, since that can "
                "run any code. If you trust the model, load it, save it with save_pretrained, and give that folder."
            )
        return found

    def settings(self, name: str = "config.json") -> dict[str, Any]:
        """Return the content of a JSON file, which is empty if there is no such file."""
        return dict(json.loads((self.folder / name).read_bytes())) if self.has(name) else {}

    def card(self) -> dict[str, Any]:
        """Return the metadata of its model card."""
        try:
            return dict(huggingface_hub.metadata_load(self.folder / "README.md") or {})
        except Exception:  # A card is optional, and its writer may have made any mistake.
            return {}

    def package(self, class_names: tuple[str, ...], **feeding: Any) -> Package:
        """Describe the model, with the task that Transformers' pipelines give it. To them one logit is a sigmoid."""
        problem, task = self.settings().get("problem_type"), CLASSIFICATION
        if problem == "regression":
            task = REGRESSION
        elif problem == "multi_label_classification" and len(class_names) != 1:
            task = MULTILABEL
        names = () if "LABEL_0" in class_names else class_names
        return Package(source=self.source, commit=self.commit, task=task, class_names=names, **feeding)

    def encoder_package(self, **feeding: Any) -> Package:
        """Describe a model whose output is an embedding."""
        return Package(source=self.source, commit=self.commit, task=EMBEDDING, class_names=(), **feeding)

    def require_none(self, weights: Collection[str], fault: str) -> None:
        """Raise ModelError if any weights have that fault."""
        if weights:
            named = ", ".join(sorted(weights)[:3]) + (f" and {len(weights) - 3} more" if len(weights) > 3 else "")
            raise ModelError(
                f"{self.source} is not the model that its config.json describes: {fault} ({named}). Save the trained "
                "model again, or export a class of your own with torch.onnx.export."
            )

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()
