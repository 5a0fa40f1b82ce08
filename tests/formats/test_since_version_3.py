"""What release 0.3.0 was the first to store must open, resume and be reported on."""

import json
import shutil
from pathlib import Path

import pytest

from tests.connectors import services
from tests.formats.freeze import SAMPLE, judged_by_regression, vectors, watch_vectors, wrong_labels
from tests.formats.steps import MESSAGES, follow_folder, save_lines
from tests.support import Output, World, assert_close, save, stream, tu
from tu_transforms.output.folder import OutputFolder
from tu_transforms.runs import takeover

VERSIONS = sorted(Path(__file__).parent.glob("v[0-9]*"))[2:]


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def frozen(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "frozen")


@pytest.fixture
def its_world(frozen):
    return World(frozen / "model", frozen / "reference", None, None)


@pytest.fixture
def resume(frozen, its_world, tmp_path):
    """Gives an output of `--follow` the rest of its stream."""
    rest = save_lines(MESSAGES[140:], tmp_path / "in" / "b.jsonl")
    return lambda name, *flags: follow_folder(its_world, rest, frozen / name, len(MESSAGES), *flags)


def test_stored_labels_reach_the_records_that_come_after_a_restart(resume, tmp_path):
    (tmp_path / "no-labels").mkdir()
    output = resume("with-labels", "--late-labels", tmp_path / "no-labels")
    measured = output.windows[-1]["measured"]
    assert measured["end"] == output.windows[2]["end"]
    assert measured["labelled"] == 60 and measured["accuracy"] < 0.1
    assert [change for subject, change, _ in output.story if subject == "accuracy"] == ["firing"]


def test_a_stored_request_accepts_its_alarm(resume):
    started, ended = resume("accepted").alerts[:2]
    assert (ended["data"]["firing_id"], ended["data"]["reason"]) == (started["id"], "accepted")


def test_tu_accuracy_goes_on_with_the_alarm_that_it_has_sent(frozen, tmp_path):
    sent = tmp_path / "sent.jsonl"
    check = ["accuracy", frozen / "checked", "--labels", wrong_labels(tmp_path), "--alerts", sent]
    (stored,) = Output(frozen / "checked/_accuracy").alerts
    tu(*check)
    assert Output(frozen / "checked/_accuracy").alerts == [stored]

    tu("accept", frozen / "checked", "accuracy")
    tu(*check)
    ended = json.loads(sent.read_text().splitlines()[-1])["data"]
    assert (ended["firing_id"], ended["reason"]) == (stored["id"], "accepted")


def test_a_refused_alert_is_sent_by_the_next_night(frozen, its_world, tmp_path):
    (refused,) = Output(frozen / "refused").alerts
    assert refused["id"] in json.dumps(OutputFolder(str(frozen / "refused")).read_deliveries().refused)
    source = save(stream([None, None, 0, 0]), tmp_path / "in.parquet")
    with services.running() as webhook:
        night = its_world.run(source, tmp_path / "out", "--state-in", frozen / "refused", "--alerts", webhook.plain)
    assert night.story == [("shift", "resolved", 3)]
    assert webhook.taken == [refused, *night.alerts]


def test_a_sampled_output_resumes_as_if_it_had_never_stopped(resume, its_world, tmp_path):
    output = resume("sampled", *SAMPLE)
    source = save_lines(MESSAGES, tmp_path / "all" / "a.jsonl")
    whole = follow_folder(its_world, source, tmp_path / "whole", len(MESSAGES), *SAMPLE)
    counts = [(row["count"], row["unscored"]) for row in output.windows]
    assert counts == [(60, row["unscored"]) for row in whole.windows]
    assert len(counts) == 3 and all(15 < unscored < 45 for _, unscored in counts)
    assert output.story == whole.story == [("shift", "firing", 1)]


def test_a_service_goes_on_with_its_group(frozen):
    (started,) = Output(frozen / "grouped").alerts
    watch_vectors(frozen, frozen / "grouped", vectors(50, 6), vectors(300, 7))
    output = Output(frozen / "grouped")
    assert [row["count"] for row in output.windows] == [100] * 6
    assert [group["count"] for group in output.windows[2]["groups"]] == [12]
    assert started["subject"] == "shift/group=1"
    assert [alert["data"]["firing_id"] for alert in output.alerts[1:]] == [started["id"]]


def test_a_regression_behind_preprocessing_judges_as_it_did(frozen):
    assert_close(judged_by_regression(frozen), json.loads((frozen / "regression-expected.json").read_text()))


def test_a_job_is_taken_over_from_its_own_files(frozen):
    folder = OutputFolder(str(frozen / "job"))
    (started,) = Output(frozen / "job").alerts
    state = takeover.state_of(folder, folder.read_state())
    assert [alert["id"] for alert in folder.firing()] == [started["id"]]
    assert [firing[0] for firing in state.monitor.firing()] == ["shift"]
    assert state.replay["begun"]["0"] == 140


@pytest.mark.parametrize("name", ["with-labels", "accepted", "checked", "refused", "sampled", "grouped", "job"])
def test_a_report_shows_the_records_of_a_stored_alarm(frozen, name):
    tu("report", frozen / name)
    (alert,) = (alert for alert in Output(frozen / name).alerts if alert["data"]["kind"] == "shift")
    ids = alert["data"]["groups"][0]["ids"] if name == "grouped" else [alert["data"]["strangest"][0]["id"]]
    assert ids[0] in (frozen / name / "report.html").read_text()
