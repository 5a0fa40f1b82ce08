"""Card payments with 30 small columns: as nested JSON beside a plain loop, and as Parquet beside two other tools."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.runs import Bench, run
from tests.live.servers import Kafka

_REPEATS = 3
_GAPS = "device_trust,account_age_days,distance_km,device_os"
NESTED = ["--id-column", "event_id", "--time-column", "meta.ts"]


def prepared(bench: Bench) -> tuple[Path, list, int]:
    """Return the folder of the payments, the flags that monitor them, and their number."""
    if not (source := bench.payments or bench.folder / "payments").exists():
        _make(source)
    flags = ["--model", source / "v1.keras", "--reference", reference := bench.folder / "payments_reference"]
    if not reference.exists():
        records = ["--input", source / "train.parquet", "--calibration", source / "calib.parquet", "--season", "day"]
        settings = ["--decision-threshold", 0.1, "--allow-missing", _GAPS, "--segment-by", "region"]
        run("tu", "reference", *flags[:2], *records, *settings, "--output", reference)
    flags += ["--window", "1h", "--output", bench.folder / "out", "--overwrite"]
    return source, flags, len(pd.read_parquet(source / "live.parquet", columns=["id"]))


def _make(folder: Path) -> None:
    from benchmarks.impact import payments

    (folder / "staged").mkdir(parents=True)
    payments.make(folder, np.random.default_rng(0))
    live = pd.read_parquet(folder / "live.parquet")
    groups = np.array_split(live.columns.drop(["id", "timestamp", "label"]), 4)
    for hour, rows in live.astype(object).where(live.notna(), None).groupby(live["timestamp"].dt.floor("h")):
        with (folder / "staged" / f"{hour:%Y%m%d-%H}.jsonl").open("w") as file:
            for row in rows.to_dict("records"):
                payload = {f"part{n}": {name: row[name] for name in names} for n, names in enumerate(groups)}
                record = {"event_id": row["id"], "meta": {"ts": row["timestamp"].isoformat()}, "payload": payload}
                print(json.dumps(record), file=file)


def live(bench: Bench) -> None:
    source, flags, count = prepared(bench)
    print("| source | `tu monitor --follow` | plain loop | ratio | the same by region |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, Kafka(scratch) as kafka:
        topic = kafka.topic()
        for path in sorted((source / "staged").iterdir()):
            kafka.produce(topic, path.read_bytes().splitlines())
        for name, address in (("a file for each hour", source / "staged"), ("Kafka", kafka.address(topic))):
            ours = ["tu_following", count, "monitor", *flags, *NESTED, "--follow", "--input", address]
            works = ours, ["plain_json", source / "v1.keras", address, count], [*ours, "--segment-by", "region"]
            rates = [[run(*work).rate(count) for work in works] for _ in range(_REPEATS)]
            own, plain, by_region = map(statistics.median, zip(*rates, strict=True))
            print(f"| {name} | {own:,.0f} | {plain:,.0f} | {own / plain:.2f} | {by_region / plain:.2f} |", flush=True)


def peers(bench: Bench) -> None:
    source, flags, count = prepared(bench)
    print("| tool | records a second |\n|---|--:|")
    for name, more in (("`tu monitor`", []), ("`tu monitor`, by region", ["--segment-by", "region"])):
        runs = [
            run("tu_from_start", "monitor", *flags, *more, "--input", source / "live.parquet") for _ in range(_REPEATS)
        ]
        print(f"| {name} | {statistics.median(one.rate(count) for one in runs):,.0f} |", flush=True)
    for name, python in bench.peers.items():
        printed = subprocess.check_output([python, Path(__file__).with_name("peers.py"), name, source], text=True)
        print(f"| {name} | {float(printed.split()[-1]):,.0f} |", flush=True)
