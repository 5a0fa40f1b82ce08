"""The distance to a near training record at the last layer's input, over a bounded sample of the predicted class."""

import numpy as np

from tu_transforms.detectors.features import Arrays, Features, groups
from tu_transforms.detectors.sample import Sample, Sampling
from tu_transforms.topology.jit import step, summing_jit
from tu_transforms.topology.simd import aligned

_PER_CLASS = 500
_IN_ALL = 20_000
_WIDTH = 256
_RANK = 5
_FLOOR = 1e-3  # Under the root, which near zero would magnify rounding without bound.
_AT_ONCE = 4
_PADDING = 32


class NeighbourFitting(Sampling):
    """Samples the directions of the training records' embeddings."""

    def __init__(self, first: Features) -> None:
        self._projection = _projection(first.embedding[0].size)
        self._sample = Sample(max(1, min(_PER_CLASS, _IN_ALL // first.logits.shape[1])), per_class=True)

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        points = _directions(extracted.embedding, self._projection)
        self._sample.add({"key": keys, "predicted_class": extracted.classes, "points": points})

    def finish(self) -> Arrays:
        rows = self._sample.rows()
        arrays = {"neighbour_points": rows["points"], "neighbour_classes": rows["predicted_class"]}
        return arrays if self._projection is None else arrays | {"neighbour_projection": self._projection}


class Neighbours:
    """Gives the mean distance from a unit embedding to its five nearest neighbours.

    A smaller sample gives fewer neighbours, so that they stand for about the same share of their class.
    A class that was never predicted is searched in a sample of all classes.
    """

    def __init__(self, arrays: Arrays, classes: int) -> None:
        points = arrays["neighbour_points"]
        self._projection = arrays.get("neighbour_projection")
        samples = {label: points[rows] for label, rows in groups(arrays["neighbour_classes"])}
        largest = max(map(len, samples.values()))
        any_class = points[:: -(-len(points) // _PER_CLASS)]
        tables = [_padded(sample.T) for sample in (*samples.values(), any_class)]
        starts = np.cumsum([0, *(table.size for table in tables)])
        self._tables = aligned(starts[-1], np.float32)
        np.concatenate([table.ravel() for table in tables], out=self._tables)
        rows = [
            (start, table.shape[1], size, max(1, min(round(_RANK * size / largest), _RANK, size // 10)))
            for start, table, size in zip(starts, tables, map(len, (*samples.values(), any_class)), strict=False)
        ]
        self._places = np.array([rows[-1]] * classes)
        self._places[list(samples)] = rows[:-1]
        self._room = max(table.shape[1] for table in tables) + _RANK

    def __call__(self, extracted: Features) -> np.ndarray:
        queries = np.require(_projected(extracted.embedding, self._projection), requirements=["C", "W"])
        found, classes = np.empty(len(queries)), np.asarray(extracted.classes, np.int32)
        scratch = np.empty(queries.shape[1] + _AT_ONCE, np.int64), np.empty(queries.shape[1] + _AT_ONCE, np.float32)
        order = classes.argsort()  # A class's sample then stays in the cache.
        _search(queries, classes, order, self._tables, self._places, *scratch, np.empty(self._room, np.float32), found)
        return found


def _padded(table: np.ndarray) -> np.ndarray:
    return np.pad(table, [(0, 0), (0, -table.shape[1] % _PADDING)])


# A class's table has a row for each axis. Only the axes on which the query is not zero are read: after a ReLU, half.
@summing_jit
def _search(
    queries: np.ndarray,
    classes: np.ndarray,
    order: np.ndarray,
    tables: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
    factors: np.ndarray,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    for record in order:
        place = places[classes[record]]
        start, stride, size, rank = place[0], place[1], place[2], place[3]
        cosines = room[:stride]
        cosines[:] = 0
        for k in range(0, _list_axes(queries[record], rows, factors), _AT_ONCE):
            a, b, c, d = (
                tables[start + rows[k] * stride :],
                tables[start + rows[k + 1] * stride :],
                tables[start + rows[k + 2] * stride :],
                tables[start + rows[k + 3] * stride :],
            )
            p, q, r, s = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
            for j in range(stride):
                cosines[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]
        out[record] = _mean_distance(cosines[:size], room[len(room) - rank :])


@step
def _list_axes(query: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> int:
    """List the unit vector's entries that are not zero, as `_directions` would give them, and then a few zeros."""
    squares, count = 0.0, 0
    for axis in range(len(query)):
        squares += np.float64(query[axis]) ** 2
    scale = 1 / max(np.sqrt(squares), 1e-300)
    for axis in range(len(query)):
        rows[np.uintp(count)], factors[np.uintp(count)] = axis, query[axis] * scale
        count += query[axis] != 0
    if count == 0:
        rows[0], factors[0], count = len(query), 1, 1
    for k in range(count, count + _AT_ONCE - 1):
        rows[k], factors[k] = 0, 0
    return count


@step
def _mean_distance(cosines: np.ndarray, best: np.ndarray) -> float:
    """The mean distance to as many nearest points as `best` has room for. It holds their cosines, ascending."""
    best[:] = -2
    least = best[0]
    for j in range(len(cosines)):
        if cosines[j] > least:
            best[0] = cosines[j]
            for k in range(1, len(best)):
                best[k - 1], best[k] = min(best[k - 1], best[k]), max(best[k - 1], best[k])
            least = best[0]
    total = 0.0
    for k in range(len(best)):
        total += np.sqrt(2 + _FLOOR - 2 * np.float64(best[k]))
    return total / len(best)


def _projection(width: int) -> np.ndarray | None:
    """Return a fixed matrix of random signs for a wide embedding. It roughly preserves angles."""
    if width <= _WIDTH:
        return None
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (width, _WIDTH))


def _projected(embedding: np.ndarray, projection: np.ndarray | None) -> np.ndarray:
    flat = embedding.reshape(len(embedding), -1).astype(np.float32, copy=False)
    return flat if projection is None else flat @ projection


def _directions(embedding: np.ndarray, projection: np.ndarray | None) -> np.ndarray:
    """Return unit vectors. An extra axis gives an embedding of all zeros a direction of its own."""
    flat = _projected(embedding, projection)
    lengths = np.sqrt(np.einsum("ij,ij->i", flat, flat, dtype=np.float64))[:, None]
    return np.concatenate([flat / np.maximum(lengths, 1e-300), lengths == 0], axis=1, dtype=np.float32)
