"""A Flink job of release 0.1.0, stopped with a savepoint and taken up by this code."""

from tests.deploy.cluster import Flink
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tests.released import released
from tests.support import as_json, assert_close, save, stream


def test_a_savepoint_of_the_release_restores_with_its_open_window_and_its_alarm(world, tmp_path):
    command, data = released(tmp_path / "release"), stream([0, 1.0, 1.0, 0, 0, 0])
    replay, lines = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "replay"), as_json(data)
    options = ["--idle-timeout", "1h", "--checkpointing_interval", "2000"]
    with Kafka(tmp_path / "kafka") as kafka:
        kafka.produce(topic := kafka.topic(), lines[:250])
        job = [world.flags, kafka.address(topic), tmp_path / "out", *options]
        old_code = {"PYTHONPATH": command[1].partition("=")[2], "PYTHONSAFEPATH": "1"}
        with Flink(tmp_path / "old", JAVA_TIER="1", **old_code) as flink:
            monitor = Monitor(*job, *flink.flags, program=command).start(wait=False)
            try:
                monitor.until(lambda: len(monitor.output.windows) == 2, 240)
                savepoint = flink.stop_with_savepoint(flink.running_job())
            finally:
                monitor.kill()
        kafka.produce(topic, lines[250:])
        with Flink(tmp_path / "new", JAVA_TIER="1") as flink:
            monitor = Monitor(*job, *flink.flags, "--savepoint_path", savepoint).start(wait=False)
            try:
                live = monitor.output
                monitor.until(lambda: len(live.windows) == 5 and list(live.path.glob("scores/*")), 240)
                monitor.until(lambda: monitor.scored() == len(lines), 120)
                assert flink.checkpoints(flink.running_job())["restored"] == 1
            finally:
                monitor.kill()
    assert_close(live.windows, replay.windows[:5])
    assert live.story == replay.story
    assert live.alerts[1]["data"]["firing_id"] == live.alerts[0]["id"]
    assert live.scores["id"] == replay.scores["id"]
