import io
import json
import os
import random
import subprocess
import threading
import time

import numpy as np
import pyarrow.parquet as pq
import requests

from tests.labels import shop
from tests.live.monitor import Monitor
from tests.live.servers import Kafka, free_port
from tests.support import as_json, assert_close, save, stream, tu
from tu_transforms import read_alerts

MINUTES = [0, 1.0, 1.0, 0, 0, None, 0, 0]


def assert_same(live, replay, windows):
    assert live.scores["id"] == replay.scores["id"]
    assert not any(live.scores["late"])
    assert live.scores["ood"] == replay.scores["ood"]
    np.testing.assert_allclose(live.scores["score"], replay.scores["score"], rtol=1e-3, atol=1e-3)
    assert_close(live.windows[:windows], replay.windows[:windows])
    assert_close(live.alerts[: len(replay.alerts)], replay.alerts)


def test_kafka_to_kafka_equals_the_replay_and_alerts_while_it_runs(world, kafka, tmp_path):
    data, topic, alerts, flags, port = stream(MINUTES), kafka.topic(3), kafka.topic(), kafka.topic(), free_port()
    replay, lines = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "replay"), as_json(data)
    junk = [b"\xff\xfejunk", b"", None, b"[1]", b'{"x": "' + b"9" * (17 << 20) + b'"}']
    # A backlog in which one partition is minutes ahead of another, and a third is empty.
    kafka.produce(topic, lines[0:300:2] + junk, partition=0)
    kafka.produce(topic, lines[1:300:2], partition=1)
    options = ["--alerts", kafka.address(alerts), "--flags", kafka.address(flags), "--metrics-port", port]
    with Monitor(world.flags, kafka.address(topic), tmp_path / "live", *options, "--idle-timeout", "2s") as monitor:
        assert next(read_alerts(kafka.address(alerts), follow=True)).id == replay.alerts[0]["id"]
        assert 'kind="shift"' in requests.get(f"http://127.0.0.1:{port}/metrics", timeout=10).text
        second = subprocess.run(monitor.command, capture_output=True, text=True)
        assert (second.returncode, "Another monitor" in second.stderr) == (2, True)
        monitor.stop()
        kafka.produce(topic, lines[300::2], partition=0)
        kafka.produce(topic, lines[301::2], partition=1)
        monitor.start().until(lambda: len(monitor.output.windows) == len(replay.windows))
        live = monitor.stop()
    assert_same(live, replay, len(replay.windows))
    assert [row["cause"] for row in live.rows("rejected")] == ["malformed"] * len(junk)
    printed = [json.loads(line) for line in tu("alerts", kafka.address(alerts)).out.splitlines()]
    assert printed == live.alerts
    flagged = {json.loads(value)["subject"] for value in kafka.consume(flags, sum(live.scores["ood"]))}
    assert flagged == set(np.array(live.scores["id"])[live.scores["ood"]])


def test_one_topic_may_hold_the_records_and_their_labels_and_a_kill_loses_none(kafka, tmp_path):
    files, topic = shop.saved(tmp_path), kafka.topic()
    parts = [shop.minute(number) for number in range(4)]
    parts[1]["label"] ^= 1
    lines = [part.to_json(orient="records", lines=True, date_format="iso").splitlines() for part in parts]

    def stored():
        paths = (tmp_path / "live" / "_labels").glob("*.parquet")
        return [name for path in paths for name in pq.read_table(io.BytesIO(path.read_bytes()))["id"].to_pylist()]

    kafka.produce(topic, lines[0] + lines[1][:150])
    options = ["--late-labels", kafka.address(topic), "--idle-timeout", "1h"]
    with Monitor(files.flags, kafka.address(topic), tmp_path / "live", *options) as monitor:
        monitor.until(lambda: monitor.read() == 450)
        monitor.kill()
        kafka.produce(topic, lines[1][150:] + lines[2] + lines[3])
        monitor.start().until(lambda: len(monitor.output.alerts) == 2 and len(stored()) >= 1200)
        alerts = monitor.stop().alerts
    assert [story[1] for story in shop.told(alerts, "accuracy")] == ["critical", "recovered"]
    assert sorted(stored()) == sorted(name for part in parts for name in part["id"])


