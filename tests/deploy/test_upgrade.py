"""A Flink job of release 0.1.0, or of this one, that is stopped and then taken up."""

import pytest

from tests.deploy.cluster import Flink
from tests.deploy.test_flink import scored
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tests.released import cut_like, released, with_its_reference
from tests.support import as_json, assert_close, save, stream

OLD_FLINK = {"FLINK_VERSION": "1.19.3", "BEAM_RUNNER_VERSION": "2.70.0", "JAVA_TIER": "1"}


def test_a_savepoint_of_the_release_restores_with_its_open_window_and_its_alarm(world, tmp_path):
    command, data = released(tmp_path / "release"), stream([0, 1.0, 1.0, 0, 0, 0])
    world = with_its_reference(command, world, tmp_path / "reference")
    replay, lines = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "replay"), as_json(data)
    options = ["--idle-timeout", "1h", "--checkpointing_interval", "2000"]
    with Kafka(tmp_path / "kafka") as kafka:
        kafka.produce(topic := kafka.topic(), lines[:250])
        job = [world.flags, kafka.address(topic), tmp_path / "out", *options]
        old_code = {"PYTHONPATH": command[1].partition("=")[2], "PYTHONSAFEPATH": "1"}
        with Flink(tmp_path / "old", **OLD_FLINK, **old_code) as flink:
            monitor = Monitor(*job, *flink.flags, program=command).start(wait=False)
            try:
                monitor.until(lambda: len(monitor.output.windows) == 2, 240)
                savepoint = flink.stop_with_savepoint(flink.running_job())
            finally:
                monitor.kill()
        kafka.produce(topic, lines[250:])
        with Flink(tmp_path / "new", **OLD_FLINK) as flink:
            monitor = Monitor(*job, *flink.flags, "--savepoint_path", savepoint).start(wait=False)
            try:
                live = monitor.output
                monitor.until(lambda: len(live.windows) == 5 and list(live.path.glob("scores/*")), 240)
                monitor.until(lambda: monitor.scored() == len(lines), 120)
                assert flink.checkpoints(flink.running_job())["restored"] == 1
            finally:
                monitor.kill()
    assert_close(cut_like(live.windows[0], live.windows), cut_like(live.windows[0], replay.windows[:5]))
    assert live.story == replay.story
    assert live.alerts[1]["data"]["firing_id"] == live.alerts[0]["id"]
    assert live.scores["id"] == replay.scores["id"]


@pytest.mark.parametrize("before", ["the release", "another model"])
def test_a_new_job_takes_over_the_positions_and_alarms_of_a_stopped_one(world, retrained, tmp_path, before):
    data, program, cluster = stream([0, 1.0, 1.0, 1.0, 0, 0, 0]), {}, {"JAVA_TIER": "1"}
    if before == "the release":
        program = {"program": (command := released(tmp_path / "release"))}
        world = with_its_reference(command, world, tmp_path / "reference")
        cluster = OLD_FLINK | {"PYTHONPATH": command[1].partition("=")[2], "PYTHONSAFEPATH": "1"}
    lines, options = as_json(data), ["--idle-timeout", "1h", "--checkpointing_interval", "2000"]
    with Kafka(tmp_path / "kafka") as kafka:
        kafka.produce(topic := kafka.topic(), lines[:250])
        with Flink(tmp_path / "old", **cluster) as flink:
            old = Monitor(world.flags, kafka.address(topic), tmp_path / "a", *options, *flink.flags, **program)
            try:
                old.start(wait=False).until(lambda: len(old.output.windows) == 2 and old.output.alerts, 300)
                flink.stop_with_savepoint(flink.running_job())
            finally:
                old.kill()
        kafka.produce(topic, lines[250:])
        with Flink(tmp_path / "new", JAVA_TIER="1") as flink:
            pair, options = world if program else retrained, [*options, *flink.flags, "--state-in", old.output.path]
            new = Monitor(pair.flags, kafka.address(topic), tmp_path / "b", *options).start(wait=False)
            try:
                new.until(lambda: len(new.output.windows) == 4 and scored(old) + scored(new) >= len(lines), 300)
            finally:
                new.kill()
    first, second = old.output, new.output
    assert [row["count"] for row in first.windows + second.windows] == [100] * 6
    assert first.story + second.story == [("shift", "firing", 1), ("shift", "resolved", 5)]
    assert second.alerts[0]["data"]["firing_id"] == first.alerts[0]["id"]
    assert sorted((first.scores["id"] if scored(old) else []) + second.scores["id"]) == sorted(data["id"].to_pylist())
