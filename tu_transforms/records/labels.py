"""True classes and quantities, as people store them."""

from collections.abc import Iterable, Sequence

import numpy as np

from tu_transforms.records.cell_text import is_gap, numbers
from tu_transforms.records.chunk import Column, cell, loose

NO_LABEL, NOT_A_CLASS = -1, -2
_LARGEST = 1e30  # No prediction is larger.


def to_labels(column: Column, classes: int, names: Sequence[str] = ()) -> np.ndarray:
    """Return the class of each cell, which holds its number, its name, or a list with a 1 in its place."""
    known: dict[object, int] = {name: label for label, name in enumerate(names)}
    # Where the names are numbers, as scikit-learn's 1 to 7, a label is one of those and not a place among them.
    numbered = [float(found.item()) for name in names if (found := numbers(name)) is not None and found.size == 1]
    places = numbered if len(numbered) == classes else range(classes)
    spelt = {loose(name): label for label, name in enumerate(names)}
    if len(spelt) < len(names):  # Then only the exact name tells two classes apart.
        spelt = {}
    labels = np.empty(len(column), np.int32)
    for row, value in enumerate(_cells(column)):
        key = value if isinstance(value, str | int | float | None) else repr(cell(column, row))
        if key not in known:
            is_name = isinstance(value, str) and loose(value) in spelt
            known[key] = spelt[loose(str(value))] if is_name else _label(value, places)
        labels[row] = known[key]
    return labels


def are_words(names: Sequence[str]) -> bool:
    """Say whether classes have names that do not show which of two is the positive one."""
    return any(numbers(name) is None for name in names)


def to_quantities(column: Column, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a regression's labels, which are 0 where a cell has a number for each output, and those numbers or NaN."""
    labels = np.full(len(column), NO_LABEL, np.int32)
    quantities = np.full((len(column), outputs), np.nan)
    for row, value in enumerate(_cells(column)):
        found = numbers(value)
        if is_gap(value) or (found is not None and np.isnan(found).any()):
            continue
        if found is None or found.size != outputs or np.abs(found, dtype=np.float64).max() > _LARGEST:
            labels[row] = NOT_A_CLASS
        else:
            labels[row] = 0
            quantities[row] = found.ravel()
    return labels, quantities


def _cells(column: Column) -> Iterable[object]:
    return column.to_pylist() if hasattr(column, "to_pylist") else column


def _label(value: object, places: Sequence[float]) -> int:
    if is_gap(value):
        return NO_LABEL
    if (found := numbers(value)) is None:
        return NOT_A_CLASS
    if found.size == len(places) and np.count_nonzero(found) == 1 == found.sum():
        return int(found.argmax())
    if found.size != 1:
        return NOT_A_CLASS
    number = float(found.item())
    if number != number:
        return NO_LABEL
    return places.index(int(number)) if number.is_integer() and int(number) in places else NOT_A_CLASS
