"""What happened to a column that moved, and how much it changes the model's answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tu_transforms.drift.cells import ABOVE, BELOW, CELLS, INSIDE, MISSING, UNSEEN, Column, as_code
from tu_transforms.drift.shares import are_manifold, cohens_h

_MAIN_PART = {"missing": 0.5, "unseen": 0.5, "range": 0.25}
"""A finding names a move if it has this part of all the records that moved. A change of unit leaves many in range."""


def finding(found: np.ndarray, usual: np.ndarray) -> str:
    """Name a move from the `usual` shares of the cells to those `found`."""
    gap = found - usual
    parts = {"missing": abs(gap[MISSING]), "unseen": gap[UNSEEN], "range": max(gap[BELOW].sum(), gap[ABOVE].sum())}
    moved = np.abs(gap).sum() / 2
    return next((name for name, part in parts.items() if part >= _MAIN_PART[name] * moved), "distribution")


def telling(found: np.ndarray, usual: np.ndarray, main: int, may_be_rare: Any, is_only_manifold: bool) -> int:
    """Return which of some shares tells of a move: a rare one that accounts for it, or else the `main` one."""
    effects = np.abs(cohens_h(found, usual)).round(6)
    rare_effects = effects * (may_be_rare & are_manifold(found, usual))
    rare = int(rare_effects.argmax())
    if rare_effects[rare] and (is_only_manifold or rare_effects[rare] >= effects[main]):
        return rare
    return main


def influence(found: np.ndarray, usual: np.ndarray, changes: np.ndarray, shares: np.ndarray) -> float | None:
    """Return the share of predictions that a move changes, with each class counting alike; None if it is unknown.

    `changes` is (cells, 2, classes): the share of each class's predictions that are lost, and gained, when the column
    of every record is put in a cell. The result is 1 less the macro F1 of the new predictions against the old ones.
    """
    if np.isnan(changes).all():
        return None
    lost, gained = np.tensordot(np.maximum(found - usual, 0), np.nan_to_num(changes), 1)
    return float(((lost + gained) / (2 - lost + gained))[shares > 0].mean())


def in_words(
    column: Column, name: str, found: np.ndarray, usual: np.ndarray, is_only_manifold: bool = False
) -> tuple[str, Sequence[int]]:
    """Return what the records of a finding have in common, as in "is missing", and the cells that they lie in."""
    if name == "missing":
        return "is missing", [MISSING]
    if name == "unseen":
        return "has an unseen value", [UNSEEN]
    sets = list[Sequence[int]]([[cell] for cell in INSIDE])
    if name == "range":
        sets = [BELOW, ABOVE]
    elif column.is_ordered:
        sets += [cells for cut in INSIDE[1:] for cells in (range(BELOW.start, cut), range(cut, CELLS))]
    members = np.array([np.isin(np.arange(CELLS), cells) for cells in sets])
    are_categories = np.array([len(cells) == 1 and column.category_cells[cells[0]] for cells in sets])
    risen = int((members @ (found - usual)).round(9).argmax())
    cells = sets[telling(members @ found, members @ usual, risen, are_categories, is_only_manifold)]
    remark = ", outside its training range," if name == "range" else ""
    return f"is {label(column, cells[0], cells[-1])}{remark}", cells


def label(column: Column, first: int, last: int) -> str:
    """Return the values in a run of cells, such as "above 12.5"."""
    if first <= UNSEEN:
        return "missing" if first == MISSING else "unseen"
    if column.is_cyclic:
        return f"length {len(INSIDE)}n + {first - INSIDE.start}"
    if column.edges is None:
        rank = first - INSIDE.start
        if rank >= len(column.categories or column.levels) or first >= INSIDE[-1]:
            return "another known value"
        if rank in column.private:
            return f"known value no. {rank + 1}"
        return repr(column.categories[rank]) if column.categories else as_code(column.levels[rank])
    low, high = ([None, *column.edges, None][cell - BELOW.start] for cell in (first, last + 1))
    if low is None:
        return f"below {_number(high)}" if last in BELOW else f"{_number(high)} or less"
    if high is None:
        return f"above {_number(low)}"
    if first == last and first in INSIDE and (column.is_discrete or _number(low) == _number(high)):
        return _number(high)
    return f"between {_number(low)} and {_number(high)}"


def histogram(column: Column, **shares: np.ndarray) -> dict[str, Any]:
    """Return the labels of the cells that are in use, and those cells of each of the `shares`."""
    used = np.flatnonzero(sum(shares.values()) > 0).tolist()
    labels = [label(column, cell, cell) for cell in used]
    return {"cells": labels} | {name: values[used].round(5).tolist() for name, values in shares.items()}


def _number(value: Any) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value if abs(value) > 1e-300 else 0:.4g}"
