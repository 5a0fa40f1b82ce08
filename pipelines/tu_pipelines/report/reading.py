"""Reading a monitor's output once, and keeping only what a report shows. The monitor may still be writing."""

import collections
import contextlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tu_pipelines.report.alarms import span
from tu_transforms.alarms.rows import Row
from tu_transforms.drift import reasons
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage import files
from tu_transforms.storage.versions import OUTPUT_VERSION, require_known

_GROUPS = 1000
_CONTENT = dict.fromkeys(("raw", "raw_base64", "record"))
LEVELS = ("0.05", "0.25", "0.5", "0.75", "0.95")
ESTIMATES = ("accuracy", "low", "high", "usual", "recall", "usual_recall")
_WINDOW = np.dtype(
    [(name, float) for name in ("start", "end")]
    + [(name, int) for name in ("count", "flagged")]
    + [(name, bool) for name in ("by_count", "judged", "shifted")]
    + [("quantiles", float, len(LEVELS))]
    + [(name, float) for name in ESTIMATES]
    + [("reference", "S16")]
)
_SHOWN = ["id", "score", "p_value", "predicted_class", "confidence", "source", "position", "timestamp"]


@dataclass
class Scores:
    """What the scores add up to, and the rows of the records that were asked for, by id and score."""

    count: int = 0
    flagged: int = 0
    late: collections.Counter[str] = field(default_factory=collections.Counter)
    records: dict[tuple[str, float], Row] = field(default_factory=dict)


def alerts(folders: Sequence[OutputFolder]) -> list[Row]:
    """Return each alert once."""
    return list({alert["id"]: alert for folder in folders for alert in rows(folder, "alerts")}.values())


def windows(folders: Sequence[OutputFolder]) -> np.ndarray:
    """Return what the charts need of the whole stream's windows. A year has half a million, so it is an array.

    Of a window that several runs judged, it has the last one's row.
    """
    whole = (row for folder in folders for row in rows(folder, "windows") if row["segment"] is None)
    found = np.fromiter(map(_window, whole), _WINDOW)[::-1]
    return found[np.unique(found["start"], return_index=True)[1]]


def _window(row: Row) -> tuple[Any, ...]:
    verdict = row["start"] is None, row["shifted"] is not None, row["shifted"] is True
    quantiles = [row["tu_quantiles"][level] if row["count"] else 0 for level in LEVELS]
    estimates = [np.nan if (value := (row.get("estimate") or {}).get(name)) is None else value for name in ESTIMATES]
    return *span(row), row["count"], row["ood_count"], *verdict, quantiles, *estimates, row["reference_id"].encode()


def rejections(folders: Sequence[OutputFolder]) -> list[Row]:
    """Return the first record of each reason with a `count`, the commonest first. Values do not make a new reason."""
    groups: dict[tuple[str, str], Row] = {}
    for row in (row for folder in folders for row in rows(folder, "rejected")):
        key = row["cause"], reasons.pattern(row["reason"])
        if key not in groups and len(groups) >= _GROUPS:
            key, row = (row["cause"], ""), row | {"reason": "Other reasons"}
        groups.setdefault(key, row | _CONTENT | {"count": 0})["count"] += 1
    return sorted(groups.values(), key=lambda row: -row["count"])


def scores(folders: Sequence[OutputFolder], wanted: Collection[tuple[str, float]]) -> Scores:
    """Count the scored records, and find those with a `wanted` id and score."""
    found, values = Scores(), pa.array([score for _, score in wanted], pa.float64())
    for batch in (batch for folder in folders for batch in score_batches(folder, [*_SHOWN, "ood", "late"])):
        found.count, found.flagged = found.count + len(batch), found.flagged + batch["ood"].true_count
        late = pc.value_counts(batch["source"].filter(batch["late"])).to_pylist()
        found.late.update({source["values"]: source["counts"] for source in late})
        chosen = batch.filter(pc.is_in(batch["score"], values)).to_pylist()
        found.records |= {key: row for row in chosen if (key := (row["id"], row["score"])) in wanted}
    return found


def score_batches(folder: OutputFolder, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for entry in files.match(files.join(folder.path, "scores")):
        with _reading(entry.path), files.open_file(entry.path) as file:
            parquet = pq.ParquetFile(file)
            require_known(entry.path, int(parquet.schema_arrow.metadata[b"tu.format_version"]), OUTPUT_VERSION)
            yield from parquet.iter_batches(columns=columns)


def rows(folder: OutputFolder, stream: str) -> Iterator[Row]:
    for entry in files.match(files.join(folder.path, stream)):
        with _reading(entry.path), files.open_file(entry.path) as file:
            for row in map(json.loads, filter(bytes.strip, iter(file.readline, b""))):
                require_known(entry.path, row.get("data", row)["format_version"], OUTPUT_VERSION)
                yield row


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
        cause = str(error)[:200]
        raise StorageError(f"{path} is not as a monitor wrote it ({cause}). Restore it, or move it away.") from None
