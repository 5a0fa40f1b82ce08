"""The README's commands and the manual's examples, run as they are written. So are those of release 0.2.0."""

import contextlib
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
import yaml
from confluent_kafka import Consumer, TopicPartition
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager

from tests.connectors.broker import topic_of
from tests.formats.steps import save_lines
from tests.manual import flags
from tests.released import released, unpack
from tests.support import CENTRES, WIDTH, Output, World, records, tu
from tu_pipelines.commands.demo import run as run_demo
from tu_transforms import Monitor, Reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted([*(ROOT / "docs").glob("*.md"), *(ROOT / "benchmarks").rglob("*.md")])]
INCIDENT = [
    ("shift/column=packing_minutes", "tu.alarm.firing", "critical", "2025-03-29T12:00:00Z"),
    ("shift/column=packing_minutes", "tu.alarm.resolved", "critical", "2025-03-30T00:00:00Z"),
]


def unnamed(text):
    """Drop the part of a monitor's name that differs from one machine and folder to the next."""
    return re.sub(r"tu-drift-[\w.-]+ \(", "tu-drift (", text)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", unnamed(page.read_text()), re.S)


def told(output):
    alerts = Output(output).alerts
    return [(one["subject"], one["type"], one["data"]["severity"], one["data"]["window"]["start"]) for one in alerts]


def assert_says(printed, shown):
    """Three dots stand for any text. Figures may differ a little, since the network is trained on the spot."""
    parts = re.split(r"(\d+\.\d+|[\d,]+(?= flagged)|\d+(?=% to))", shown)
    pattern = r"([\d.,]+)".join(".*?".join(map(re.escape, re.split(r"\.\.\.\n?", part))) for part in parts[::2])
    found = re.fullmatch(pattern, printed, re.S)
    assert found, printed
    given, expected = ([float(text.replace(",", "")) for text in texts] for texts in (found.groups(), parts[1::2]))
    assert given == pytest.approx(expected, rel=0.03, abs=0.03)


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


@pytest.fixture(scope="module")
def its_demo(manual, request, tmp_path_factory):
    """The folder that the demo of the manual's own release writes."""
    if manual == ROOT:
        return request.getfixturevalue("demo")[0]
    folder = tmp_path_factory.mktemp("released")
    run(*released(folder / "code", "0.2.0"), "demo", cwd=folder)
    return folder / "tu-demo"


@pytest.fixture
def demo_copy(its_demo, tmp_path):
    """That folder, without what other examples have written there."""
    return shutil.copytree(its_demo, tmp_path / "tu-demo")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Run what `make demo` does once all is installed, but outside the checkout."""
    command, folder = blocks(ROOT / "README.md", "sh")[0].splitlines()[0], tmp_path_factory.mktemp("demo")
    recipe = run("sh", "-c", f"{command.partition('#')[0]} --dry-run --silent VENV={sys.prefix}", cwd=ROOT)
    return folder / "tu-demo", run("sh", "-c", recipe.splitlines()[-1], cwd=folder, quiet=True)


def test_the_demo_is_quiet_until_its_column_breaks_and_ends_with_the_report(demo):
    folder, printed = demo
    assert told(folder / "monitor") == INCIDENT
    assert "Critical: `packing_minutes` is above" in printed
    assert printed.splitlines()[-1] == f"Wrote the report to {folder / 'report.html'}"
    assert "packing_minutes" in (folder / "report.html").read_text()


def test_the_demos_weather_raises_alarms_with_a_reference_that_has_no_times(demo):
    """So the quiet is the monitor's doing, and not that of a stream that stands still."""
    train, held_out, live = (
        pandas.read_parquet(demo[0] / f"{name}.parquet") for name in ("train", "held_out", "stream")
    )
    train, held_out = train.drop(columns="timestamp"), held_out.drop(columns="timestamp")
    monitor = Monitor(demo[0] / "model", Reference.fit(demo[0] / "model", train, calibration=held_out), window="3h")
    assert monitor.observe(live[live["timestamp"] < "2025-03-29"]).alerts


@pytest.mark.slow
def test_the_demo_is_quiet_on_other_seeds_and_can_run_again_in_its_folder(tmp_path):
    """Now and then a week drifts further than the four before it, which earns a warning."""
    stories = []
    for seed in range(1, 9):
        run_demo(str(tmp_path), lambda arguments: tu(*arguments), seed=seed)
        stories.append(told(tmp_path / "monitor"))
    assert all([alert for alert in story if alert[2] == "critical"] == INCIDENT for story in stories), stories
    assert stories.count(INCIDENT) >= 6, stories


