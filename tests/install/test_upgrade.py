"""What the code of each release leaves behind, taken up by this code. It needs their commits in the git history.

The release stops in the middle of minute 2, with that window open and the alarms of minute 1 firing: the whole
stream's and one segment's.
"""

import json
import subprocess
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

from tests.live.monitor import Monitor
from tests.released import COMMITS, cut_like, released, with_its_reference
from tests.support import Output, World, assert_close, save, stream, tu

HALFWAY = 500
SEGMENTED = ["--segment-by", "site"]


def at_site(name, minutes, seed):
    data = stream(minutes, seed=seed)
    data = data.set_column(1, "id", pa.array([f"{name}{row}" for row in range(len(data))]))
    return data.append_column("site", pa.repeat(name, len(data)))


NORTH = at_site("north", [0, 2.0, 2.0, 0, 0, None, 0, 0], seed=100)
SOUTH = at_site("south", [0, 0, 0, 0, 0, None, 0, 0], seed=200)
DATA = pa.concat_tables([NORTH, SOUTH]).sort_by("timestamp")


@dataclass
class Release:
    command: list
    world: World

    def monitor(self, source, output):
        flags = [*self.world.flags, *SEGMENTED, "--input", source, "--output", output]
        subprocess.run([*self.command, "monitor", *flags], check=True)
        return Output(output)


@pytest.fixture(scope="module", params=COMMITS)
def release(request, world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = released(folder / "code", request.param)
    return Release(command, with_its_reference(command, world, folder / "reference"))


@pytest.fixture(scope="module")
def whole(release, tmp_path_factory):
    """What the release makes of the whole stream."""
    folder = tmp_path_factory.mktemp("whole")
    return release.monitor(save(DATA, folder / "all.parquet"), folder / "out")


def assert_both_end(started, alerts):
    """The alarms that the release started end under their own ids."""
    assert [alert["data"]["segment"] for alert in started] == [None, "north"]
    ended = [alert["data"]["firing_id"] for alert in alerts if alert["type"].endswith("resolved")]
    assert ended[:2] == [alert["id"] for alert in started]


def test_a_follow_output_that_a_release_stopped_halfway_resumes(release, whole, tmp_path):
    sent = tmp_path / "sent.jsonl"
    arguments = [release.world.flags, tmp_path / "in", tmp_path / "out", *SEGMENTED]
    arguments += ["--idle-timeout", "1h", "--alerts", sent]
    save(DATA[:HALFWAY], tmp_path / "in" / "a.parquet")
    with Monitor(*arguments, program=release.command) as monitor:
        monitor.until(lambda: monitor.read() == HALFWAY and sent.exists())
        stopped = monitor.stop()
    started = stopped.alerts
    assert len(stopped.windows) == 2 * 3

    save(DATA[HALFWAY:], tmp_path / "in" / "b.parquet")
    with Monitor(*arguments) as monitor:
        monitor.until(lambda: monitor.scored() == len(DATA) and len(monitor.output.windows) == 6 * 3)
        output = monitor.stop()

    assert output.scores["id"] == whole.scores["id"]
    assert output.scores["ood"] == whole.scores["ood"]
    np.testing.assert_allclose(output.scores["score"], whole.scores["score"], rtol=1e-4, atol=1e-3)
    assert_close(cut_like(whole.windows[0], output.windows), whole.windows[: 6 * 3])
    assert output.story == whole.story
    assert_both_end(started, output.alerts)
    assert [json.loads(line) for line in sent.read_text().splitlines()] == output.alerts


def test_a_bounded_run_goes_on_from_the_state_of_a_release(release, whole, tmp_path):
    first = release.monitor(save(DATA[:600], tmp_path / "a.parquet"), tmp_path / "first")
    later = save(DATA[600:], tmp_path / "b.parquet")
    second = release.world.run(later, tmp_path / "second", *SEGMENTED, "--state-in", first.path)

    assert_close(first.windows + cut_like(whole.windows[0], second.windows), whole.windows)
    assert first.story + second.story == whole.story
    assert_both_end(first.alerts, second.alerts)
    tu("report", first.path, second.path)
    assert "<dt>records<dd>1,400<" in (second.path / "report.html").read_text()
