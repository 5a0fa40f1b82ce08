"""The cluster of deploy/flink/cluster.sh, for a test or a benchmark."""

import base64
import collections
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import requests
from apache_beam.coders import VarIntCoder

from tests.live.servers import free_port, wait_for

SCRIPT = Path(__file__).parents[2] / "deploy" / "flink" / "cluster.sh"


class Flink:
    def __init__(self, folder, *flags, **environment):
        self._flags = flags
        self.folder, self.ports = Path(folder), [free_port() for _ in range(4)]
        self._environment = os.environ | {"PYTHON": sys.executable} | environment

    def __enter__(self):
        command = [SCRIPT, "--dir", self.folder, "--ports", ",".join(map(str, self.ports)), *self._flags]
        self.process = subprocess.Popen(command, env=self._environment)

        def ready():
            assert self.process.poll() is None, f"the cluster did not start; see {self.folder}/log"
            return (self.folder / "ready").exists() and self.get("overview").get("slots-total", 0) >= 2

        try:
            wait_for(ready, 600)
        except BaseException:
            self.__exit__()
            raise
        self.flags = [*(self.folder / "ready").read_text().split(), "--parallelism", "2"]
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def get(self, path, **query):
        return requests.get(f"http://127.0.0.1:{self.ports[0]}/{path}", params=query, timeout=30).json()

    def running_job(self):
        return next((job["id"] for job in self.get("jobs")["jobs"] if job["status"] == "RUNNING"), None)

    def checkpoints(self, job):
        return self.get(f"jobs/{job}/checkpoints").get("counts", {"completed": 0, "restored": 0})

    def last_checkpoint(self, job):
        return self.get(f"jobs/{job}/checkpoints")["latest"]["completed"]

    def counters(self, job):
        """Sum our Beam counters over the steps and workers of a job that has ended."""
        totals, reported = collections.Counter(), self.get(f"jobs/{job}/accumulators")["user-task-accumulators"]
        for metric in (metric for found in reported for metric in json.loads(found["value"])["metrics"]["attempted"]):
            if metric["labels"].get("NAMESPACE") == "tu" and metric["labels"]["NAME"] != "last_verdict":
                totals[metric["labels"]["NAME"]] += VarIntCoder().decode(base64.b64decode(metric["payload"]))
        return totals

    def cancel(self):
        for job in self.get("jobs")["jobs"]:
            requests.patch(f"http://127.0.0.1:{self.ports[0]}/jobs/{job['id']}", timeout=30)
        wait_for(lambda: not self.get("overview")["jobs-running"], 60)

    def stop_with_savepoint(self, job):
        """Return the savepoint's path."""
        url = f"http://127.0.0.1:{self.ports[0]}/jobs/{job}/stop"
        request = requests.post(url, json={"drain": False}, timeout=30).json()["request-id"]
        return wait_for(lambda: self.get(f"jobs/{job}/savepoints/{request}").get("operation"), 120)["location"]

    def kill_task_manager(self):
        os.killpg(int((self.folder / "taskmanager-1.pid").read_text()), signal.SIGKILL)
