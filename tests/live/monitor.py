"""`tu monitor --follow` as a process of its own."""

import contextlib
import json
import signal
import subprocess
import sys

import pyarrow.parquet as pq

from tests.live.servers import wait_for
from tests.support import Output


class Monitor:
    def __init__(self, flags, source, output, *more, program=(sys.executable, "-m", "tu_pipelines")):
        self.output, self.log = Output(output), output.with_suffix(".log")
        arguments = ["monitor", *flags, "--input", source, "--output", output, "--follow", *more]
        self.command = [*program, *map(str, arguments)]

    def start(self, wait=True):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        if wait:
            self.until(lambda: "Following" in self.log.read_text(), 120)
        return self

    def until(self, condition, timeout=60):
        def met():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        return wait_for(met, timeout)

    def read(self):
        with contextlib.suppress(FileNotFoundError):
            return json.loads((self.output.path / "_state.json").read_text())["totals"].get("read", 0)
        return 0

    def scored(self):
        return pq.read_table(self.output.path / "scores", columns=["id"]).num_rows

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log.read_text()
        return self.output

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
