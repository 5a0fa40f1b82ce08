"""The package as users get it, in clean environments outside the checkout. The git address gives the last commit."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def run(*command, cwd=None, status=0):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "VIRTUAL_ENV"))}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def python(version):
    """Find an interpreter on the PATH, or among pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for minor in (11,) if version == "oldest" else (13, 12):
        for found in (shutil.which(f"python3.{minor}"), *pyenv.glob(f"versions/3.{minor}.*/bin/python")):
            if found and subprocess.run([found, "--version"], capture_output=True).returncode == 0:
                return found
    pytest.fail("Put Python 3.11, and 3.12 or 3.13, on the PATH.")


def package(source, folder):
    if source == "git":
        return f"git+{ROOT.as_uri()}"
    run(UV, "build", "--out-dir", folder / "dist", ROOT)  # It builds the wheel from the source archive.
    return next((folder / "dist").glob("*.whl"))


@pytest.mark.parametrize("version", ["oldest", "later"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_and_a_missing_extra_gives_its_command(tmp_path, source, version):
    folder = tmp_path / "environment"
    run(UV, "venv", "--python", python(version), folder)
    install = [UV, "pip", "install", "--python", folder, "--constraint", ROOT / "constraints.txt"]
    run(*install, "--refresh-package", "tu-drift", package(source, tmp_path), cwd=tmp_path)
    tu = folder / "bin/tu"
    assert "1 fired, 0 still firing" in (printed := run(tu, "demo", cwd=tmp_path))
    assert "WARNING" not in printed
    assert "1 alarm fired and has ended" in (tmp_path / "tu-demo/report.html").read_text()

    assert "pip install 'tu-drift[gcp]'" in run(tu, "alerts", "pubsub://project/subscriptions/name", status=2)
    monitor = ["monitor", "--model", "model", "--reference", "reference", "--output", "out", "--follow"]
    advice = run(tu, *monitor, "--input", "kafka://127.0.0.1:9/records", cwd=tmp_path / "tu-demo", status=2)
    run(*install, *shlex.split(re.search(r"pip install (\S+)", advice)[1]), cwd=tmp_path)
    run(folder / "bin/python", "-c", "import confluent_kafka")
    shutil.rmtree(folder)
