"""A Flink job that is stopped, and then taken over by a job of this release."""

import json

import numpy as np
import pytest

from tests.deploy.cluster import Flink
from tests.deploy.test_flink import scored
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tests.released import COMMITS, released, with_its_reference
from tests.support import as_json, stream, table
from tu_transforms import read_alerts


@pytest.mark.parametrize("before", ["0.2.0", "another model"])
def test_a_new_job_takes_over_the_positions_alarms_and_unsent_events(world, retrained, tmp_path, before):
    data = stream([0] * 7)
    x = np.stack(data["x"].to_numpy())
    x[100:400, 0] += 25  # One column, since one that the earlier alarm has not named gets an alarm of its own.
    data = table(x, id=data["id"], timestamp=data["timestamp"])
    program, old_code, new_world = {}, {}, retrained
    if before in COMMITS:
        command = released(tmp_path / "release", before)
        program = {"program": command}
        old_code = {"PYTHONPATH": command[1].partition("=")[2], "PYTHONSAFEPATH": "1"}
        world = new_world = with_its_reference(command, world, tmp_path / "reference")
    sinks = tmp_path / "sinks"
    sinks.write_text("A file in the folder's place keeps the sinks from writing.")
    options = ["--idle-timeout", "1h", "--checkpointing_interval", "2000"]
    options += ["--alerts", sinks / "alerts.jsonl", "--flags", sinks / "flags.jsonl"]
    lines = as_json(data)

    def flags_sent():
        path = sinks / "flags.jsonl"
        whole = path.read_text().split("\n")[:-1] if path.exists() else []
        return {json.loads(line)["subject"] for line in whole}

    with Kafka(tmp_path / "kafka") as kafka:
        kafka.produce(topic := kafka.topic(), lines[:250])
        with Flink(tmp_path / "old", JAVA_TIER="1", **old_code) as flink:
            old = Monitor(world.flags, kafka.address(topic), tmp_path / "a", *options, *flink.flags, **program)
            try:
                old.start(wait=False).until(lambda: len(old.output.windows) == 2 and old.output.alerts, 300)
                flink.stop_with_savepoint(flink.running_job())
            finally:
                old.kill()
        kafka.produce(topic, lines[250:])
        sinks.unlink()
        with Flink(tmp_path / "new", JAVA_TIER="1") as flink:
            options += [*flink.flags, "--state-in", old.output.path]
            new = Monitor(new_world.flags, kafka.address(topic), tmp_path / "b", *options).start(wait=False)
            try:
                new.until(lambda: len(new.output.windows) == 4 and scored(old) + scored(new) >= len(lines), 300)
                tables = [job.output.scores for job in (old, new) if scored(job)]
                flagged = {id for own in tables for id, ood in zip(own["id"], own["ood"], strict=True) if ood}
                new.until(lambda: flagged <= flags_sent() and len(list(read_alerts(sinks / "alerts.jsonl"))) == 2)
            finally:
                new.kill()
    first, second = old.output, new.output
    assert [row["count"] for row in first.windows + second.windows] == [100] * 6
    assert first.story + second.story == [("shift", "firing", 1), ("shift", "resolved", 5)]
    assert second.alerts[0]["data"]["firing_id"] == first.alerts[0]["id"]
    assert sorted(id for own in tables for id in own["id"]) == sorted(data["id"].to_pylist())
    assert [alert.event for alert in read_alerts(sinks / "alerts.jsonl")] == first.alerts + second.alerts
