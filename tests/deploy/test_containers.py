"""The image, the compose file and the Kubernetes manifest, as far as they can be checked without a container engine."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from tu_pipelines import cli
from tu_pipelines.launch.launcher import Launcher

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"

# Runs a script as `python SCRIPT` does, but ends it before it can look a name up or connect.
OFFLINE = """
import os, runpy, sys
sys.addaudithook(lambda event, _: event in ("socket.getaddrinfo", "socket.connect") and os._exit(9))
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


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


def replay(image, environment):
    """Carry out the Dockerfile's own copies and commands below a folder, and return its variables."""
    context = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    folder, variables = image, {}
    for instruction, text in instructions():
        if instruction == "WORKDIR":
            folder = image / text.lstrip("/")
            folder.mkdir(parents=True, exist_ok=True)
        elif instruction == "COPY" and not text.startswith("--from"):
            *sources, target = shlex.split(text)
            for source in sources:
                assert source in context
                if (ROOT / source).is_dir():
                    shutil.copytree(ROOT / source, folder / target, ignore=shutil.ignore_patterns("__pycache__"))
                else:
                    shutil.copy(ROOT / source, folder / target)
        elif instruction == "RUN":  # Without the image's variables, which turn the installers' caches off.
            run("sh", "-c", text, cwd=folder, env=environment)
        elif instruction in ("ARG", "ENV"):
            variables |= flags(shlex.split(text))
    return variables


def test_the_images_install_steps_give_a_working_command_and_launcher(tmp_path):
    image, venv = tmp_path / "image", tmp_path / "venv"
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment |= {"PATH": f"{venv / 'bin'}{os.pathsep}{os.defpath}", "NO_GCE_CHECK": "true"}
    try:
        run(sys.executable, "-m", "venv", venv)
        variables = replay(image, environment)
        for source in ("tu_transforms", "pipelines"):
            shutil.rmtree(image / "opt" / "tu-drift" / source)
        inside = {"cwd": image, "env": environment}
        assert version("tu-drift") in run("tu", "--version", **inside)
        script = variables["FLEX_TEMPLATE_PYTHON_PY_FILE"].replace("${TEMPLATE}", variables["TEMPLATE"])
        parameters = """
            --model=gs://b/model --reference=gs://b/reference --output=gs://b/out --follow=true
            --input=pubsub://a-project/subscriptions/records --alerts=pubsub://a-project/topics/alerts
            --runner=DataflowRunner --project=a-project --region=europe-west1 --temp_location=gs://bucket/t
            --dry_run --no_auth
        """
        assert "The job translates" in run(
            "python", "-c", OFFLINE, image / script.lstrip("/"), *parameters.split(), **inside
        )
        run("python", "-c", "import confluent_kafka, tu_transforms.model.model", **inside)
    finally:
        shutil.rmtree(venv, ignore_errors=True)  # Gigabytes, which pytest would keep.
