"""Thumbnails of the records that are images."""

import base64
import io
import math
import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from tu_transforms.records import images
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk, cell
from tu_transforms.records.layout import Layout
from tu_transforms.records.spec import InputSpec

_SIDE = 96
_LEAST_SIDE = 8
_PNG_PIXELS = 32 * 32
_CHANNELS = (1, 3, 4)
_IMAGE_NAME = re.compile("image|img|pixel", re.IGNORECASE)


def picture(chunk: Chunk, specs: Sequence[InputSpec], layout: Layout) -> str | None:
    """Return a chunk of one record as a data address, if it is an image."""
    pixels = _pixels(chunk, specs, layout)
    return None if pixels is None else _thumbnail(pixels)


def _pixels(chunk: Chunk, specs: Sequence[InputSpec], layout: Layout) -> np.ndarray | None:
    for column in chunk.columns.values():
        if images.holds_images(column) and (content := images.encoded(cell(column, 0))):
            return images.pixels(content)
    batch = decode(chunk, specs, layout, reads_time=False)
    for name, values in () if batch.faults else batch.inputs.items():
        if (pixels := _as_image(np.asarray(values[0]), " ".join([name, batch.binding[name][0]]))) is not None:
            return pixels
    return None


def _as_image(values: np.ndarray, name: str) -> np.ndarray | None:
    if values.ndim == 1 and _IMAGE_NAME.search(name) and math.isqrt(values.size) ** 2 == values.size:
        values = values.reshape(math.isqrt(values.size), -1)
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or values.dtype.kind not in "biuf":
        return None
    values = values if values.shape[2] in _CHANNELS else np.moveaxis(values, 0, -1)
    if values.shape[2] not in _CHANNELS or min(values.shape[:2]) < _LEAST_SIDE:
        return None
    if values.dtype != np.uint8:  # The scale is unknown, so the record's own range is stretched over all greys.
        values = values.astype(np.float64)
        values = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    return values


def _thumbnail(pixels: np.ndarray) -> str:
    image, content = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    kind = "png" if image.width * image.height <= _PNG_PIXELS else "jpeg"
    image.save(content, kind)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
