"""The flagged rows of scores, as the events that `--flags` sends."""

import pyarrow as pa
import pyarrow.parquet as pq

from tu_transforms.alarms import events


def read_flagged(content: bytes) -> pa.Table:
    """Return the flagged rows of a file of scores."""
    parquet = pq.ParquetFile(pa.BufferReader(content))
    batches = (batch.filter(batch["ood"]) for batch in parquet.iter_batches(use_threads=False))
    return pa.Table.from_batches(batches, parquet.schema_arrow)


def flag_events(scores: pa.Table, name: str) -> list[events.Event]:
    """Return an event for each flagged row."""
    flagged = []
    for row in scores.filter(scores["ood"]).to_pylist():
        time = row["timestamp"] and row["timestamp"].isoformat().replace("+00:00", "Z")
        # A record of a PCollection has no position, so its time stands in.
        place = [row["source"], time if row["position"] is None else row["position"]]
        data = row | {"timestamp": time}
        flagged.append(
            events.event(source=name, subject=row["id"], type=events.FLAGGED, place=place, time=time, data=data)
        )
    return flagged
