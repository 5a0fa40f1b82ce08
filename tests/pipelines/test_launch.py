"""What is checked before a job reaches a cluster, and what the compose file's monitor does at each start."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import pytest
import yaml
from apache_beam.transforms.environments import DockerEnvironment

from tests.connectors.broker import topic_of
from tests.formats.steps import MESSAGES, Job
from tests.support import Output, story
from tu_pipelines import cli
from tu_pipelines.launch import image
from tu_pipelines.launch.launcher import Launcher
from tu_pipelines.monitor import cluster
from tu_pipelines.monitor.config import MonitorConfig
from tu_transforms.beam.streaming.outputs import write_window
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.errors import SettingsError
from tu_transforms.runs import takeover
from tu_transforms.runs.plans import Progress

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.parametrize("flag", ["--sdk_container_image", "--environment_config"])
def test_a_launcher_with_another_beam_or_python_than_the_image_is_stopped(monkeypatch, flag):
    def launch(name):
        Launcher(["--runner=PortableRunner", "--environment_type=DOCKER", f"{flag}={name}"])

    python = f"python3.{sys.version_info.minor}"
    launch(DockerEnvironment.default_docker_image())
    with pytest.raises(SettingsError, match=r"Launch from Python 3\.10"):
        launch("tu-drift:python3.10")
    monkeypatch.setattr(beam, "__version__", "2.99.0")
    with pytest.raises(SettingsError, match=f"apache-beam=={image.BEAM}"):
        launch(f"tu-drift:{python}")
    launch(f"tu-drift:{python}-beam2.99.0")


def test_the_launcher_knows_the_versions_of_the_dockerfile():
    found = re.search(r"FROM apache/beam_python(.+)_sdk:(\S+)", (DEPLOY / "Dockerfile").read_text())
    assert found.groups() == (image.PYTHON, image.BEAM)


def test_the_compose_files_monitor_goes_on_from_its_last_start(world, tmp_path, monkeypatch):
    monitor = yaml.safe_load((DEPLOY / "compose.yaml").read_text().replace("$$", "$"))["services"]["monitor"]
    monkeypatch.setattr(takeover, "_QUIET_SECONDS", 0)

    def start(address):
        """Do all that the container's command does before it hands the job to Flink."""
        printing = [part.replace("exec tu", "sleep 1; printf '%s\\n'") for part in monitor["entrypoint"]]
        places = os.environ | {"RUNS": str(tmp_path)}
        name, *flags = subprocess.check_output([*printing, *monitor["command"]], env=places, text=True).splitlines()
        given = cli.tu.commands[name].make_context(name, flags).params
        launcher = Launcher(given.pop("beam_args"))
        config = MonitorConfig(**given | world.paths | {"inputs": [str(address)], "window": "1m"})
        return config.folder, *cluster._prepare(config, launcher)

    with topic_of(MESSAGES[:140]) as address, contextlib.closing(Topic(address, "g")) as topic:
        first, job, _ = start(address)
        steps = Job(world, first.path, {})
        steps.planner.next([topic], Progress())
        write_window(steps.close(MESSAGES[:140], 1), first)
        second, next_job, state = start(address)
    assert story(Output(Path(first.path)).alerts) == [("shift", "firing", 1)]
    assert second != first and next_job.policy.name == job.policy.name
    assert [kind for kind, *_ in next_job.start.firing()] == ["shift"]
    assert state.replay["begun"]["0"] == 140
