"""The values in which a tabular record is most unlike the start of the input."""

import itertools
from collections.abc import Collection

import numpy as np

from tu_transforms.alarms.rows import Row
from tu_transforms.records.chunk import Chunk, loose
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.tensors import to_tensor

_COLUMNS = 200
_WIDEST_LIST = 200
_SHOWN = 2
_LEAST_SPREADS = 1.5
_ANY_LENGTH = InputSpec("", "float64", (None,))


class Typical:
    """The median of each numeric column of some records, and the spread from their 5% to their 95% quantile."""

    def __init__(self, chunk: Chunk, ignored: Collection[str]) -> None:
        names = (name for name in chunk.columns if loose(name) not in map(loose, ignored))
        self._quantiles = {
            name: np.quantile(values, [0.05, 0.5, 0.95], axis=0)
            for name in itertools.islice(names, _COLUMNS)
            if 2 * len(values := _numbers(chunk, name)) > len(chunk)
        }

    def departures(self, record: Chunk) -> list[Row]:
        """Return the values of a chunk of one record that lie far out, the furthest first."""
        found = []
        for name, (low, median, high) in self._quantiles.items():
            if (values := _numbers(record, name)).shape == (1, len(median)):
                spreads = np.abs(values[0] - median) / np.where(high > low, high - low, np.abs(median) + 1)
                for place in np.flatnonzero(spreads >= _LEAST_SPREADS):
                    column = name if len(median) == 1 else f"{name}[{place}]"
                    found.append((spreads[place], {"name": column, "value": values[0, place], "median": median[place]}))
        return [row for _, row in sorted(found, key=lambda pair: -pair[0])[:_SHOWN]]


def _numbers(chunk: Chunk, name: str) -> np.ndarray:
    """Return a column's numeric rows, (rows, values), or none unless they are all equally long and not too long."""
    if (column := chunk.numbers(name)) is not None:
        values, faults = to_tensor(column, _ANY_LENGTH, name)
        rows = [row for place, row in enumerate(values) if place not in faults]
        if len({len(row) for row in rows}) == 1 and len(rows[0]) <= _WIDEST_LIST:
            return np.array(rows)
    return np.empty((0, 0))
