"""What the code of release 0.1.0 leaves behind, taken up by this code. It needs that commit in the git history."""

import json
import subprocess

import numpy as np

from tests.live.monitor import Monitor
from tests.released import cut_like, released, with_its_reference
from tests.support import Output, assert_close, save, stream


def test_a_follow_output_that_the_release_stopped_halfway_resumes(world, tmp_path):
    command, data = released(tmp_path / "release"), stream([0, 1.0, 1.0, 0, 0, None, 0, 0])
    old = with_its_reference(command, world, tmp_path / "reference")
    subprocess.run(
        [
            *command,
            "monitor",
            *old.flags,
            "--input",
            save(data, tmp_path / "all.parquet"),
            "--output",
            tmp_path / "whole",
        ],
        check=True,
    )
    whole = Output(tmp_path / "whole")

    save(data[:250], tmp_path / "in" / "a.parquet")
    options = ["--idle-timeout", "1h", "--alerts", tmp_path / "sent.jsonl"]
    with Monitor(old.flags, tmp_path / "in", tmp_path / "out", *options, program=command) as monitor:
        monitor.until(lambda: monitor.read() == 250 and (tmp_path / "sent.jsonl").exists())
        monitor.stop()
    save(data[250:], tmp_path / "in" / "b.parquet")
    with Monitor(old.flags, tmp_path / "in", tmp_path / "out", *options) as monitor:
        monitor.until(lambda: monitor.read() == len(data) and len(monitor.output.windows) == 6)
        output = monitor.stop()

    assert output.scores["id"] == whole.scores["id"]
    assert output.scores["ood"] == whole.scores["ood"]
    np.testing.assert_allclose(output.scores["score"], whole.scores["score"], rtol=1e-4, atol=1e-3)
    assert_close(cut_like(whole.windows[0], output.windows), whole.windows[:6])
    assert output.story == whole.story
    # The alarm that the release started keeps its ids. Later ones also take theirs from their records.
    assert [alert["id"] for alert in output.alerts[:2]] == [alert["id"] for alert in whole.alerts[:2]]
    assert [json.loads(line) for line in (tmp_path / "sent.jsonl").read_text().splitlines()] == output.alerts
