"""Encoded images, and the resizing and scaling that were done to them outside the model."""

import base64
import contextlib
import io
import math
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.errors import SettingsError
from tu_transforms.records.chunk import Column, Fault, Faults, cell
from tu_transforms.records.spec import Crop, InputSpec

MAX_PIXELS = 80_000_000
SCALES = ("0..255", "0..1", "-1..1", "imagenet", "caffe")
METHODS = ("bilinear", "nearest", "bilinear-antialias", "bicubic", "lanczos", "box")

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"BM", b"GIF8", b"RIFF", b"II*\0", b"MM\0*")
_BASE64_SIGNATURES = ("iVBORw0KGgo", "/9j/", "_9j_", "R0lGOD", "UklGR", "SUkqA", "TU0AK", "data:image/")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
_VOTERS = 25


class _Unfit(ValueError):
    """An image is sound, but does not suit the model."""


def parse_resize(text: str | None) -> tuple[tuple[int, int] | None, str | None]:
    """Return the size and the method in `METHOD`, `HEIGHTxWIDTH` or `HEIGHTxWIDTH:METHOD`."""
    if text is None or text in METHODS:
        return None, text
    found = re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})(?::(.+))?", text)
    if not found or found[3] not in (None, *METHODS):
        raise SettingsError(f"`resize` is {text!r}. Write METHOD or 224x224:METHOD, with one of {', '.join(METHODS)}.")
    return (int(found[1]), int(found[2])), found[3] or METHODS[0]


def unwrapped(value: Any) -> Any:
    """Return the bytes in a field `bytes`, as Hugging Face stores them, or `b64`, as TF Serving does."""
    if isinstance(value, Mapping) and isinstance(inner := value.get("bytes", value.get("b64")), bytes | str):
        return inner if isinstance(inner, bytes) else _from_base64(inner) or value
    return value


def encoded(value: Any) -> bytes | None:
    """Return the image file in a cell: as bytes, in base64, or in a field `bytes` or `b64`. None if it is no image."""
    if isinstance(value := unwrapped(value), str) and value.startswith(_BASE64_SIGNATURES):
        value = _from_base64(value.rpartition(",")[2])
    return value if isinstance(value, bytes) and value.startswith(_SIGNATURES) else None


def _from_base64(text: str) -> bytes | None:
    try:
        return base64.urlsafe_b64decode(text + "==")  # It takes both alphabets, and more padding than it needs.
    except ValueError:
        return None


def holds_images(column: Column) -> bool:
    """Say whether images are at least as many as other values among a column's first cells.

    Empty cells and damaged images, which are bytes or fields of no known format, count for neither side.
    """
    if isinstance(column, np.ndarray) and column.dtype.kind not in "OSU":
        return False
    if isinstance(column, pa.Array) and (pa.types.is_primitive(column.type) or isinstance(column, _LISTS)):
        return False
    voters = min(len(column), _VOTERS)
    images = others = 0
    for row in range(voters):
        value = cell(column, row)
        if isinstance(value, float | int | list):  # The usual cells, which are spared the slower checks.
            others += 1
        elif encoded(value) is not None:
            images += 1
        elif not isinstance(value, bytes | Mapping | None):
            others += not isinstance(value, str) or bool(value.strip())
        if 2 * max(images, others) > voters:
            break
    return images >= max(others, 1)


def pixels(content: bytes, channels: int | None = None) -> np.ndarray:
    """Return an image as uint8 (height, width, channels), or raise ValueError. EXIF rotation is not applied."""
    from PIL import Image

    with _opened(content) as image:
        if image.mode in ("I", "F"):
            raise ValueError("it has more than 16 bits a channel")
        # As TensorFlow does, and Pillow for colours, the upper 8 of 16 bits are kept.
        plain = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if "16" in image.mode else image
        array = np.asarray(plain.convert(_MODES[channels or (1 if plain.mode in ("1", "L") else 3)]))
    return array.reshape(*array.shape[:2], -1)


def _colours(content: bytes, crop: Crop) -> np.ndarray:
    """Return an image as the library of a converted model opens it."""
    from PIL import ImageOps

    with _opened(content) as image:
        return np.asarray((ImageOps.exif_transpose(image) if crop.turns_upright else image).convert("RGB"))


@contextlib.contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has {image.width}x{image.height} pixels, and the limit is {MAX_PIXELS:,}")
            yield image
    # Pillow reports damaged EXIF data with the last two.
    except (OSError, SyntaxError, Image.DecompressionBombError, Warning, TypeError, struct.error) as error:
        raise ValueError(re.sub(r" <.*>", "", str(error))) from None


def decode_column(column: Column, spec: InputSpec, name: str, resize: str | None) -> tuple[list[Any], Faults]:
    """Return each row's pixels, from 0 to 255 and in the input's order of axes, or None with a fault."""
    size, method = parse_resize(resize)
    rows: list[Any] = [None] * len(column)
    faults = {}
    for row in range(len(column)):
        try:
            if (content := encoded(cell(column, row))) is None:
                raise ValueError(f"it is none of {', '.join(_FORMATS)}")
            rows[row] = _fitted(content, spec, size, method)
        except _Unfit as error:
            faults[row] = Fault("shape", f"{name}: {error}")
        except ValueError as error:
            faults[row] = Fault("value", f"{name}: the image cannot be read: {error}")
    return rows, faults


