"""One damaged, gappy stream, and its way through each of the run modes that need no server."""

import json

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms.window import TimestampedValue

from tests.beam.collected import Collected
from tests.formats.steps import follow_folder, save_lines
from tests.support import assert_close, stream
from tu_transforms import DetectShift, Score

FLAGS = ["--segment-by", "site"]
WINDOWS = 12
"""Of the whole stream, with the one in 2099 and without the last."""
_LAST = "2025-03-01T00:14:00Z"


def records():
    """A shift, a burst of invalid records, a gap, a record dated 2099, and a last window that may stay open."""
    data = stream([0, 1.0, 1.0, 0, 0, None, None, None, 0, 0, 0, 0, 0, 0, 0])
    rows = data.append_column("site", pa.array(["north", "south"] * (len(data) // 2))).to_pylist()
    for row in rows:
        row["timestamp"] = row["timestamp"].isoformat()
    for row in rows[600:660]:
        row["x"] = row["x"][:5]
    rows[350]["timestamp"] = "2099-01-01T00:00:00"
    return rows


def lines():
    return [json.dumps(row).encode() for row in records()]


def comparable(windows, alerts):
    rows = sorted(
        (row for row in windows if row["start"] != _LAST), key=lambda row: (row["start"], row["segment"] or "")
    )
    return rows, sorted((a for a in alerts if a["time"] <= _LAST), key=lambda alert: (alert["time"], alert["id"]))


def bounded(world, folder):
    output = world.run(save_lines(lines(), folder / "in" / "a.jsonl"), folder / "bounded", *FLAGS)
    return comparable(output.windows, output.alerts)


def followed(world, folder):
    source = save_lines(lines(), folder / "in" / "a.jsonl")
    output = follow_folder(world, source, folder / "followed", len(lines()), *FLAGS)
    return comparable(output.windows, output.alerts)


def transformed(world, folder, live):
    rows, source = records(), Stream()
    for start in range(0, len(rows), 50):
        now = int(np.datetime64(rows[start + 1]["timestamp"], "s").astype(int))
        source.advance_watermark_to(now - 1).add_elements(
            [TimestampedValue(row, now) for row in rows[start : start + 50]]
        )
    found = Collected(folder)
    with beam.Pipeline(
        "BundleBasedDirectRunner" if live else "FnApiRunner", PipelineOptions([], streaming=live)
    ) as pipeline:
        elements = pipeline | (source.advance_watermark_to_infinity() if live else beam.Create(rows))
        judge = DetectShift(reference=world.reference, name="tu-drift")
        windows, alerts = elements | Score(**world.paths, segment_by="site") | judge
        found.add(f"windows {live}", windows)
        found.add(f"alerts {live}", alerts)
    return comparable(found[f"windows {live}"], found[f"alerts {live}"])


def assert_same_without_servers(world, folder):
    """Return the windows and the alerts that every mode gives."""
    expected = bounded(world, folder)
    for found in (followed(world, folder), transformed(world, folder, False), transformed(world, folder, True)):
        assert_close(found, expected)
    return expected
