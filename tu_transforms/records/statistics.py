"""What is watched of an input that is too large to watch value by value, such as an image."""

import math

import numpy as np

from tu_transforms.topology.jit import summing_jit

OF_IMAGES, OF_VECTORS = ("brightness", "contrast", "sharpness"), ("mean", "spread")
_LEAST_SIDE, _MOST_CHANNELS = 8, 4


def image_steps(shape: tuple[int | None, ...]) -> tuple[int, int] | None:
    """Return how far apart a pixel and its right and its lower neighbour lie, or None if that is no image's shape."""
    sides = [_LEAST_SIDE if side is None else side for side in (*shape, 1)[: max(len(shape), 3)]]
    if len(sides) == 3 and min(sides[:2]) >= _LEAST_SIDE and sides[2] <= _MOST_CHANNELS:
        return sides[2], sides[1] * sides[2]
    if len(sides) == 3 and min(sides[1:]) >= _LEAST_SIDE and sides[0] <= _MOST_CHANNELS:
        return 1, sides[2]
    return None


def statistics(records: np.ndarray) -> np.ndarray:
    """Return each record's mean, its standard deviation, and over that the usual step between neighbouring pixels."""
    flat = np.ascontiguousarray(records, records.dtype if records.dtype == np.uint8 else np.float32)
    found = np.empty((len(records), 3), np.float32)
    _measure(flat.reshape(len(records), -1), *(image_steps(records.shape[1:]) or (0, 0)), found)
    return found


@summing_jit
def _measure(records: np.ndarray, across: int, down: int, out: np.ndarray) -> None:
    for record in range(len(records)):
        values = records[record]
        total = squares = steps = np.float32(0)
        for k in range(len(values)):
            total += np.float32(values[k])
        mean = total / np.float32(len(values))
        for k in range(len(values)):
            squares += (np.float32(values[k]) - mean) * (np.float32(values[k]) - mean)
        right, below = values[across:], values[down:]
        for k in range(len(below)):
            one, other = np.float32(right[k]) - np.float32(values[k]), np.float32(below[k]) - np.float32(values[k])
            steps += one * one + other * other
        out[record, 0], out[record, 1] = mean, math.sqrt(squares / len(values))
        out[record, 2] = math.sqrt(steps / (2 * squares)) if squares > 0 else 0
