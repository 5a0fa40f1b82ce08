"""The compose file and the Kubernetes manifest, as far as they can be checked without a container engine."""

import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from tu_pipelines import cli
from tu_pipelines.launch.launcher import Launcher

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose_tool():
    prefix = ROOT / ".cache" / "docker-compose"
    if found := shutil.which("docker-compose"):
        return found
    if not any(prefix.glob("**/docker-compose")):
        assert shutil.which("micromamba"), "Install docker-compose, or micromamba so that this test can."
        run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", "docker-compose")
    return next(path for path in sorted(prefix.glob("**/docker-compose")) if path.is_file())


@pytest.fixture(scope="module")
def services():
    return yaml.safe_load(run(compose_tool(), "--file", DEPLOY / "compose.yaml", "config"))["services"]


def instructions():
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [tuple(line.split(maxsplit=1)) for line in lines if line.strip() and not line.startswith("#")]


def flags(command):
    return dict(argument.partition("=")[::2] for argument in command)


def test_compose_publishes_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert ports
    assert all(
        port.startswith("127.0.0.1:") if isinstance(port, str) else port["host_ip"] == "127.0.0.1" for port in ports
    )
    assert all(service.get("network_mode") != "host" for service in services.values())


def test_the_versions_agree(services):
    beam = re.search(r"^apache-beam==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    flink = re.fullmatch(r"flink:(\d+\.\d+)\..*", services["taskmanager"]["image"])[1]
    assert ("FROM", f"apache/beam_python3.11_sdk:{beam} AS beam") in instructions()
    assert services["jobserver"]["image"] == f"apache/beam_flink{flink}_job_server:{beam}"
    assert services["workers"]["image"] == services["monitor"]["image"] == f"tu-drift:{version('tu-drift')}"


def test_the_monitor_of_the_compose_file_has_valid_flags_and_finds_the_others(services):
    name, *arguments = services["monitor"]["command"]
    arguments.append("--output=out")  # Its entry point adds that.
    given = flags(arguments)
    assert not Launcher(cli.tu.commands[name].make_context(name, arguments).params["beam_args"]).in_process
    assert given["--job_endpoint"] == flags(services["jobserver"]["command"])["--job-host"] + ":8099"
    broker = given["--input"].split("/")[2]
    assert f"://{broker}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert services["workers"]["network_mode"] == "service:taskmanager"
    (script,) = services["producer"]["command"]
    compile(script, "producer", "exec")
    assert broker in script


def test_the_manifest_is_the_compose_files_cluster(services):
    manifest = yaml.safe_load((DEPLOY / "flink" / "kubernetes.yaml").read_text())
    assert (manifest["apiVersion"], manifest["kind"]) == ("flink.apache.org/v1beta1", "FlinkDeployment")
    spec = manifest["spec"]
    assert "job" not in spec  # A session cluster, which the job server submits to.
    assert spec["image"] == services["taskmanager"]["image"]
    assert spec["image"].startswith(f"flink:{spec['flinkVersion'][1:].replace('_', '.')}.")

    assert all(isinstance(value, str) for value in spec["flinkConfiguration"].values())
    settings = dict(
        line.split(": ") for line in services["taskmanager"]["environment"]["FLINK_PROPERTIES"].splitlines()
    )
    del settings["jobmanager.rpc.address"]
    assert settings.pop("taskmanager.memory.process.size") == spec["taskManager"]["resource"]["memory"]
    assert settings.items() <= spec["flinkConfiguration"].items()

    (flink,) = spec["podTemplate"]["spec"]["containers"]
    first, pool = spec["taskManager"]["podTemplate"]["spec"]["containers"]
    assert flink["name"] == first["name"] == "flink-main-container"
    assert (pool["image"], pool["args"]) == (services["workers"]["image"], services["workers"]["command"])
    assert (
        flags(services["monitor"]["command"])["--environment_config"]
        == f"localhost:{pool['ports'][0]['containerPort']}"
    )
    (volume,) = spec["podTemplate"]["spec"]["volumes"]
    assert flink["volumeMounts"] == pool["volumeMounts"] == [{"name": volume["name"], "mountPath": "/data"}]