@pytest.mark.slow
def test_the_compose_files_producer_plays_the_demos_incident_once(demo, tmp_path):
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    (window,) = (flag for flag in services["monitor"]["command"] if flag.startswith("--window"))
    live = pandas.read_parquet(demo[0] / "stream.parquet")
    with topic_of([live[:1].to_json(orient="records", date_format="iso", lines=True).encode()]) as address:
        (script,) = services["producer"]["command"]
        script = script.replace("kafka:19092", address.brokers).replace("/data/demo", str(demo[0]))
        for _ in range(2):
            run(sys.executable, "-c", f"import time; time.sleep = lambda seconds: None\n{script}", cwd=tmp_path)
        with contextlib.closing(Consumer({"bootstrap.servers": address.brokers, "group.id": "g"})) as consumer:
            consumer.assign([TopicPartition("records", 0, 0)])
            messages = [message.value().strip() for message in consumer.consume(len(live) + 1, timeout=10)]
    world = World(demo[0] / "model", demo[0] / "reference", None, None)
    output = world.run(save_lines(messages, tmp_path / "in" / "a.jsonl"), tmp_path / "out", window)
    assert output.scores["id"] == sorted(live["id"])
    assert told(output.path) == INCIDENT


def test_getting_started_prints_what_it_shows(manual, demo_copy):
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(manual / "docs/start.md", "console")), re.M)
    assert len(steps) == 5
    for command, shown in steps:
        assert_says(run("sh", "-c", command, cwd=demo_copy), shown)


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
    live = records(1200, 3)
    live[900:, 4] *= 100
    for name, values in (("train", x), ("held_out", records(2000, 2)), ("live", live)):
        frame = pandas.DataFrame(values).add_prefix("feature_")
        frame["timestamp"] = pandas.date_range("2025-01-01", periods=len(frame), freq="s")
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    printed = run("sh", "-ec", blocks(manual / "README.md", "sh")[1], cwd=tmp_path)
    assert "Critical: `feature_4`" in printed
    assert told(tmp_path / "out") == [("shift/column=feature_4", "tu.alarm.firing", "critical", "2025-01-01T00:15:00Z")]
    assert "feature_4" in (tmp_path / "out/report.html").read_text()


def test_the_python_examples_print_what_they_say(manual, demo_copy):
    """Each runs with names of its own. A comment that begins with an arrow is the start of a line that it prints."""
    examples = blocks(manual / "docs/python.md", "python")
    script = "".join(f"exec({example!r}, {{}})\n" for example in examples)
    printed = run(sys.executable, "-c", script, cwd=demo_copy).splitlines()
    for example in examples:
        expected = re.findall(r"# → (.*)", example)
        assert expected, example
        assert all(any(line.startswith(start) for line in printed) for start in expected), (expected, printed)


@pytest.mark.parametrize("name", ["README.md", "docs/python.md"])
def test_the_first_python_example_shows_an_alert_and_the_report_in_a_notebook(demo, name):
    example = blocks(ROOT / name, "python")[0]
    outputs = run_cell(example, demo[0])
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert re.search(r"shift alarm.*`packing_minutes`", printed), printed
    (result,) = (output.data for output in outputs if output.output_type == "execute_result")
    page = html.unescape(re.fullmatch(r'<iframe sandbox=[^>]*srcdoc="([^"]*)"></iframe>', result["text/html"])[1])
    assert "packing_minutes" in page
    assert len(result["text/plain"]) < 100
    if name == "README.md":
        assert len(example.splitlines()) == 10
        assert_says(printed, f"...{' '.join(re.findall(r'^> (.*)', (ROOT / name).read_text(), re.M))}\n")


def test_the_readme_opens_with_the_figures_of_the_streams_that_were_kept_apart():
    def table(page):
        rows = re.search(r"^\|-.*\n((?:\|.*\n)+)", page.read_text().rpartition("## Results")[2], re.M)[1]
        return [[re.findall(r"[\d.]+", cell) for cell in row.split("|")[2:-1]] for row in rows.splitlines()]

    shown, measured = table(ROOT / "README.md"), table(ROOT / "benchmarks/streams/README.md")[:7]
    for column, source in enumerate((1, 3)):
        assert [figure for row in shown for figure in row[column]] == [row[source][0] for row in measured]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], path
