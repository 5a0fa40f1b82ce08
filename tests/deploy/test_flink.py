import collections
import contextlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.metrics import MetricsFilter

from tests import damaged
from tests.deploy.cluster import Flink
from tests.deploy.results import result_of
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tests.support import START, Output, as_json, assert_close, records, save, stream, tu
from tu_transforms import Reference, Scorer, read_alerts

MINUTES = [0, 1.0, 1.0, 0, 0, None, 0, 1.0, 0, 0, 0]


@pytest.fixture(scope="module")
def flink(tmp_path_factory):
    with Flink(tmp_path_factory.mktemp("flink"), JAVA_TIER="1") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@contextlib.contextmanager
def streaming(world, flink, source, output, *flags):
    monitor = Monitor(world.flags, source, output, *flink.flags, "--checkpointing_interval", "2000", *flags)
    try:
        monitor.start(wait=False)
        yield monitor, monitor.until(flink.running_job, 180)
    finally:
        flink.cancel()
        monitor.kill()


def scored(monitor):
    return monitor.scored() if list(monitor.output.path.glob("scores/*.parquet")) else 0


def test_a_reference_and_a_bounded_run_equal_the_local_ones(world, flink, tmp_path):
    for name, path in (("train", world.train), ("held", world.calibration)):
        data = pq.read_table(path)
        for start in range(0, len(data), 500):
            save(data[start : start + 500], tmp_path / name / f"{start}.parquet")
    inputs = ["--input", tmp_path / "train", "--calibration", tmp_path / "held"]
    tu("reference", "--model", world.model, *inputs, "--output", tmp_path / "ref", *flink.flags)
    built, local = Reference.read(tmp_path / "ref"), Reference.read(world.reference)
    assert built.id == local.id
    for layer, means in local.fitted.means.diagrams.items():
        np.testing.assert_allclose(built.fitted.means.diagrams[layer], means, rtol=1e-5, atol=1e-7)
    scores = [Scorer(world.model, reference).score(records(200, 9))["score"] for reference in (built, local)]
    np.testing.assert_allclose(*scores, rtol=1e-3, atol=1e-3)

    source = save(stream(MINUTES), tmp_path / "in.parquet")
    result = result_of(lambda: world.monitor(source, tmp_path / "there", *flink.flags))
    there, here = Output(tmp_path / "there"), world.run(source, tmp_path / "here")
    assert there.scores["id"] == here.scores["id"]
    counted = collections.Counter()
    for counter in result.metrics().query(MetricsFilter().with_namespace("tu"))["counters"]:
        counted[counter.key.metric.name] += counter.attempted
    assert +counted == +collections.Counter(json.loads((here.path / "_state.json").read_text())["totals"])
    assert_close([there.windows, there.alerts], [here.windows, here.alerts])


def test_kafka_to_kafka_equals_the_local_replay(world, flink, kafka, tmp_path):
    data, topic, alerts, flags = stream(MINUTES), kafka.topic(3), kafka.topic(), kafka.topic()
    # Minutes become five seconds, since the silence at the end takes a whole window of real time.
    data = data.set_column(2, "timestamp", pa.array(START + (data["timestamp"].to_numpy() - START) // 12))
    replay = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "replay", "--window", "5s")
    lines = as_json(data)
    # One partition is windows ahead of the other, and the third stays empty.
    kafka.produce(topic, [*lines[:3], b"junk", *lines[4::2]], partition=0)
    kafka.produce(topic, lines[3::2], partition=1)
    sinks = ["--window", "5s", "--alerts", kafka.address(alerts), "--flags", kafka.address(flags)]
    with streaming(world, flink, kafka.address(topic), tmp_path / "out", *sinks) as (monitor, job):
        live = monitor.output
        monitor.until(lambda: len(live.windows) == len(replay.windows) and scored(monitor) == len(lines), 180)
        assert_close(live.windows, replay.windows)
        assert_close(live.alerts[: len(replay.alerts)], replay.alerts)
        assert live.scores["id"] == replay.scores["id"]
        assert live.scores["ood"] == replay.scores["ood"]
        assert [row["raw"] for row in live.rows("rejected")] == ["junk"]
        sent = [json.loads(value) for value in kafka.consume(alerts, len(replay.alerts))]
        assert sent == live.alerts[: len(sent)]
        assert len(kafka.consume(flags, flagged := sum(replay.scores["ood"]))) == flagged

        kafka.produce(topic, lines[:1], partition=2)
        monitor.until(lambda: live.story[-1][:2] == ("silence", "firing"), 120)
        monitor.until(lambda: sum(live.scores["late"]) == 1)
        assert flink.running_job() == job
    expected = {"read": len(lines) + 2, "rejected": 1, "late": 1, "flagged": sum(live.scores["ood"])}
    expected |= {"windows": len(live.windows), "alerts": len(live.alerts)}
    assert {name: flink.counters(job)[name] for name in expected} == expected


def test_a_damaged_gappy_stream_gives_the_same_on_flink_as_in_every_other_mode(world, flink, kafka, tmp_path):
    expected, topic = damaged.assert_same_without_servers(world, tmp_path), kafka.topic()
    kafka.produce(topic, damaged.lines())
    with streaming(world, flink, kafka.address(topic), tmp_path / "out", *damaged.FLAGS) as (monitor, _):
        live = monitor.output
        monitor.until(
            lambda: [len(part) for part in damaged.comparable(live.windows, live.alerts)] == [*map(len, expected)], 180
        )
        assert_close(damaged.comparable(live.windows, live.alerts), expected)


def test_a_killed_task_manager_loses_nothing(world, flink, kafka, tmp_path):
    data, topic, alerts = stream([0, 1.0, 0, 0] * 6), kafka.topic(2), kafka.topic()
    replay, lines = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "replay"), as_json(data)

    def produce(start, stop):
        for partition in range(2):
            kafka.produce(topic, lines[start + partition : stop : 2], partition=partition)

    options = ["--alerts", kafka.address(alerts), "--idle-timeout", "1h", "--checkpointing_interval", "15000"]
    produce(0, 650)
    with streaming(world, flink, kafka.address(topic), tmp_path / "out", *options) as (monitor, job):
        live = monitor.output
        monitor.until(lambda: len(live.windows) == 6, 180)
        before = flink.checkpoints(job)["completed"]
        monitor.until(lambda: flink.checkpoints(job)["completed"] > before)
        produce(650, 1450)  # These come after the checkpoint, and so are done twice.
        monitor.until(lambda: len(live.windows) == 14)
        flink.kill_task_manager()
        produce(1450, len(lines))
        monitor.until(lambda: len(live.windows) == 23 and scored(monitor) >= len(lines), 240)
        assert flink.checkpoints(job)["restored"] >= 1
        expected = [alert for alert in replay.alerts if alert["time"] <= live.windows[-1]["end"]]
        assert_close(live.windows, replay.windows[:23])
        assert_close(live.alerts, expected)
        assert live.scores["id"] == replay.scores["id"]
        ids = [alert["id"] for alert in expected]
        monitor.until(lambda: [alert.id for alert in read_alerts(kafka.address(alerts))] == ids)
        assert {json.loads(value)["id"] for value in kafka.consume(alerts, 100, timeout=2)} == set(ids)
