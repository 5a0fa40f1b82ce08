"""The directions of embeddings, and an exact search for the most similar among a sample of the training records."""

from typing import NamedTuple

import numpy as np

from tu_transforms.detectors.features import Arrays, Features
from tu_transforms.detectors.measures.sketches import RECORDS
from tu_transforms.detectors.sample import Sample, Sampling
from tu_transforms.topology.jit import step, summing_jit

NEIGHBOURS = 5
_VALUES = 10_240_000  # Past 1,024 numbers a vector, the sample has fewer records.
_AT_ONCE = 256


class DirectionFitting(Sampling):
    """Samples the training records' embeddings."""

    def __init__(self, first: Features) -> None:
        self._sample = Sample(min(RECORDS, _VALUES // first.embedding.shape[1]))

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        self._sample.add({"key": keys, "embedding": extracted.embedding})

    def embeddings(self) -> np.ndarray:
        return self._sample.rows()["embedding"]

    def finish(self) -> Arrays:
        """The centre is the mean of the unit vectors, so that a vector's length plays no part in its direction."""
        sampled = self.embeddings()
        centre = _unit(sampled).mean(axis=0, dtype=np.float64).astype(np.float32)
        return {"direction_centre": centre, "direction_points": _directions(sampled, centre).astype(np.float16)}


class Found(NamedTuple):
    """What a search gives, with a row a record."""

    directions: np.ndarray
    """Unit vectors, in float32."""
    similarities: np.ndarray
    """The cosines with the five nearest training records, or with all if there are fewer, the highest first."""


class Directions:
    """Searches the sample. `points` are its directions."""

    def __init__(self, arrays: Arrays) -> None:
        self._centre = arrays["direction_centre"]
        self.points = _unit(arrays["direction_points"].astype(np.float32))

    def __call__(self, embeddings: np.ndarray) -> Found:
        directions = _directions(embeddings, self._centre)
        similarities = np.empty((len(directions), min(NEIGHBOURS, len(self.points))), np.float32)
        room = np.empty((min(len(directions), _AT_ONCE), len(self.points)), np.float32)
        places = np.empty(similarities.shape[1], np.int64)
        for start in range(0, len(directions), _AT_ONCE):
            queries = directions[start : start + _AT_ONCE]
            cosines = np.matmul(queries, self.points.T, out=room[: len(queries)])
            _nearest(cosines, queries, self.points, places, similarities[start : start + _AT_ONCE])
        return Found(directions, -np.sort(-similarities, axis=1))


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the length of each row, in double precision so that no square overflows."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))


def _directions(embeddings: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Vectors of zeros get one arbitrary direction, so that they are strange unless the training records have such."""
    centred = _unit(embeddings) - centre
    if (is_zero := ~embeddings.any(axis=1)).any():
        centred[is_zero] = np.cos(np.arange(len(centre)) ** 2)
    return _unit(centred)


def _unit(vectors: np.ndarray) -> np.ndarray:
    """A row of zeros stays as it is."""
    return np.divide(vectors, np.maximum(lengths(vectors), 1e-37).astype(np.float32)[:, None], order="C")


# A matrix product rounds differently in each size of batch. So it only chooses the neighbours, and their cosines are
# summed again here, which gives a record that comes twice the very same score.
@summing_jit
def _nearest(cosines: np.ndarray, queries: np.ndarray, points: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for record in range(len(queries)):
        _highest(cosines[record], out[record], places)
        for rank in range(len(places)):
            query, point, total = queries[record], points[places[rank]], np.float32(0)
            for axis in range(len(query)):
                total += query[axis] * point[axis]
            out[record, rank] = total


@step
def _highest(values: np.ndarray, best: np.ndarray, places: np.ndarray) -> None:
    """Fill `best` with the highest values, ascending, and `places` with where they are."""
    best[:] = -2
    places[:] = 0
    least = best[0]
    for place in range(len(values)):
        if values[place] > least:
            rank = 0
            while rank + 1 < len(best) and best[rank + 1] < values[place]:
                best[rank], places[rank] = best[rank + 1], places[rank + 1]
                rank += 1
            best[rank], places[rank] = values[place], place
            least = best[0]
