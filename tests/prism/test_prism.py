"""The streaming job on Prism, Beam's own local runner. `make test-prism` builds it and gives this test its network."""

import os
import socket
import subprocess

import pytest

from tests import damaged
from tests.live.monitor import Monitor
from tests.live.servers import Kafka, free_port, wait_for
from tests.support import assert_close


@pytest.fixture
def prism(tmp_path):
    # Prism listens on every interface, and has no option against that.
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this with `make test-prism`."
    port = free_port()
    with (tmp_path / "prism.log").open("wb") as log:
        command = [os.environ["PRISM"], f"--job_port={port}", "--serve_http=false"]
        process = subprocess.Popen(command, stdout=log, stderr=log)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening)
        yield ["--runner", "PortableRunner", "--job_endpoint", f"localhost:{port}", "--environment_type", "LOOPBACK"]
    finally:
        process.kill()
        process.wait()


def test_windows_close_while_the_source_runs_and_equal_those_of_the_files(world, prism, tmp_path):
    expected = damaged.bounded(world, tmp_path)
    with Kafka(tmp_path / "kafka") as kafka:
        kafka.produce(topic := kafka.topic(), damaged.lines())
        monitor = Monitor(world.flags, kafka.address(topic), tmp_path / "out", *prism, *damaged.FLAGS).start(wait=False)
        live = monitor.output
        try:
            monitor.until(
                lambda: [*map(len, damaged.comparable(live.windows, live.alerts))] == [*map(len, expected)], 90
            )
            assert_close(damaged.comparable(live.windows, live.alerts), expected)
            monitor.until(lambda: list(live.path.glob("scores/*")) and monitor.scored() == len(damaged.lines()) - 60)
        finally:
            monitor.kill()
