"""Monitored runs that the report's tests share."""

import itertools
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import as_json, save, stream
from tu_transforms.report.windows import LEVELS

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
    shutil.copytree(source, folder)
    (window, *_), (firing, *_) = (
        [json.loads(line) for line in (folder / name / "part-000000.jsonl").read_text().splitlines()]
        for name in ("windows", "alerts")
    )
    times = [f"{time}Z" for time in np.datetime64("2025-03-01T00:00:00") + 60 * np.arange(windows + 1)]
    rows = [window | {"start": times[k], "end": times[k + 1]} for k in range(windows)]
    rows[windows // 2]["tu_quantiles"] = dict.fromkeys(window["tu_quantiles"], 77.0)

    def own(number):
        return {"column": f"c{number}", "cause": f"column=c{number}"}

    events = [
        firing | {"id": str(k), "data": firing["data"] | {"window": rows[k * (windows // alarms)], **own(k)}}
        for k in range(alarms)
    ]
    for name, content in (("windows", rows), ("alerts", events)):
        (folder / name / "part-000000.jsonl").write_text("".join(json.dumps(row) + "\n" for row in content))
    scores = pq.read_table(folder / "scores/part-000000.parquet")
    pq.write_table(scores.take(np.arange(records) % len(scores)), folder / "scores/part-000000.parquet")
    return folder


def year(source, folder, windows=8760, segments=20):
    """Hourly windows whose values all differ, as on a stream with weather. A tenth of them lie in 100 incidents."""
    stretched(source, folder, windows=100, alarms=1)
    random = np.random.default_rng(0)
    window, firing = (json.loads(next((folder / name).iterdir()).open().readline()) for name in ("windows", "alerts"))
    times = [f"{time}Z" for time in np.datetime64("2025-01-01T00:00:00") + 3600 * np.arange(windows + 1)]
    with (folder / "windows/part-000000.jsonl").open("w") as file:
        for hour, segment in itertools.product(range(windows), [None, *map("site {}".format, range(segments))]):
            count, flagged = random.integers([100, 0], [3000, 40]).tolist()
            tu, accuracy, *effects = random.random(7).tolist()
            moved = zip(random.integers(30, size=5).tolist(), effects, strict=True)
            row = {"start": times[hour], "end": times[hour + 1], "segment": segment, "count": count}
            row |= {"ood_count": flagged, "shifted": hour % 87 < 9, "tu_quantiles": dict.fromkeys(LEVELS, tu)}
            row["estimate"] = {"accuracy": accuracy, "low": 0.9 * accuracy, "high": accuracy, "usual": 0.9}
            row["columns"] = [{"name": f"c{k}", "finding": "distribution", "effect": effect} for k, effect in moved]
            print(json.dumps(window | row), file=file)
    with (folder / "alerts/part-000000.jsonl").open("w") as file:
        for hour in range(0, windows - 9, 87):
            first, last = (window | {"start": times[at], "end": times[at + 1]} for at in (hour, hour + 8))
            ending = {"window": last, "firing_id": str(hour), "reason": "recovered"}
            print(json.dumps(firing | {"id": str(hour), "data": firing["data"] | {"window": first}}), file=file)
            data = firing["data"] | ending
            print(json.dumps(firing | {"id": f"{hour}.", "type": "tu.alarm.resolved", "data": data}), file=file)
    scores = pq.read_table(path := folder / "scores/part-000000.parquet")
    moments = np.datetime64("2025-01-01", "us") + np.sort(random.integers(windows * 3600 * 10**6, size=len(scores)))
    ids = [random.bytes(16).hex() for _ in range(len(scores))]
    scores = scores.set_column(0, "id", pa.array(ids)).set_column(1, "timestamp", pa.array(moments, scores[1].type))
    pq.write_table(scores, path)
    return folder
