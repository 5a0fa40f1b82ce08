"""Throughput of the streaming monitor on a local Flink cluster, through a backlog of JSON records in Kafka."""

import argparse
import json
import pickle
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.datasets import images
from benchmarks.running import reference_of
from tests.deploy.cluster import Flink
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tu_transforms.beam.job import ScoringJob
from tu_transforms.drift.windowing import Windowing
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.scoring import scores


def written(output):
    return sum(pq.read_metadata(path).num_rows for path in output.glob("scores/*.parquet"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", required=True, help="a Fashion-MNIST classifier with the uint8 input `image`")
    parser.add_argument("--records", type=int, default=300_000)
    options = parser.parse_args()
    test = images(options.data, "fashion", "test")[0]
    pixels = [json.dumps(x.ravel().tolist(), separators=",:") for x in test[5000:]]

    def messages(numbers):
        return [f'{{"id":"{n}","timestamp":{1.7e9 + n / 1000},"image":{pixels[n % 5000]}}}'.encode() for n in numbers]

    with tempfile.TemporaryDirectory() as name, Kafka(Path(name) / "kafka") as kafka:
        folder, topic = Path(name), kafka.topic(2)
        reference = reference_of(options.model, images(options.data, "fashion", "train")[0][:10_000], test[:5000])
        reference.write(folder / "reference")
        sample = messages(range(2000))
        job = ScoringJob(model=options.model, reference=str(folder / "reference"), detector="combined", quantile=0.99)
        batch, *_ = job.score([messages_chunk("k", sample, np.arange(2000), None)])
        (summary, *_) = batch.windows(reference.summariser, Windowing.parse("1h"))
        print(f"Bytes a record: {np.mean(list(map(len, sample))):.0f} from Kafka, ", end="")
        print(f"{len(scores.to_parquet(batch.scores)) / len(batch.rows):.0f} shuffled to the writer, ", end="")
        print(f"{len(pickle.dumps(summary)) / len(batch.rows):.1f} shuffled to the windows")
        for start in range(0, options.records, 20_000):
            kafka.produce(topic, messages(range(start, min(start + 20_000, options.records))))

        with Flink(folder / "flink") as flink:
            flags = ["--model", options.model, "--reference", folder / "reference"]
            monitor = Monitor(flags, kafka.address(topic), folder / "out", *flink.flags).start(wait=False)
            try:
                monitor.until(flink.running_job, 180)
                marks = []
                while not marks or marks[-1][1] < options.records - 50_000:  # The last file waits for a quiet spell.
                    time.sleep(0.2)
                    if (read := written(folder / "out")) > (marks[-1][1] if marks else 0):
                        marks.append((time.monotonic(), read))
                flink.cancel()
            finally:
                monitor.kill()
    seconds, records = np.subtract(marks[-1], marks[0])
    print(f"{records / seconds:,.0f} records a second, over {records:,.0f} records after the first file")


if __name__ == "__main__":
    main()
