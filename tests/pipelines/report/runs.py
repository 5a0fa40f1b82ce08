"""Monitored runs that the report's tests share."""

import json
import shutil

import numpy as np
import pyarrow as pa

from tests.support import as_json, save, stream

MARKUP_ID = '<img src="http://127.0.0.1:9/x" onerror="console.error(1)">'
MARKUP_SEGMENT = "</q><script>console.error(2)</script>{{7*7}}"
MARKUP_REASON = "<b id=reason>bad</b>"


def hostile(world, folder):
    """Minutes 2 and 3 are shifted in one segment. Ids, that segment, a reason and the monitor's name hold markup."""
    clean, shifted = stream([0] * 7, seed=1), stream([0, 0, 2.0, 2.0, 0, 0, 0], seed=50)
    ids = pa.array([f"{MARKUP_ID}{row}" for row in range(len(shifted))])
    shifted = shifted.set_column(1, "id", ids).append_column("site", pa.repeat(MARKUP_SEGMENT, len(shifted)))
    save(
        pa.concat_tables([clean.append_column("site", pa.repeat("calm", len(clean))), shifted]), folder / "in/a.parquet"
    )
    broken = json.loads(as_json(clean[:1])[0]) | {"x": MARKUP_REASON}
    (folder / "in/b.jsonl").write_text(json.dumps(broken) + "\n")
    world.monitor(folder / "in", folder / "out", "--segment-by", "site", "--name", "<u>name</u>")
    return folder / "out"


def stretched(source, folder, windows=10_000, records=1_000_000, alarms=2000):
    """A long run, made by repeating the rows of a short one with other times and ids."""
    import pyarrow.parquet as pq

    shutil.copytree(source, folder)
    (window, *_), (firing, *_) = (
        [json.loads(line) for line in (folder / name / "part-000000.jsonl").read_text().splitlines()]
        for name in ("windows", "alerts")
    )
    times = [f"{time}Z" for time in np.datetime64("2025-03-01T00:00:00") + 60 * np.arange(windows + 1)]
    rows = [window | {"start": times[k], "end": times[k + 1]} for k in range(windows)]
    rows[windows // 2]["tu_quantiles"] = dict.fromkeys(window["tu_quantiles"], 77.0)
    events = [
        firing | {"id": str(k), "data": firing["data"] | {"window": rows[k * (windows // alarms)]}}
        for k in range(alarms)
    ]
    for name, content in (("windows", rows), ("alerts", events)):
        (folder / name / "part-000000.jsonl").write_text("".join(json.dumps(row) + "\n" for row in content))
    scores = pq.read_table(folder / "scores/part-000000.parquet")
    pq.write_table(scores.take(np.arange(records) % len(scores)), folder / "scores/part-000000.parquet")
    return folder
