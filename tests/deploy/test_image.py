"""The Dockerfile, built by buildah. The bases are stand-ins: this machine's system, and scripts for the launchers."""

import os
import re
import shutil
import sys
from importlib.metadata import version

import pytest

from tests.deploy.test_containers import DEPLOY, ROOT, instructions, run

TOOLS = ROOT / ".cache" / "buildah"
SYSTEM = [f"--volume={path}:{path}:ro" for path in {"/usr", "/etc/ssl", sys.base_prefix}]
LIMITS = ["--isolation=chroot", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
LAUNCHER = '#!/bin/sh\nexec python "$FLEX_TEMPLATE_PYTHON_PY_FILE" "$@"\n'
PARAMETERS = """
    --model=gs://b/model --reference=gs://b/reference --output=gs://b/out --follow=true
    --input=pubsub://a-project/subscriptions/records --alerts=pubsub://a-project/topics/alerts
    --runner=DataflowRunner --project=a-project --region=europe-west1 --temp_location=gs://bucket/t
    --dry_run --no_auth
"""


@pytest.fixture
def buildah(tmp_path):
    if not TOOLS.exists():
        run("micromamba", "create", "--yes", "--prefix", TOOLS, "--channel", "conda-forge", "buildah", "netavark")
    (tmp_path / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    storage = "--storage-driver=vfs", f"--root={tmp_path / 'store'}", f"--runroot={tmp_path / 'run'}"
    helpers = {"CONTAINERS_HELPER_BINARY_DIR": str(next(TOOLS.rglob("netavark")).parent)}

    def call(command, *arguments, offline=False):
        policy = [f"--signature-policy={tmp_path / 'policy.json'}"] * (command in ("from", "commit", "build"))
        whole = *["unshare", "--net"] * offline, TOOLS / "bin/buildah", *storage, command, *policy, *arguments
        return run(*whole, env=os.environ | helpers).strip()

    yield call
    shutil.rmtree(tmp_path / "store")  # Gigabytes, which pytest would keep.


def make_bases(buildah, folder):
    for name in ("opt/apache/beam/boot", "opt/google/dataflow/python_template_launcher"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(LAUNCHER)
        (folder / name).chmod(0o755)
    (system := folder / "system").mkdir()
    for name in ("tmp", "etc"):
        (system / name).mkdir()
    (system / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/sh\n")  # Beam names a job after its user.
    for name in ("bin", "lib", "lib64"):
        (system / name).symlink_to(f"usr/{name}")
    run(sys.executable, "-m", "venv", system / "python")
    *launchers, base = [text.split()[0] for instruction, text in instructions() if instruction == "FROM"]
    installers = [f"--env={name}={os.environ[name]}" for name in os.environ if re.match("PIP_|UV_|SSL_CERT", name)]
    for name, source, target in [*((name, folder / "opt", "/opt") for name in launchers), (base, system, "/")]:
        buildah("copy", container := buildah("from", "scratch"), source, target)
        buildah("config", "--env=PATH=/python/bin:/usr/bin", *installers, container)
        buildah("commit", "--rm", container, name)


def test_the_image_has_a_working_command_and_an_entry_point_that_translates_a_job(buildah, tmp_path):
    make_bases(buildah, tmp_path)
    buildah(
        "build", "--pull=never", "--network=host", *LIMITS, *SYSTEM, "--file", DEPLOY / "Dockerfile", "--tag=tu", ROOT
    )
    container = buildah("from", "--pull=never", *LIMITS, "tu")

    def inside(*command):
        return buildah("run", "--isolation=chroot", "--network=host", *SYSTEM, container, "--", *command, offline=True)

    assert version("tu-drift") in inside("tu", "--version")
    entry_point = buildah("inspect", "--format={{index .OCIv1.Config.Entrypoint 0}}", container)
    assert "The job translates" in inside("env", "NO_GCE_CHECK=true", entry_point, *PARAMETERS.split())
    assert inside("python", "-c", "import boto3, confluent_kafka, onnxruntime; print('loaded')") == "loaded"
