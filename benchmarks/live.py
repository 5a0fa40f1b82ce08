"""Kafka in and out at a steady rate: how long after its window's end an alert arrives, and whether memory is flat."""

import argparse
import json
import tempfile
import threading
import time
from pathlib import Path

import confluent_kafka
import numpy as np

from benchmarks.datasets import images
from benchmarks.running import reference_of
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tu_transforms import read_alerts

WINDOW = 5


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", required=True, help="a Fashion-MNIST classifier with the uint8 input `image`")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=int, default=2000)
    options = parser.parse_args()
    test, digits = (images(options.data, name, "test")[0] for name in ("fashion", "mnist"))
    clean, foreign = ([json.dumps(x.ravel().tolist(), separators=",:") for x in part] for part in (test[5000:], digits))
    with tempfile.TemporaryDirectory() as name, Kafka(Path(name) / "kafka") as kafka:
        folder, topic, alerts, flags = Path(name), kafka.topic(2), kafka.topic(), kafka.topic()
        reference_of(options.model, images(options.data, "fashion", "train")[0][:10_000], test[:5000]).write(
            folder / "r"
        )
        sinks = ["--alerts", kafka.address(alerts), "--flags", kafka.address(flags), "--window", f"{WINDOW}s"]
        delays, memory = [], []

        def listen():
            for alert in read_alerts(kafka.address(alerts), follow=True):
                delays.append(time.time() - alert.time.timestamp())

        scorer = ["--model", options.model, "--reference", folder / "r"]
        with Monitor(scorer, kafka.address(topic), folder / "out", *sinks) as monitor:
            threading.Thread(target=listen, daemon=True).start()
            settings = {"compression.type": "lz4", "sticky.partitioning.linger.ms": 0}
            producer, started, sent = confluent_kafka.Producer(kafka.settings | settings), time.time(), 0
            while (now := time.time()) < started + 60 * options.minutes:
                pixels = foreign if now // WINDOW % 6 == 5 else clean  # One window in six is digits.
                while sent < (now - started) * options.rate:
                    sent += 1
                    record = f'{{"id":"{sent}","timestamp":{now:.3f},"image":{pixels[sent % len(pixels)]}}}'
                    producer.produce(topic, record, partition=sent % 2)
                producer.poll(0)
                if len(memory) < now - started:
                    memory.append(resident_mb(monitor.process.pid))
                time.sleep(0.02)
            producer.flush()
            measured = list(delays)
            monitor.until(lambda: monitor.read() == sent)
            output = monitor.stop().path
        totals = json.loads((output / "_state.json").read_text())["totals"]
        print(f"{sent:,} records sent, {sum(path.is_file() for path in output.rglob('*'))} output files; {totals}")
    print(f"{len(measured)} alerts, after a median of {np.median(measured):.2f} s and at most {max(measured):.2f} s")
    tenths = [round(float(np.mean(part))) for part in np.array_split(memory, 10)]
    print(f"Mean MB in each tenth of the run: {tenths}; last over second {tenths[-1] / tenths[1]:.3f}")
    print(f"MB after the first minute: {min(memory[60:], default=0):.0f} to {max(memory[60:], default=0):.0f}")


if __name__ == "__main__":
    main()
