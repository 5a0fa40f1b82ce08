"""A Flink job through kills, a cancel and a savepoint, and through half an hour of calm."""

import json
import os
import time

import numpy as np
import pytest

from tests.deploy.cluster import Flink
from tests.deploy.test_flink import scored, streaming
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tests.support import as_json, assert_close, save, stream
from tu_transforms import read_alerts


@pytest.fixture
def servers(tmp_path):
    with Flink(tmp_path / "flink", JAVA_TIER="1") as flink, Kafka(tmp_path / "kafka") as kafka:
        yield flink, kafka


def test_ten_kills_a_cancel_and_a_savepoint_lose_and_double_nothing(world, servers, tmp_path):
    flink, kafka = servers
    data, topic, alerts = stream([0, 1.0, 1.0, 0, 0] * 8), kafka.topic(2), kafka.topic()
    replay, lines = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "replay"), as_json(data)
    options = ["--alerts", kafka.address(alerts), "--idle-timeout", "1h", "--checkpointing_interval", "4000"]
    stops, random, resume = [*["kill"] * 5, "cancel", *["kill"] * 5, "savepoint", None], np.random.default_rng(0), []
    pieces, monitor = np.array_split(np.arange(len(lines)), 2 * len(stops)), None

    def produce():
        piece = pieces.pop(0)
        for partition in range(2):
            kafka.produce(topic, [lines[row] for row in piece[partition::2]], partition=partition)
        return (piece[-1] - 10) // 100

    try:
        for stop in stops:
            if monitor is None:
                arguments = [kafka.address(topic), tmp_path / "out", *flink.flags, *options, *resume]
                monitor = Monitor(world.flags, *arguments).start(wait=False)
                job = monitor.until(flink.running_job, 300)
            done, closed = flink.checkpoints(job)["completed"], produce()
            monitor.until(lambda: len(monitor.output.windows) >= closed - 1, 400)  # noqa: B023
            monitor.until(lambda: flink.checkpoints(job)["completed"] > done, 400)  # noqa: B023
            produce()
            time.sleep(random.uniform(0, 4))  # So that the stop falls before, within or after the work on these.
            if stop == "kill":
                restored = flink.checkpoints(job)["restored"]
                flink.kill_task_manager()
                monitor.until(lambda: flink.checkpoints(job)["restored"] > restored, 400)  # noqa: B023
            elif stop:
                if stop == "cancel":
                    flink.cancel()
                path = (
                    flink.stop_with_savepoint(job)
                    if stop == "savepoint"
                    else flink.last_checkpoint(job)["external_path"]
                )
                monitor, resume = monitor.kill(), ["--savepoint_path", path]
        live = monitor.output
        monitor.until(lambda: len(live.windows) >= 39 and scored(monitor) >= len(lines), 400)
        assert_close(live.windows, replay.windows[:39])
        assert_close(live.alerts, expected := [a for a in replay.alerts if a["time"] <= live.windows[-1]["end"]])
        assert live.scores["id"] == replay.scores["id"]
        ids = [alert["id"] for alert in expected]
        monitor.until(lambda: [alert.id for alert in read_alerts(kafka.address(alerts))] == ids)
    finally:
        if monitor:
            monitor.kill()


def test_the_checkpoint_does_not_grow(world, servers, tmp_path):
    flink, kafka = servers
    topic, sizes = kafka.topic(2), []
    messages = [json.dumps({"x": x}) for x in stream([0] * 20)["x"].to_pylist()]
    with streaming(world, flink, kafka.address(topic), tmp_path / "out", "--checkpointing_interval", "10000") as (
        monitor,
        job,
    ):
        monitor.until(lambda: flink.checkpoints(job)["completed"], 300)
        end = time.monotonic() + 60 * float(os.environ.get("MINUTES", "30"))
        while time.monotonic() < end:
            kafka.produce(topic, messages[len(sizes) % 40 :: 40])
            time.sleep(5)
            sizes.append(flink.last_checkpoint(job)["state_size"])
        assert len(monitor.output.windows) >= len(sizes) // 12 - 2
    # The first sixth fills the rolling history, whose length is fixed.
    sixths = [int(np.median(part)) for part in np.array_split(sizes, 6)]
    print("The median size in each sixth of the run, in bytes:", sixths)
    assert sixths[-1] <= 1.2 * max(sixths[1:3])
