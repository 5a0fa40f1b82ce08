"""Thumbnails of the records that are images, found again in the input by their source and position."""

import base64
import collections
import contextlib
import io
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from tu_pipelines.report.reading import Row
from tu_transforms.errors import TuDriftError
from tu_transforms.io import inputs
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


def add_pictures(records: Iterable[Row], patterns: Sequence[str], run: Row) -> int:
    """Give those rows of scores a `picture`, as a data address, that the input has an image for. Return how many."""
    added = 0
    for record, chunk in _find(records, inputs.find_files(patterns)[0]):
        with contextlib.suppress(TuDriftError, ValueError):
            if (pixels := _pixels(chunk, record, run)) is not None:
                record["picture"], added = _thumbnail(pixels), added + 1
    return added


def _find(records: Iterable[Row], paths: list[str]) -> Iterator[tuple[Row, Chunk]]:
    """Yield records, each with a chunk of its one row. A file that has been moved is known by its name."""
    by_name, wanted = collections.defaultdict(list), collections.defaultdict(list)
    for path in paths:
        by_name[posixpath.basename(path)].append(path)
    for record in records:
        if inputs.is_image(record["id"]):  # An image file's id is its path below the folder.
            named = [path for path in by_name[posixpath.basename(record["id"])] if path.endswith(f"/{record['id']}")]
            if len(named) == 1:
                yield record, next(inputs.Part(named[0]).chunks())
                continue
        named = by_name[posixpath.basename(record["source"])]
        named = [record["source"]] if record["source"] in named else named
        if len(named) == 1 and record["position"] is not None:
            wanted[named[0]].append(record)
    for path, rows in wanted.items():
        for chunk in inputs.chunks_at(path, [row["position"] for row in rows]):
            for record in rows:
                if 0 <= (row := record["position"] - chunk.positions[0]) < len(chunk):
                    yield record, chunk.between(row, row + 1)


def _pixels(chunk: Chunk, record: Row, run: Row) -> np.ndarray | None:
    """Return a record as (height, width, channels), if it is an image and is still the record that was scored."""
    reading = run["reading"]
    layout = Layout(
        id_column=reading["id_column"],
        features=tuple(reading["features"]),
        aliases=reading["aliases"],
        remembered={name: tuple(columns) for name, columns in reading["columns"].items()},
    )
    specs = [InputSpec(spec["name"], spec["dtype"], tuple(spec["shape"])) for spec in reading["inputs"]]
    if chunk.find(layout.id_column) is not None and decode(chunk, [], layout).ids[0].as_py() != record["id"]:
        return None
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