def test_pubsub_survives_a_kill(world, pubsub, tmp_path):
    data, (topic, subscription), (alerts, inbox) = stream(MINUTES), pubsub.topic(), pubsub.topic()
    replay, lines = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "replay"), as_json(data)
    pubsub.publish(topic, [*lines[:350], "junk"])
    # Unacknowledged messages come again only when their lease ends, so the windows wait for them.
    options = ["--alerts", alerts, "--idle-timeout", "10m"]
    with Monitor(world.flags, subscription, tmp_path / "live", *options) as monitor:
        assert next(read_alerts(inbox, follow=True)).id == replay.alerts[0]["id"]
        monitor.until(lambda: monitor.read() == 351)
        monitor.kill()
        pubsub.publish(topic, lines[350:600])
        monitor.start().until(lambda: monitor.read() == 601, 120)
        # Messages come in any order, and the last ones set the stream's time. So the last minute is sent by itself.
        pubsub.publish(topic, lines[600:])
        monitor.until(lambda: monitor.read() == len(lines) + 1 and len(monitor.output.windows) == 6, 120)
        live = monitor.stop()
    assert_same(live, replay, 6)
    assert len(live.rows("rejected")) == 1


def test_a_folder_is_followed_and_silence_is_raised_while_it_lasts(world, tmp_path):
    (tmp_path / "in").mkdir()
    data = stream([0], per_minute=3000)
    options = ["--window", "1s", "--idle-timeout", "1s"]
    with Monitor(world.flags, tmp_path / "in", tmp_path / "live", *options) as monitor:
        save(data[:200], tmp_path / "in" / "a.parquet")
        monitor.until(lambda: monitor.output.alerts)
        assert [alert["subject"] for alert in monitor.output.alerts] == ["silence"]
        (tmp_path / "in" / "b.jsonl").write_text("\n".join(as_json(data[-200:])) + "\n")
        monitor.until(lambda: len(monitor.output.alerts) >= 2)
        live = monitor.stop()
    assert (live.alerts[1]["type"], len(live.scores["id"]), len(live.windows) >= 7) == ("tu.alarm.resolved", 400, True)


def test_kills_and_a_broker_restart_lose_and_double_nothing(world, tmp_path):
    kills, chance = int(os.environ.get("TU_KILLS", "3")), random.Random(0)
    data = stream([0, 1.0, 0, 0] * 15 * kills)
    lines, done, sent = as_json(data), threading.Event(), []
    with Kafka(tmp_path / "kafka") as kafka:
        topic, alerts = kafka.topic(2), kafka.topic()

        def feed():
            while not done.is_set() and (minute := lines[len(sent) : len(sent) + 100]):
                for partition in range(2):
                    kafka.produce(topic, minute[partition::2], partition=partition)
                sent.extend(minute)
                done.wait(0.25)

        feeder = threading.Thread(target=feed)
        options = ["--alerts", kafka.address(alerts), "--idle-timeout", "1h"]
        with Monitor(world.flags, kafka.address(topic), tmp_path / "live", *options) as monitor:
            feeder.start()
            try:
                for kill in range(kills):
                    if kill == 1:
                        kafka.stop()
                        kafka.start()
                    time.sleep(chance.uniform(0, 2))
                    monitor.scored()  # The files are readable at any moment.
                    monitor.kill()
                    monitor.start()
            finally:
                done.set()
                feeder.join()
            replay = world.run(save(data[: len(sent)], tmp_path / "in.parquet"), tmp_path / "replay")
            closed = len(replay.windows) - 1
            monitor.until(lambda: monitor.read() >= len(sent) and len(monitor.output.windows) >= closed, 120)
            live = monitor.stop()
        expected = [alert for alert in replay.alerts if alert["time"] <= live.windows[-1]["end"]]
        assert live.scores["id"] == replay.scores["id"]
        assert_close(live.windows, replay.windows[:closed])
        assert_close(live.alerts, expected)
        assert [alert.id for alert in read_alerts(kafka.address(alerts))] == [alert["id"] for alert in expected]
        assert len(expected) > kills
