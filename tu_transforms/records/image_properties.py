"""What a camera or a decoder does to images, measured on a grid of their pixels so that it costs next to nothing.

No property depends on the scale of the pixels.
"""

import math

import numpy as np

from tu_transforms.records.statistics import image_steps
from tu_transforms.topology.jit import step, summing_jit

_OF_ANY = ("noise", "clipping", "borders")
OF_PICTURES = (*_OF_ANY, "colour balance", "tint", "saturation")
_COLOURS = 3
_PIXELS_A_POINT, _FEWEST_POINTS, _MOST_POINTS = 4, 6, 32  # Along each side.
_NOISE_FLOOR = 0.05  # In standard deviations of the image. It keeps a flat patch from outweighing all others.
_FLAT = 0.03  # Of an image's range. Compression leaves so much in a plain border.


def watched(shape: tuple[int | None, ...]) -> tuple[str, ...]:
    """Return the properties of an input. An oblong without channels has none, since it may be a series."""
    steps = image_steps(shape)
    if steps is None or (len(shape) == 2 and shape[0] != shape[1]):
        return ()
    return OF_PICTURES if len(shape) == 3 and (shape[_channel_axis(shape)] or 0) >= _COLOURS else _OF_ANY


def properties(records: np.ndarray) -> np.ndarray:
    """Return the values of `OF_PICTURES`, (records, 6). Those of a blank image are NaN."""
    images = records if records.ndim == 4 else records[..., None]
    found = np.full((len(images), len(OF_PICTURES)), np.nan, np.float32)
    if image_steps(images.shape[1:]) is None:
        return found
    images = np.moveaxis(images, 1 + _channel_axis(images.shape[1:]), -1)
    rows, columns = (_grid(side) for side in images.shape[1:3])
    points = np.empty((_COLOURS if images.shape[3] >= _COLOURS else 1, len(rows), len(columns)), np.float32)
    _measure(
        images if images.dtype == np.uint8 else images.astype(np.float32, copy=False), rows, columns, points, found
    )
    return found


def _channel_axis(shape: tuple[int | None, ...]) -> int:
    return 2 if (shape[2] or math.inf) <= 4 else 0


def _grid(side: int) -> np.ndarray:
    """Return places along a side, each of which has a neighbour on both hands."""
    count = min(max(side // _PIXELS_A_POINT, _FEWEST_POINTS), _MOST_POINTS)
    return 1 + np.arange(count) * (side - 3) // (count - 1)


@summing_jit
def _measure(images: np.ndarray, rows: np.ndarray, columns: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    middle = len(points) // 2
    for record in range(len(images)):
        image = images[record]
        for channel in range(len(points)):
            for i in range(len(rows)):
                for j in range(len(columns)):
                    points[channel, i, j] = image[rows[i], columns[j], channel]
        spread = 0.0
        for channel in range(len(points)):
            spread += _moments(points[channel], points[channel], 0)[1] / len(points)
        if spread > 0:
            out[record, 0] = _noise(image, rows, columns, middle, spread)
            out[record, 1] = _clipping(points)
            out[record, 2] = _borders(points[middle])
        if spread > 0 and len(points) == _COLOURS:
            red, red_spread = _moments(points[0], points[1], 1)
            blue, blue_spread = _moments(points[2], points[1], 1)
            out[record, 3] = (red - blue) / spread
            out[record, 4] = -(red + blue) / (2 * spread)
            out[record, 5] = (red_spread + blue_spread) / (2 * spread)


@step
def _moments(plane: np.ndarray, other: np.ndarray, weight: int) -> tuple[float, float]:
    """Return the mean and the standard deviation of a plane less so many times another."""
    first = plane[0, 0] - weight * other[0, 0]
    total = squares = 0.0
    for i in range(plane.shape[0]):
        for j in range(plane.shape[1]):
            gap = plane[i, j] - weight * other[i, j] - first
            total += gap
            squares += gap * gap
    mean = total / plane.size
    return first + mean, math.sqrt(max(squares / plane.size - mean * mean, 0))


@step
def _noise(image: np.ndarray, rows: np.ndarray, columns: np.ndarray, channel: int, spread: float) -> float:
    """Return the harmonic mean of the Laplacian's size. The smoothest places decide it, and noise leaves none."""
    total = 0.0
    for y in rows:
        for x in columns:
            upright = np.float32(image[y - 1, x, channel]) + np.float32(image[y + 1, x, channel])
            across = np.float32(image[y, x - 1, channel]) + np.float32(image[y, x + 1, channel])
            laplacian = 4 * np.float32(image[y, x, channel]) - upright - across
            total += 1 / (abs(np.float64(laplacian)) + _NOISE_FLOOR * spread)
    return len(rows) * len(columns) / (total * spread) - _NOISE_FLOOR


@step
def _extremes(line: np.ndarray) -> tuple[float, float]:
    low = high = line[0]
    for k in range(len(line)):
        low, high = min(low, line[k]), max(high, line[k])
    return low, high


@step
def _plane_extremes(plane: np.ndarray) -> tuple[float, float]:
    low = high = plane[0, 0]
    for i in range(len(plane)):
        least, most = _extremes(plane[i])
        low, high = min(low, least), max(high, most)
    return low, high


@step
def _clipping(points: np.ndarray) -> float:
    """Return the share of values that equal the highest of their channel."""
    count = 0
    for channel in range(len(points)):
        plane = points[channel]
        highest = _plane_extremes(plane)[1]
        for i in range(plane.shape[0]):
            for j in range(plane.shape[1]):
                count += plane[i, j] == highest
    return count / points.size


@step
def _borders(plane: np.ndarray) -> float:
    """Return the share of the rows and columns that are plain from end to end."""
    low, high = _plane_extremes(plane)
    tolerance = _FLAT * (high - low)
    count = 0
    for i in range(plane.shape[0]):
        least, most = _extremes(plane[i])
        count += most - least <= tolerance
    for j in range(plane.shape[1]):
        least, most = _extremes(plane[:, j])
        count += most - least <= tolerance
    return count / (plane.shape[0] + plane.shape[1])
