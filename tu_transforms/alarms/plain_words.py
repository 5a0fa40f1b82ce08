"""The move of a property of texts or of images, in the words of someone who looks at them."""

from collections.abc import Mapping

import numpy as np

from tu_transforms.alarms.verdict import Verdict
from tu_transforms.drift import cells
from tu_transforms.drift.cells import CELLS, INSIDE, Column
from tu_transforms.drift.explanation import percent
from tu_transforms.drift.summary import MIN_RECORDS
from tu_transforms.drift.traits import ABSENT, LOW, LUMP, Move
from tu_transforms.records.text_properties import SEEN_LENGTH

_MOST = 0.5
_CONCENTRATED = 1.8  # Times the move of the whole stream.


def finding(verdict: Verdict, column: Column, move: Move, wording: str) -> str:
    """Return a clause such as "images from 'gate' are blurred: ...". `wording` has a place for the usual share."""
    words, sign = move.words, ""
    share, usual_share = move.share, move.usual_share
    if move.way == LUMP:
        # The cell also holds its part of the texts that have other lengths.
        share, usual_share = (max(len(INSIDE) * one - 1, 0) / (len(INSIDE) - 1) for one in (share, usual_share))
        if cap := _cap(verdict, column, move):
            words, sign = f"are cut off at {cap:,} characters", " have just that length"
    elif column.is_cyclic:
        return f"{_records(verdict, column, move)} have other lengths than usual"
    elif column.is_ordered and move.way != ABSENT:
        sign = f" have a {'low' if move.way == LOW else 'high'} `{column.name}`"
    records = _records(verdict, column, move)
    figure = f"{percent(share)}{sign or ' of records'} ({wording.format(percent(usual_share))})"
    return f"{'' if move.reach >= _MOST else 'some '}{records} {words}: {figure}"


def segments(column: int, move: Move, verdicts: Mapping[str | None, Verdict]) -> list[str]:
    """Return the segments that a move of the whole stream comes from, or none if it is spread over all."""
    shares = {
        name: one.summary.cell_shares.reshape(-1, CELLS)[column, move.cells].sum()
        for name, one in verdicts.items()
        if name is not None and one.summary.count >= MIN_RECORDS
    }
    return [name for name, share in shares.items() if share - move.usual_share >= _CONCENTRATED * move.reach]


def _records(verdict: Verdict, column: Column, move: Move) -> str:
    source = column.name.removesuffix("length" if move.trait == SEEN_LENGTH else move.trait).strip()
    records = "texts" if move.is_of_texts else "images"
    if source not in ("", "text"):
        records += f" in `{source}`"
    return records if verdict.segment is None else f"{records} from {verdict.segment!r}"


def _cap(verdict: Verdict, column: Column, move: Move) -> int | None:
    """Return the length that many texts share, if none is longer."""
    kept = verdict.summary.examples.unseen.get(column.key)
    if kept is None or INSIDE[cells.longest(kept) % len(INSIDE)] not in move.cells:
        return None
    columns = verdict.tester.calibration.columns
    index = [other.key for other in columns].index(column.key.replace(column.trait, SEEN_LENGTH, 1))
    counts = verdict.summary.sums["cells"].reshape(-1, CELLS)[index]
    # One long text may have the remainder of the many by chance. They do not lie at the top with it then.
    top = np.flatnonzero(counts)[-1]
    lowest = np.searchsorted(columns[index].edges or [], cells.longest(kept) - len(INSIDE) + 1) + cells.BELOW.start
    is_at_top = counts[min(lowest, top) :].sum() >= _MOST * move.reach * verdict.summary.watched
    return cells.longest(kept) if is_at_top else None
