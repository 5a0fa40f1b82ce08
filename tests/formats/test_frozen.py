"""What earlier versions stored must open whole."""

import json
import re
import shutil
from pathlib import Path

import jsonschema
import pytest

from tests.formats.freeze import DETECTORS, PACKAGE, judged_by_labelled, scores_of, with_sites
from tests.formats.steps import MESSAGES, Job, follow_folder, pubsub_source, read, read_kafka, save_lines
from tests.monitor.log import follow
from tests.support import Output, World, assert_close, records, save, stream, tu
from tu_transforms import Scorer
from tu_transforms.connectors.files.source import FolderSource
from tu_transforms.errors import StorageError
from tu_transforms.model.package import Package
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.runs import takeover
from tu_transforms.runs.plans import Progress, Work
from tu_transforms.scoring.scores import flag_events, read_flagged
from tu_transforms.storage import lock

VERSIONS = sorted(Path(__file__).parent.glob("v[0-9]*"))
LEASES = VERSIONS[:2]
"""Later releases claim a bucket with an empty file."""


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def frozen(request):
    return request.param


@pytest.fixture
def its_world(frozen):
    return World(frozen / "model", frozen / "reference", None, None)


@pytest.fixture
def job(frozen, its_world, tmp_path):
    return Job(its_world, shutil.copytree(frozen / "job", tmp_path / "job"), {})


def test_there_is_a_sample():
    assert VERSIONS


def test_a_reference_gives_the_scores_it_gave(frozen):
    given = Scorer(frozen / "model", frozen / "reference").score(records(5, 3))
    for column, expected in json.loads((frozen / "expected.json").read_text()).items():
        assert given[column].to_pylist() == pytest.approx(expected, rel=1e-3)


def test_an_output_opens(frozen):
    output = Output(frozen / "output")
    assert (len(output.scores["id"]), len(output.windows), len(output.rows("rejected"))) == (120, 2, 1)
    assert output.story == [("shift", "firing", 1)]
    jsonschema.validate(output.alerts[0], json.loads((frozen.parents[2] / "docs/alert.schema.json").read_text()))
    assert OutputFolder(str(output.path)).read_state().monitor.totals["read"] == 121
    cursors = {
        route.split("-")[0]: at for route, at in OutputFolder(str(output.path)).read_deliveries().cursors.items()
    }
    assert cursors == {
        "alerts": {".": {"part-000000.jsonl": 1}},
        "scores": {".": {"part-000000.parquet": sum(output.scores["ood"])}},
    }


def test_a_run_goes_on_from_an_earlier_ones_state(frozen, its_world, tmp_path):
    source = save(stream([None, None, 0, 0]), tmp_path / "in.parquet")
    flags = ["--model", its_world.model, "--reference", its_world.reference, "--state-in", frozen / "output"]
    tu("monitor", *flags, "--input", source, "--output", tmp_path / "out")  # It keeps the name that was stored.
    assert Output(tmp_path / "out").story == [("shift", "resolved", 3)]


def test_a_checkpoint_resumes_with_its_open_window(frozen, its_world, tmp_path):
    output = follow(its_world, shutil.copytree(frozen / "checkpoint", tmp_path / "out"), MESSAGES)
    assert [row["count"] for row in output.windows] == [60] * 4
    assert output.story == [("shift", "firing", 1), ("shift", "resolved", 3)]


def test_an_open_window_keeps_all_its_sums(frozen, job):
    (stored,) = OutputFolder(str(frozen / "followed")).read_state().monitor.open.values()
    (expected,) = job.summarise(MESSAGES[120:140])
    assert (stored.index, stored.reference_id, stored.mark()) == (
        expected.index,
        expected.reference_id,
        expected.mark(),
    )
    known = expected.rows.sums.keys() - ({"cell_levels", "cell_squares"} if frozen in VERSIONS[:2] else set())
    assert_close(*({name: one.rows.sums[name].tolist() for name in known} for one in (stored, expected)))


def test_the_command_resumes_its_checkpoint(frozen, its_world, tmp_path):
    folder = save_lines(MESSAGES[140:], tmp_path / "in" / "b.jsonl")
    output = follow_folder(its_world, folder, shutil.copytree(frozen / "followed", tmp_path / "out"), len(MESSAGES))
    assert [row["count"] for row in output.windows] == [60] * 3
    assert output.story == [("shift", "firing", 1)]


@pytest.mark.parametrize(("name", "records"), [("output", 121), ("followed", 140)])
def test_a_report_opens_an_output(frozen, tmp_path, name, records):
    tu("report", frozen / name, "--output", tmp_path / "report.html")
    page = " ".join(re.sub("<[^>]*>", " ", (tmp_path / "report.html").read_text()).split())
    (alert,) = Output(frozen / name).alerts
    assert re.search(r"shift (in \S+ )?since 2025-03-01 00:01 UTC", page)
    assert f"records {records} " in page
    assert all(f"{layer['name']} effect {round(layer['effect'], 2)}" in page for layer in alert["data"]["layers"])
    assert all(f" {record['id']} " in page for record in alert["data"]["strangest"])


