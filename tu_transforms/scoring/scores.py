"""The table of scores, and its flagged rows as events."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tu_transforms.alarms import events
from tu_transforms.detectors.features import Arrays
from tu_transforms.drift.summariser import UNSCORED
from tu_transforms.records.batch import Batch
from tu_transforms.records.chunk import NO_POSITION
from tu_transforms.reference import Reference
from tu_transforms.settings import MULTILABEL, REGRESSION
from tu_transforms.storage.versions import OUTPUT_VERSION
from tu_transforms.timestamps import NO_TIME

_TIME, _INT32, _INT64 = (pa.timestamp("us", "UTC"), np.int64), (pa.int32(), np.int32), (pa.int64(), np.int64)
_FLOAT32, _FLOAT64 = (pa.float32(), np.float32), (pa.float64(), np.float64)


def schema(reference: Reference) -> pa.Schema:
    columns = {
        "id": pa.string(),
        "timestamp": pa.timestamp("us", "UTC"),
        "segment": pa.string(),
        "source": pa.string(),
        "position": pa.int64(),
        "predicted_class": pa.int32(),
        "confidence": pa.float32(),
        "tu": pa.float64(),
        "tu_layers": pa.struct(dict.fromkeys(reference.layers, pa.float64())) if reference.layers else pa.null(),
        "score": pa.float64(),
        "p_value": pa.float64(),
        "ood": pa.bool_(),
        "late": pa.bool_(),
        "reference_id": pa.string(),
    }
    columns |= {"prediction": pa.list_(pa.float32())} if reference.task in (MULTILABEL, REGRESSION) else {}
    return pa.schema(columns, {"tu.format": "scores", "tu.format_version": str(OUTPUT_VERSION)})


def table(layout: pa.Schema, reference_id: str, batch: Batch, measures: Arrays) -> pa.Table:
    """Return the scores of the rows that were measured, none of them late. An unscored row has nulls."""
    rows = measures["row"]
    if not len(rows):
        return layout.empty_table()
    times, positions, whole = batch.times[rows], batch.chunk.positions[rows], len(rows) == len(batch.chunk)
    columns = {
        "id": batch.ids if whole else batch.ids.take(rows),
        "timestamp": _numbers(times, _TIME, times != NO_TIME),
        "segment": batch.segments if whole else batch.segments.take(rows),
        "source": _repeated(batch.chunk.source, len(rows)),
        "position": _numbers(positions, _INT64, positions != NO_POSITION),
        "late": _flags(np.zeros(len(rows), bool)),
        "reference_id": _repeated(reference_id, len(rows)),
    }
    scored = _scored(layout, measures) if "score" in measures else {}
    if UNSCORED in measures:
        places = pa.array(np.arange(len(rows)), mask=measures[UNSCORED])
        scored = {name: column.take(places) for name, column in scored.items()}
    columns |= scored
    names = layout.names
    columns |= {name: pa.nulls(len(rows), layout.field(name).type) for name in names if name not in columns}
    return pa.Table.from_arrays([columns[name] for name in names], schema=layout)


def _scored(layout: pa.Schema, measures: Arrays) -> dict[str, pa.Array]:
    """Return the columns that come from the model, as far as it has them."""
    columns = {"ood": _flags(measures["ood"])}
    columns |= {name: _numbers(measures[name], _FLOAT64) for name in ("tu", "score", "p_value") if name in measures}
    count = len(measures["ood"])
    if "distance" not in measures:
        columns["predicted_class"] = _numbers(measures["predicted_class"], _INT32)
    if "confidence" in measures:
        columns["confidence"] = _numbers(measures["confidence"], _FLOAT32)
    if "tu" in measures:
        layers = [_numbers(column, _FLOAT64) for column in measures["tu_layers"].T]
        columns["tu_layers"] = pa.Array.from_buffers(layout.field("tu_layers").type, count, [None], children=layers)
    if (values := measures.get("prediction")) is not None:
        columns["prediction"] = pa.ListArray.from_arrays(np.arange(count + 1) * values.shape[1], values.ravel())
    return columns


# These wrap buffers. For a single record, `pa.array` would take longer than the model.
def _numbers(values: np.ndarray, kind: tuple[pa.DataType, type], valid: np.ndarray | None = None) -> pa.Array:
    buffers = [None if valid is None else _bits(valid), pa.py_buffer(np.ascontiguousarray(values, kind[1]))]
    return pa.Array.from_buffers(kind[0], len(values), buffers)


def _flags(values: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, _bits(values)])


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _repeated(text: str, count: int) -> pa.Array:
    encoded = text.encode()
    offsets = np.arange(count + 1, dtype=np.int32) * len(encoded)
    return pa.Array.from_buffers(pa.string(), count, [None, pa.py_buffer(offsets), pa.py_buffer(encoded * count)])


def to_parquet(scores: pa.Table) -> bytes:
    """Return a table of scores as a whole file. Only columns that repeat get a dictionary, which is slow to try."""
    buffer = io.BytesIO()
    pq.write_table(
        scores, buffer, row_group_size=50_000, use_dictionary=["segment", "source", "predicted_class", "reference_id"]
    )
    return buffer.getvalue()


def read_flagged(content: bytes) -> pa.Table:
    parquet = pq.ParquetFile(pa.BufferReader(content))
    batches = (batch.filter(batch["ood"]) for batch in parquet.iter_batches(use_threads=False))
    return pa.Table.from_batches(batches, parquet.schema_arrow)


def flag_events(scores: pa.Table, name: str) -> list[events.Event]:
    flagged = []
    first_scores: dict[tuple[object, ...], float] = {}
    for row in scores.filter(scores["ood"]).to_pylist():
        time = row["timestamp"] and row["timestamp"].isoformat().replace("+00:00", "Z")
        # A record of a PCollection has no position, so its time stands in.
        place = [row["source"], time if row["position"] is None else row["position"]]
        # Two records of a request share their position, and may have one customer's id.
        if row["position"] is not None and first_scores.setdefault((row["id"], *place), row["score"]) != row["score"]:
            place.append(row["score"])
        data = row | {"timestamp": time}
        flagged.append(
            events.event(source=name, subject=row["id"], type=events.FLAGGED, place=place, time=time, data=data)
        )
    return flagged
