"""The package as users get it, in clean environments outside the checkout. The git address gives the last commit."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def run(*command, cwd=None, status=0):
    inherited = ("PYTHON", "VIRTUAL_ENV", "MAKE", "VENV")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(inherited)}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def python(version):
    """Find an interpreter on the PATH, or among pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for minor in (11,) if version == "oldest" else (14, 13, 12):
        for found in (shutil.which(f"python3.{minor}"), *pyenv.glob(f"versions/3.{minor}.*/bin/python")):
            if found and subprocess.run([found, "--version"], capture_output=True).returncode == 0:
                return found
    pytest.fail("Put Python 3.11, and one from 3.12 to 3.14, on the PATH.")


def package(source, folder):
    if source == "git":
        return f"git+{ROOT.as_uri()}"
    run(UV, "build", "--out-dir", folder / "dist", ROOT)  # It builds the wheel from the source archive.
    return next((folder / "dist").glob("*.whl"))


@pytest.mark.parametrize("version", ["oldest", "later"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_and_the_readme_run_and_a_missing_extra_gives_its_command(tmp_path, source, version):
    folder = tmp_path / "environment"
    run(UV, "venv", "--python", python(version), folder)
    install = [UV, "pip", "install", "--python", folder, "--constraint", ROOT / "constraints.txt"]
    run(*install, "--refresh-package", "tu-drift", package(source, tmp_path), cwd=tmp_path)
    tu = folder / "bin/tu"
    assert "1 fired, 0 still firing" in (printed := run(tu, "demo", cwd=tmp_path))
    assert "WARNING" not in printed
    assert "packing_minutes" in (tmp_path / "tu-demo/report.html").read_text()
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] in run(tu, "--version")

    readme = (ROOT / "README.md").read_text()
    run(*install, *shlex.split(re.search(r"activate` and `pip install (.*?)`", readme)[1]), cwd=ROOT)
    lines = re.search(r"```python\n(.*?)```", readme, re.S)[1]
    assert "Critical: `packing_minutes`" in run(folder / "bin/python", "-c", lines, cwd=tmp_path / "tu-demo")

    assert "pip install 'tu-drift[gcp]'" in run(tu, "alerts", "pubsub://project/subscriptions/name", status=2)
    monitor = ["monitor", "--model", "model", "--reference", "reference", "--output", "out", "--follow"]
    advice = run(tu, *monitor, "--input", "kafka://127.0.0.1:9/records", cwd=tmp_path / "tu-demo", status=2)
    run(*install, *shlex.split(re.search(r"pip install (\S+)", advice)[1]), cwd=tmp_path)
    run(folder / "bin/python", "-c", "import confluent_kafka")
    shutil.rmtree(folder)


@pytest.mark.parametrize("version", ["oldest", "later"])
def test_make_demo_installs_only_the_product_and_the_tests_can_follow(tmp_path, version):
    clone = tmp_path / "clone"
    run("git", "clone", ROOT, clone)
    assert "1 fired, 0 still firing" in run("make", "demo", f"PYTHON={python(version)}", cwd=clone)
    assert "packing_minutes" in (clone / "tu-demo/report.html").read_text()
    assert not (clone / ".venv/bin/pytest").exists()

    # The environment keeps its Python, so the one that is named now is never called.
    printed = run("make", "test", "PYTHON=false", "PYTEST_ADDOPTS=tests/pipelines/test_evaluate.py", cwd=clone)
    assert " passed" in printed
    shutil.rmtree(clone)


@pytest.mark.parametrize("minor", [10, 15])
def test_make_demo_names_the_pythons_that_tensorflow_serves(tmp_path, minor):
    other = tmp_path / "python"
    other.write_text(f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = (3, {minor}, 0); $2"\n')
    other.chmod(0o755)
    printed = run("make", "demo", f"PYTHON={other}", f"VENV={tmp_path / 'environment'}", cwd=ROOT, status=2)
    assert "need Python 3.11 to 3.14" in printed
    assert not (tmp_path / "environment").exists()
