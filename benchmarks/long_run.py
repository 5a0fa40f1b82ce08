"""One `--follow` monitor and one Flink job on one topic, through kills and outages.

Two hours stand for a year of hourly windows. The results are held against those of one bounded run.
"""

import argparse
import contextlib
import http.server
import json
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from tests.deploy.cluster import Flink
from tests.labels import shop
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tests.support import assert_close

WINDOWS_A_MINUTE = 73
RECORDS = 100
TROUBLES = {0.12: "kill", 0.18: "source", 0.24: "sink", 0.3: "kill", 0.36: "kill", 0.55: "source", 0.75: "sink"}
"""By the share of the run that has passed. The last kill is early, so that a leak has time to show."""
OUTAGE_SECONDS = 40


class Receiver(http.server.ThreadingHTTPServer):
    """A webhook that keeps the ids of its alerts by path, and that can be down."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.ids, self.down_until = {}, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_up = time.monotonic() > self.server.down_until
        if is_up:
            self.server.ids.setdefault(self.path[1:], []).append(alert["id"])
        self.send_response(204 if is_up else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


def hours(count):
    """Return a stream in which a column breaks for three hours every second day."""
    live = shop.records(count * RECORDS, 5).drop(columns="label")
    live.loc[np.isin(live.index // RECORDS % 48, [30, 31, 32]), "a"] *= 100
    # The stream ends in the past, since no monitor follows records that are far ahead of the clock.
    start = pd.Timestamp.now("UTC").floor("D") - pd.Timedelta(hours=count + 48)
    return live.assign(id=live.index.astype(str), timestamp=start + live.index * (pd.Timedelta("1h") / RECORDS))


def megabytes(pid):
    process = psutil.Process(pid)
    return sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]) / 2**20


def sizes(monitors, flink):
    found = {"follow, MB": megabytes(monitors["follow"].process.pid)}
    found["follow, state in kB"] = (monitors["follow"].output.path / "_state.json").stat().st_size / 1000
    for part in ("taskmanager-1", "workers"):
        found[f"Flink's {part}, MB"] = megabytes(int((flink.folder / f"{part}.pid").read_text()))
    return found | {"Flink's checkpoint in kB": flink.last_checkpoint(flink.running_job())["state_size"] / 1000}


def report_sizes(measured, folder):
    """A state swells while an alarm fires or a window waits, so each figure is the median of a fiftieth of the run."""
    measured.to_csv(folder / "sizes.csv")
    early, last = measured.loc[0.1:0.12].median(), measured.loc[0.98:].median()
    print(pd.DataFrame({"after a tenth": early, "at the end": last, "ratio": last / early}).round(2), flush=True)


def cause(trouble, monitors, flink, kafka, receiver):
    print(f"{time.strftime('%T')} {trouble}", flush=True)
    if trouble == "kill":
        flink.kill_task_manager()
        monitors["follow"].kill()
        monitors["follow"].start()
    elif trouble == "source":
        kafka.kill()
        time.sleep(OUTAGE_SECONDS)
        kafka.start()
    else:
        receiver.down_until = time.monotonic() + OUTAGE_SECONDS


def check(name, monitor, replay, receiver):
    """Return what differs from the replay. The last window stays open, and the replay has no outages to alarm on."""
    output, windows = monitor.output, replay.windows[:-1]
    with contextlib.suppress(AssertionError):
        monitor.until(lambda: time.sleep(2) or monitor.scored() >= len(replay.scores["id"]), 200)
        monitor.until(lambda: time.sleep(2) or len(output.windows) >= len(windows), 60)
        monitor.until(lambda: set(receiver.ids.get(name, ())) >= {alert["id"] for alert in output.alerts}, 60)
    scores, alerts, received = output.scores, output.alerts, receiver.ids.get(name, [])
    judged = [alert for alert in alerts if alert["data"]["kind"] != "silence"]
    due = [alert for alert in replay.alerts if alert["time"] <= windows[-1]["end"]]
    faults = {
        "records lost": len(set(replay.scores["id"]) - set(scores["id"])),
        "records doubled": len(scores["id"]) - len(set(scores["id"])),
        "records late": sum(scores["late"]),
        "windows that differ": differing(output.windows, windows),
        "alerts that differ": differing(judged, due),
        "alerts that the sink lacks": len({alert["id"] for alert in alerts} - set(received)),
    }
    print(f"{name}: {len(scores['id']):,} records, {len(windows):,} windows, {len(alerts):,} alerts; {faults}")
    print(f"{name}: the sink got {len(received) - len(set(received))} alerts twice", flush=True)
    return any(faults.values())


def differing(rows, expected):
    count = abs(len(rows) - len(expected))
    for pair in zip(rows, expected, strict=False):
        try:
            assert_close(*pair)
        except AssertionError:
            count += 1
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=120)
    parser.add_argument("--folder", type=Path, required=True, help="a new folder for the outputs and the logs")
    options = parser.parse_args()
    minutes, folder = options.minutes, options.folder
    folder.mkdir()
    live = hours(round(minutes * WINDOWS_A_MINUTE))
    lines = live.to_json(orient="records", lines=True, date_format="iso").splitlines()
    with contextlib.ExitStack() as held:
        files, receiver = shop.saved(folder), Receiver()
        (folder / "all.jsonl").write_text("\n".join(lines) + "\n")
        replay = files.run(folder / "all.jsonl", folder / "replay", "--window", "1h")
        kafka = held.enter_context(Kafka(folder / "kafka"))
        flink = held.enter_context(Flink(folder / "flink"))
        topic, monitors = kafka.topic(2), {}
        for name, flags in (("follow", []), ("flink", flink.flags)):
            flags = [*flags, "--window", "1h", "--alerts", f"http://127.0.0.1:{receiver.server_port}/{name}"]
            monitors[name] = Monitor(files.flags, kafka.address(topic), folder / name / "out", *flags)
            (folder / name).mkdir(exist_ok=True)
            held.callback(monitors[name].start(wait=name == "follow").kill)
        job = monitors["flink"].until(flink.running_job, 600)
        monitors["flink"].until(lambda: flink.checkpoints(job)["completed"], 600)

        began, sent, troubles, measured = time.monotonic(), 0, dict(TROUBLES), {}
        while sent < len(lines):
            time.sleep(1)
            share = (time.monotonic() - began) / 60 / minutes
            due = min(int(share * len(lines)) // 2 * 2, len(lines))
            for partition in range(2):
                kafka.produce(topic, lines[sent + partition : due : 2], partition=partition)
            sent = due
            with contextlib.suppress(psutil.NoSuchProcess, KeyError, TypeError):  # Flink may be restarting.
                measured[share] = sizes(monitors, flink)
            if troubles and share >= min(troubles):
                cause(troubles.pop(min(troubles)), monitors, flink, kafka, receiver)
        report_sizes(pd.DataFrame(measured).T, folder)
        failed = [name for name, monitor in monitors.items() if check(name, monitor, replay, receiver)]
        flink.cancel()
    if failed:
        sys.exit(f"These differ from the replay: {', '.join(failed)}")


if __name__ == "__main__":
    main()
