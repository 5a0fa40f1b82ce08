"""The README's commands and the manual's examples, run as they are written. So are those of release 0.2.0."""

import html
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager

from tests.manual import flags
from tests.released import unpack
from tests.support import CENTRES, WIDTH, records

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted([*(ROOT / "docs").glob("*.md"), *(ROOT / "benchmarks").rglob("*.md")])]


def unnamed(text):
    """Drop the part of a monitor's name that differs from one machine and folder to the next."""
    return re.sub(r"tu-drift-[\w.-]+ \(", "tu-drift (", text)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", unnamed(page.read_text()), re.S)


def run(*command, cwd, quiet=False):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, cwd=cwd, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not (quiet and done.stderr)
    return unnamed(done.stdout)


def run_cell(code, folder):
    """Return the outputs of a notebook's cell, from this environment's own kernel on loopback."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    kernel = AsyncKernelManager(ip="127.0.0.1", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    nbclient.NotebookClient(notebook, kernel, timeout=600).execute(cwd=folder, cleanup_kc=True)
    return notebook.cells[0].outputs


@pytest.fixture(scope="module", params=["today", pytest.param("0.2.0", marks=pytest.mark.slow)])
def manual(request, tmp_path_factory):
    """The folder with a manual's README.md and docs."""
    if request.param == "today":
        return ROOT
    return unpack(tmp_path_factory.mktemp("manual"), request.param, "README.md", "docs")


@pytest.fixture
def demo_copy(demo, tmp_path):
    """The demo's folder, without what other examples have written there."""
    return shutil.copytree(demo[0], tmp_path / "tu-demo")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Run what `make demo` does once all is installed, but outside the checkout."""
    command, folder = blocks(ROOT / "README.md", "sh")[0].splitlines()[0], tmp_path_factory.mktemp("demo")
    recipe = run("sh", "-c", f"{command.partition('#')[0]} --dry-run --silent VENV={sys.prefix}", cwd=ROOT)
    return folder / "tu-demo", run("sh", "-c", recipe.splitlines()[-1], cwd=folder, quiet=True)


def test_the_demo_catches_its_shift_and_ends_with_the_report(demo):
    folder, printed = demo
    assert re.search(r"firing .*12:06:00Z.*Critical: `packing_minutes` is above .*\n.*resolved", printed)
    assert printed.splitlines()[-1] == f"Wrote the report to {folder / 'report.html'}"
    assert (folder / "report.html").read_text().count(">packing_minutes <b>") == 10


def test_getting_started_prints_what_it_shows(manual, demo_copy):
    """Three dots stand for any text. Figures may differ a little, since the network is trained on the spot."""
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(manual / "docs/start.md", "console")), re.M)
    assert len(steps) == 5
    for command, shown in steps:
        parts = re.split(r"(\d+\.\d+|\d+(?= flagged))", shown)
        pattern = r"([\d.]+)".join(".*?".join(map(re.escape, re.split(r"\.\.\.\n?", part))) for part in parts[::2])
        found = re.fullmatch(pattern, printed := run("sh", "-c", command, cwd=demo_copy), re.S)
        assert found, printed
        assert list(map(float, found.groups())) == pytest.approx(list(map(float, parts[1::2])), rel=0.03, abs=0.03)


def test_the_page_of_flags_is_that_of_the_command():
    assert flags.PAGE.read_text() == flags.text(), "Run: python -m tests.manual.flags"


@pytest.mark.slow
def test_a_keras_model_and_csv_files_lead_to_an_alarm_and_its_report(manual, tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([WIDTH]), keras.layers.Dense(16, "relu"), keras.layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    x = records(2000, 1)
    model.fit(x, np.linalg.norm(x[:, None] - CENTRES, axis=2).argmin(axis=1), epochs=2, verbose=0)
    model.save(tmp_path / "model.keras")
    live = np.concatenate([records(900, 3), records(300, 4, shift=2)])
    for name, values in (("train", x), ("held_out", records(2000, 2)), ("live", live)):
        frame = pandas.DataFrame(values).add_prefix("feature_")
        frame["timestamp"] = pandas.date_range("2025-01-01", periods=len(frame), freq="s")
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    run("sh", "-ec", blocks(manual / "README.md", "sh")[1], cwd=tmp_path)
    page = " ".join((tmp_path / "out/report.html").read_text().split())
    assert "1 alarm is firing: shift since 2025-01-01 00:15 UTC." in page


def test_the_python_examples_print_what_they_say(manual, demo_copy):
    """Each runs with names of its own. A comment that begins with an arrow is the start of a line that it prints."""
    examples = blocks(manual / "docs/python.md", "python")
    script = "".join(f"exec({example!r}, {{}})\n" for example in examples)
    printed = run(sys.executable, "-c", script, cwd=demo_copy).splitlines()
    for example in examples:
        expected = re.findall(r"# → (.*)", example)
        assert expected, example
        assert all(any(line.startswith(start) for line in printed) for start in expected), (expected, printed)


def test_the_first_python_example_shows_an_alert_and_the_report_in_a_notebook(demo_copy):
    example = blocks(ROOT / "docs/python.md", "python")[0]
    outputs = run_cell(example, demo_copy)
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert re.search(r"shift alarm.*`packing_minutes`", printed), printed
    (result,) = (output.data for output in outputs if output.output_type == "execute_result")
    page = html.unescape(re.fullmatch(r'<iframe sandbox="" [^>]*srcdoc="([^"]*)"></iframe>', result["text/html"])[1])
    assert re.search(r"<h1>\s*\d+ alarms? .*<code>packing_minutes</code>", page, re.S)
    assert len(result["text/plain"]) < 100


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], path
