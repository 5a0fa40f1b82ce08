"""What the image models of both libraries share: the scale of their colours, and the check of their pixels."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image

from tu_pipelines.convert.original import Original
from tu_transforms.errors import ModelError
from tu_transforms.model.package import Package

Prepare = Callable[[Image.Image], torch.Tensor]
"""A library's own way from an opened file to its model's input, as (colours, height, width)."""

Read = Callable[[Any], torch.Tensor]
"""From all that a model returns to its prediction."""

_SIZES = ((500, 333), (301, 420), (224, 224), (333, 251), (170, 263), (409, 300))
_TURNED = 6
_LEVELS = 1.0  # The mean difference allowed, out of 255. Libraries round differently when they resize an image.


class _FromPixels(torch.nn.Module):
    """An image model that takes bytes with the colours last. Plain pictures show what its library does to colours."""

    def __init__(self, model: torch.nn.Module, prepare: Prepare, read: Read | None) -> None:
        super().__init__()
        self.model = model
        self._read = read
        plain = [prepare(Image.new("RGB", (256, 256), colour)) for colour in ("black", "white", "red")]
        self.height, self.width = plain[0].shape[1:]
        black, white, red = (one[:, self.height // 2, self.width // 2].reshape(-1, 1, 1) for one in plain)
        self.is_blue_first = bool(red[0] == black[0])
        self.register_buffer("black", black.clone())
        self.register_buffer("level", (white - black) / 255)

    def scaled(self, image: torch.Tensor) -> torch.Tensor:
        colours = image.permute(0, 3, 1, 2).float()
        return (colours.flip(1) if self.is_blue_first else colours) * self.level + self.black

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        found = self.model(self.scaled(image))
        return self._read(found) if self._read else found


def original(
    package: Package, model: torch.nn.Module, prepare: Prepare, read: Read | None = None, pooling: str | None = None
) -> Original:
    module, files = _FromPixels(model, prepare, read), _samples()

    def outputs(inputs: Mapping[str, np.ndarray]) -> torch.Tensor:
        pixels = torch.tensor(inputs["image"])
        for file, ours in zip(files, module.scaled(pixels), strict=True):
            theirs = prepare(Image.open(io.BytesIO(file)))
            if ours.shape != theirs.shape or not ((ours - theirs) / module.level).abs().mean() <= _LEVELS:
                raise ModelError(
                    f"{package.source} prepares its images in another way than by resizing and cutting out the middle, "
                    "so nothing was written. Export it with torch.onnx.export, and give its input with `preprocess`."
                )
        return module(pixels)

    examples = {"image": torch.zeros(2, module.height, module.width, 3, dtype=torch.uint8)}
    return Original(package, module, examples, {"image": files}, outputs, pooling=pooling)


def _samples() -> list[bytes]:
    """Return PNG files of many shapes, so finely grained that a shift by one pixel shows. The last lies on its side."""
    files, random = [], np.random.default_rng(0)
    for width, height in _SIZES:
        grain = Image.fromarray(random.integers(256, size=(height // 4, width // 4, 3), dtype=np.uint8))
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = _TURNED if (width, height) == _SIZES[-1] else 1
        grain.resize((width, height), Image.Resampling.BICUBIC).save(content := io.BytesIO(), "png", exif=exif)
        files.append(content.getvalue())
    return files