def scaled(tensor: np.ndarray, spec: InputSpec, scale: str) -> np.ndarray:
    """Return pixels from 0 to 255 on another scale."""
    if tensor.dtype == object:
        result = tensor.copy()
        for row, image in enumerate(tensor):
            result[row] = scaled(image[None], spec, scale)[0]
        return result
    if scale in ("imagenet", "caffe"):
        axis = 1 if _channels_first(spec) else -1
        colours = np.moveaxis(tensor, axis, -1)
        if colours.shape[-1] != 3:
            raise SettingsError(f"`image_scale={scale}` is for three colours, and {spec.name} has shape {spec.shape}.")
        if scale == "caffe":
            colours = colours[..., ::-1] - (103.939, 116.779, 123.68)
        else:
            colours = (colours / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        return np.moveaxis(colours, -1, axis).astype(tensor.dtype)
    return tensor if scale == "0..255" else tensor / 255 if scale == "0..1" else tensor / 127.5 - 1


def _channels_first(spec: InputSpec) -> bool:
    return len(spec.shape) == 3 and spec.shape[0] in _MODES and spec.shape[2] not in (*_MODES, None)


def _fitted(content: bytes, spec: InputSpec, size: tuple[int, int] | None, method: str | None) -> np.ndarray:
    if spec.crop:
        return _cropped(_colours(content, spec.crop), spec.crop, spec.shape[0] or 0, spec.shape[1] or 0)
    shape = (*spec.shape[1:], spec.shape[0]) if _channels_first(spec) else spec.shape
    if len(shape) == 1 and shape[0]:  # A flat input says how many values it takes, but not in what shape.
        area = math.prod(size or pixels(content).shape[:2])
        shape = (*(size or (None, None)), shape[0] // area if shape[0] % area == 0 else 0)
    if len(shape) not in (2, 3) or (channels := (*shape, 1)[2]) not in (*_MODES, None):
        raise _Unfit(f"an image does not fit the input's shape {spec.shape}; give `resize=HEIGHTxWIDTH`")
    image = pixels(content, channels)
    wanted = size or (shape[0] or image.shape[0], shape[1] or image.shape[1])
    if image.shape[:2] != wanted:
        if method is None:
            raise _Unfit(
                f"the image is {image.shape[0]}x{image.shape[1]}, but the model takes {wanted[0]}x{wanted[1]}; "
                f"say how to resize it by building the reference with `resize={METHODS[0]}`"
            )
        image = _resized(image, wanted, method)
        image = image if "float" in spec.dtype else np.rint(image)
    return image.ravel() if len(spec.shape) == 1 else np.moveaxis(image, -1, 0) if _channels_first(spec) else image


def _cropped(image: np.ndarray, crop: Crop, height: int, width: int) -> np.ndarray:
    """Resize an image and cut out its middle, with the rounding of the model's library."""
    size = _size_to_crop(image.shape[0], image.shape[1], crop)
    if not 0 < math.prod(size) <= MAX_PIXELS:
        raise _Unfit(f"the image is {image.shape[0]}x{image.shape[1]}, which is too narrow to be resized")
    image = image if image.shape[:2] == size else _resized(image, size, crop.method)
    if size[0] < height or size[1] < width:
        framed = np.full((max(size[0], height), max(size[1], width), 3), crop.border or 0, np.uint8)
        top, left = (framed.shape[0] - size[0]) // 2, (framed.shape[1] - size[1]) // 2
        framed[top : top + size[0], left : left + size[1]] = image
        image = framed
    margins = (image.shape[0] - height) / 2, (image.shape[1] - width) / 2
    top, left = (int(margin) if crop.rounds_down else round(margin) for margin in margins)
    return image[top : top + height, left : left + width]


def _size_to_crop(height: int, width: int, crop: Crop) -> tuple[int, int]:
    if not crop.keeps_aspect:
        return crop.height, crop.width
    if crop.height == crop.width and not crop.border:
        return int(crop.height * height / min(height, width)), int(crop.width * width / min(height, width))
    ratios = height / crop.height, width / crop.width
    ratio = max(ratios) if crop.border else min(ratios)
    return round(height / ratio), round(width / ratio)


def _resized(image: np.ndarray, size: tuple[int, int], method: str) -> np.ndarray:
    if method == "bilinear":  # As `tf.image.resize` does it, which is what most training pipelines call.
        from scipy import ndimage

        zoom = (size[0] / image.shape[0], size[1] / image.shape[1])
        planes = [ndimage.zoom(p, zoom, np.float32, 1, "nearest", grid_mode=True) for p in np.moveaxis(image, -1, 0)]
        return np.stack(planes, axis=-1)
    from PIL import Image

    resampling = Image.Resampling[method.partition("-")[0].upper()]
    resized = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).resize(size[::-1], resampling)
    return np.asarray(resized).reshape(*size, -1)
