"""A model as its own library runs it."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
from PIL import Image

from tu_transforms.errors import ModelError
from tu_transforms.model.package import Package


@dataclass(frozen=True)
class Original:
    """The `module` to export, with `examples` of its inputs, and what checks the result."""

    package: Package
    module: torch.nn.Module
    examples: dict[str, torch.Tensor]
    records: Sequence[str | bytes]
    logits: Callable[[Any], torch.Tensor]
    """What the library makes of one of the `records`, with its own tokenizer or image transform."""
    files: dict[str, str] = field(default_factory=dict)


class FromPixels(torch.nn.Module):
    """An image model that takes bytes with the colours last, as they are decoded."""

    def __init__(self, model: torch.nn.Module, mean: Any, spread: Any) -> None:
        super().__init__()
        self.model = model
        for name, values in (("mean", mean), ("spread", spread)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).reshape(-1, 1, 1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        found = self.model((image.permute(0, 3, 1, 2).float() - self.mean) / self.spread)
        return getattr(found, "logits", found)


def configuration(source: str) -> dict[str, Any]:
    """Return the config.json of a model that has its weights as safetensors, which cannot run code."""
    names = ("model.safetensors", "model.safetensors.index.json")
    if is_local := Path(source).is_dir():
        path = Path(source, "config.json")
    else:
        path = Path(huggingface_hub.hf_hub_download(source, "config.json"))
    if is_local and not (path.exists() and any(Path(source, name).exists() for name in names)):
        raise ModelError(f"{source} lacks config.json or model.safetensors. Save the model with save_pretrained.")
    return dict(json.loads(path.read_bytes()))


def sample_images() -> list[bytes]:
    """Return a wide, a tall and a square picture of smooth shapes, as PNG files."""
    files, random = [], np.random.default_rng(0)
    for size in ((500, 333), (301, 420), (224, 224)):
        coarse = Image.fromarray(random.integers(256, size=(12, 12, 3), dtype=np.uint8))
        coarse.resize(size, Image.Resampling.BICUBIC).save(content := io.BytesIO(), "png")
        files.append(content.getvalue())
    return files


def opened(image: bytes) -> Image.Image:
    return Image.open(io.BytesIO(image))