@pytest.mark.parametrize("detector", DETECTORS)
def test_the_other_detectors_give_the_scores_they_gave(frozen, detector):
    given = scores_of(frozen, "full-reference", detector=detector)
    for column, expected in json.loads((frozen / "full-expected.json").read_text())[detector].items():
        assert given[column] == pytest.approx(expected, rel=1e-3)


def test_a_reference_with_windows_and_segments_judges(frozen, tmp_path):
    world = World(frozen / "model", frozen / "full-reference", None, None)
    source = save(with_sites(stream([0, 2.0])), tmp_path / "in.parquet")
    output = world.run(source, tmp_path / "out", "--segment-by", "site")
    assert [row["segment"] for row in output.windows] == [None, "north", "south"] * 2
    assert ("shift", "firing", 1) in output.story


@pytest.mark.parametrize("frozen", VERSIONS[1:], ids=lambda path: path.name)
def test_the_formats_that_came_with_version_2_open(frozen, tmp_path):
    assert_close(judged_by_labelled(frozen, tmp_path), json.loads((frozen / "labelled-expected.json").read_text()))
    assert Package.read(frozen) == PACKAGE
    stopped = RunState(run=Run(window="1m", inputs=["kafka://localhost:1/log"], reference_id="its own"))
    folder = OutputFolder(str(shutil.copytree(frozen / "job", tmp_path / "job")))
    (firing,) = takeover.state_of(folder, stopped).monitor.firing()
    assert firing[0] == "shift"


def test_a_flag_keeps_its_id_and_its_fields(frozen):
    event = json.loads((frozen / "flagged.json").read_text())
    flagged = read_flagged((frozen / "output/scores/part-000000.parquet").read_bytes())
    name = OutputFolder(str(frozen / "output")).read_state().run.name
    again = flag_events(flagged, name)[0]
    assert event["type"] == "tu.record.flagged"
    assert event["data"].items() <= again["data"].items()
    assert (event | {"data": None}).items() <= (again | {"data": None}).items()


def test_a_folder_is_read_on_from_its_positions(frozen, tmp_path):
    (positions,) = OutputFolder(str(frozen / "followed")).read_state().sources.values()
    folder = str(save_lines(MESSAGES[:142], tmp_path / "a.jsonl"))
    assert read(FolderSource(folder, positions=positions | {"source": folder}, settle=0), 2)[0] == [140, 141]


def test_a_topic_is_read_on_from_its_positions(frozen):
    positions = json.loads((frozen / "positions.json").read_text())["kafka"]
    assert read_kafka(MESSAGES[:5], positions, 2)[0] == [3, 4]


def test_a_subscription_drops_the_messages_in_its_positions(frozen):
    positions = json.loads((frozen / "positions.json").read_text())["pubsub"]
    assert read(pubsub_source(["acknowledged", "pending", "new"], positions), 1)[0] == [2]


@pytest.mark.parametrize("frozen", LEASES, ids=lambda path: path.name)
def test_a_lease_holds_until_it_runs_out(frozen, tmp_path, monkeypatch):
    path = str(shutil.copy(frozen / "lease.json", tmp_path / "_lock"))
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1e9)
    with pytest.raises(StorageError, match="Another monitor"), lock.lease(path):
        pass
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
    with lock.lease(path) as check:
        check()


def test_a_plan_is_replayed_and_its_progress_planned_from(frozen, job):
    progress, replayed = Progress.loads((frozen / "job/progress.json").read_text()), job.planner.next([], Progress())
    assert (replayed.work, replayed.after) == ([Work(0, 0, 140, "000000000", None)], progress)
    (work,) = job.plan(MESSAGES, progress).work
    assert (work.start, work.stop, work.closed) == (140, 240, progress.closed)


def test_a_stopped_job_is_taken_over_from_its_plans(job):
    state = takeover.state_of(job.folder, RunState(run=Run(window="1m", inputs=["kafka://localhost:1/log"])))
    assert [source["offsets"]["0"] for source in state.sources.values()] == [0]
    assert state.replay["unwritten"] == [["0", 0, 140, None]]


def newer(content):
    stored = json.loads(content)
    assert "format_version" in stored
    return json.dumps(stored | {"format_version": 99}).encode()


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("job/progress.json", lambda path, job: Progress.loads(path.read_text())),
        ("job/_plans/000000000000.json", lambda path, job: job.planner.next([], Progress())),
    ],
)
def test_a_newer_file_is_refused(frozen, job, tmp_path, name, load):
    (tmp_path / name).write_bytes(newer((frozen / name).read_bytes()))
    with pytest.raises(StorageError, match="version 99"):
        load(tmp_path / name, job)


@pytest.mark.parametrize("frozen", LEASES, ids=lambda path: path.name)
def test_a_newer_lease_is_refused(frozen, tmp_path):
    (tmp_path / "_lock").write_bytes(newer((frozen / "lease.json").read_bytes()))
    with pytest.raises(StorageError, match="version 99"), lock.lease(str(tmp_path / "_lock")):
        pass
