"""The data behind "Look closer", which the page's script unpacks: each segment's windows, and flagged records."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.alarms.rows import Row
from tu_transforms.drift.window_tests import FINDINGS
from tu_transforms.report.alarms import span
from tu_transforms.report.windows import COUNTS, MOVES, figure_of

_SEGMENT_MOVES = 3


def packed(
    tables: Mapping[str | None, np.ndarray], columns: Sequence[str], real: Sequence[Row], flagged: pa.Table, room: int
) -> str:
    """Return compressed JSON of at most so many characters. The oldest windows and the last records give way."""
    whole = tables[None]
    kept = 1.0
    while True:
        since = whole["start"][int(len(whole) * (1 - kept))]
        content = _of_windows({name: own[own["start"] >= since] for name, own in tables.items()}, real)
        content |= {"columns": list(columns), "findings": FINDINGS, "isCut": bool(since > whole["start"][0])}
        content["flagged"] = _of_records(flagged[: int(len(flagged) * kept)])
        text = base64.b64encode(zlib.compress(json.dumps(content, separators=(",", ":")).encode())).decode()
        if len(text) <= room or len(whole) * kept <= 1:
            return text
        kept *= 0.9 * room / len(text)


def _of_windows(tables: Mapping[str | None, np.ndarray], real: Sequence[Row]) -> dict[str, Any]:
    whole = tables[None]
    figure = "mae" if real and "mae" in real[0] else figure_of(whole)
    measured = {(row.get("segment"), *span(row)): row.get(figure) for row in real}
    names = [None, *sorted(name for name in tables if name is not None)]
    return {
        "byCount": bool(whole["by_count"].any()),
        "figure": figure,
        "starts": whole["start"].tolist(),
        "ends": whole["end"].tolist(),
        "series": [_series(name, tables[name], whole["start"], figure, measured) for name in names],
    }


def _series(name: str | None, own: np.ndarray, starts: np.ndarray, figure: str, real: Mapping[Any, Any]) -> Row:
    """Return one list for each value. Small whole numbers compress best, so windows go by their `steps`."""
    own = own[np.isin(own["start"], starts)]
    has_moved = (own["columns"] >= 0) & (np.arange(MOVES) < (MOVES if name is None else _SEGMENT_MOVES))
    return {
        "name": name,
        "steps": np.diff(np.searchsorted(starts, own["start"]), prepend=0).tolist(),
        **{count: own[count].tolist() for count in COUNTS if count != "scored"},
        "unscored": (own["count"] - own["scored"]).tolist(),
        "verdict": (own["judged"].astype(int) + own["shifted"] + own["critical"]).tolist(),
        "tu": _rounded(np.where(own["quantiles"].any(axis=1), own["quantiles"][:, 2], np.nan), 3),
        "estimate": _rounded(own[figure], 3),
        "real": _rounded(np.array([real.get((name, *ends)) for ends in own[["start", "end"]].tolist()], float), 3),
        "moves": has_moved.sum(axis=1).tolist(),
        "columns": own["columns"][has_moved].tolist(),
        "findings": own["findings"][has_moved].tolist(),
        "effects": _rounded(own["effects"][has_moved], 2),
    }


def _of_records(flagged: pa.Table) -> Row:
    return {
        "ids": flagged["id"].to_pylist(),
        "milliseconds": [time and time // 1000 for time in flagged["timestamp"].cast(pa.int64()).to_pylist()],
        "segments": flagged["segment"].to_pylist(),
        "scores": _rounded(flagged["score"].cast(pa.float64()).to_numpy(), 4),
    }


def _rounded(values: np.ndarray, digits: int) -> list[float | None]:
    """Return numbers with so many significant digits, and None for those that JSON lacks."""
    distinct, places = np.unique(values, return_inverse=True)
    short = [float(f"{value:.{digits}g}") if np.isfinite(value) else None for value in distinct.tolist()]
    return [short[place] for place in places.tolist()]
