"""`tu accept` and `Monitor.accept`, for nights and for live monitors."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.alarms.test_alarms import SCHEMA
from tests.formats.steps import follow_folder
from tests.monitor.test_monitor import until
from tests.pipelines.test_blindness import with_sites
from tests.support import Output, save, stream, tu
from tu_transforms import Monitor
from tu_transforms.errors import TuDriftError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState

pytestmark = pytest.mark.slow


def thinned(first, last):
    """Return some minutes of a stream that keeps a tenth of its records from its fifth minute on."""
    data = stream([0] * last)
    rows = np.arange(len(data))
    return data.filter((rows >= 100 * first) & ((rows < 400) | (rows % 10 == 0)))


def reasons(alerts):
    return [(alert["subject"], alert["data"].get("reason")) for alert in alerts]


def test_the_next_night_accepts_and_so_does_its_retry(world, tmp_path):
    nights, sent = tmp_path / "nights", tmp_path / "sent.jsonl"

    def night(name, first, last, *flags):
        source = save(thinned(first, last), tmp_path / f"{name}.parquet")
        return world.run(source, nights / name, "--state-in", nights, "--alerts", sent, *flags)

    assert not night("a", 0, 4).alerts
    assert "No alarm is firing" in tu("accept", nights).out
    assert reasons(night("b", 4, 5).alerts) == [("silence", None)]
    assert not night("c", 5, 6).alerts
    assert "Choose from: 'silence'" in tu("accept", nights, "silence", "shift", status=2).err
    assert not OutputFolder(str(nights / "c")).accepted()
    for _ in range(2):
        assert f"goes on from {nights / 'c'}" in tu("accept", nights, "silence").out

    (resolved,) = night("d", 6, 8).alerts
    SCHEMA.validate(resolved)
    assert reasons([resolved]) == [("silence", "accepted")]
    (nights / "d" / "_SUCCESS").unlink()
    assert night("d", 6, 8).alerts == [resolved]
    assert json.loads(sent.read_text().splitlines()[-1]) == resolved
    assert not night("e", 8, 10).alerts
    tu("report", nights, "--output", tmp_path / "report.html")
    assert '">accepted<' in (tmp_path / "report.html").read_text()


def test_a_follower_accepts_when_it_starts_again_and_overwrite_forgets(world, tmp_path):
    save(thinned(0, 6), tmp_path / "in" / "a.parquet")
    run = world, tmp_path / "in", tmp_path / "out", 420
    assert reasons(follow_folder(*run).alerts) == [("silence", None)]
    assert "within seconds" in tu("accept", tmp_path / "out").out
    assert reasons(follow_folder(*run).alerts) == [("silence", None), ("silence", "accepted")]
    assert reasons(follow_folder(*run, "--overwrite").alerts) == [("silence", None)]
    assert not OutputFolder(str(tmp_path / "out")).accepted()


def test_a_running_monitor_takes_the_request_of_a_command_that_loads_no_runtime(world, tmp_path):
    monitor = Monitor(**world.paths, output=tmp_path)
    monitor.observe(thinned(0, 6))
    monitor.save()
    script = (
        "import sys; from tu_pipelines import cli; sys.modules.update(apache_beam=None, tensorflow=None); cli.main()"
    )
    subprocess.run([sys.executable, "-c", script, "accept", tmp_path], check=True)
    until(lambda: len(Output(tmp_path).alerts) == 2)
    assert reasons(monitor.close().alerts) == [("silence", "accepted")]


def test_the_whole_streams_alarm_takes_its_segments_with_it(world):
    rows = with_sites(stream([0, 0], per_minute=300), 3).to_pylist()
    monitor = Monitor(**world.paths, segment_by="site")
    fired = monitor.observe([row | {"x": None} if number % 2 else row for number, row in enumerate(rows)]).alerts
    assert len(fired) == 4
    with pytest.raises(TuDriftError, match="'invalid/s1'"):
        monitor.accept("silence")
    monitor.accept("invalid/s1")
    assert reasons(monitor.observe([]).alerts) == [("invalid/s1", "accepted")]
    monitor.accept("invalid")
    monitor.accept()
    assert reasons(monitor.close().alerts) == [(name, "accepted") for name in ("invalid", "invalid/s0", "invalid/s2")]


def test_accepted_records_that_reach_no_window_do_not_page_again(world):
    monitor = Monitor(**world.paths, time_column="when")
    assert reasons(monitor.observe(stream([0, 0])).alerts) == [("invalid", None)]
    monitor.accept()
    assert reasons(monitor.observe(stream([0, 0])).alerts + monitor.close().alerts) == [("invalid", "accepted")]


def test_a_folder_without_a_finished_run_is_refused_and_requests_do_not_use_it(tmp_path):
    assert "holds no monitor's output" in tu("accept", tmp_path, status=2).err
    folder = OutputFolder(str(tmp_path))
    folder.request_acceptance({"id": "1", "subject": "silence"})
    assert not folder.is_used()
    folder.write_state(RunState(run=Run(follow=False)))
    assert "has not finished" in tu("accept", tmp_path, status=2).err
