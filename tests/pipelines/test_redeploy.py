"""A monitor under `--follow` whose `--config` comes to name another model."""

import json
import shutil

import pytest

from tests.live.monitor import Monitor
from tests.support import as_json, stream, tu
from tu_transforms import Reference

pytestmark = pytest.mark.slow

SHIFTS = [0, 0, 0, 0, 0, 0, 0, 1.0, 1.0, 1.0, 1.0, 0, 0, 0]


class Deployment:
    def __init__(self, folder, first):
        self.folder, self.lines, self.sent = folder, as_json(stream(SHIFTS)), 0
        (folder / "in").mkdir()
        self.name(first)
        self.monitor = Monitor(
            ["--config", folder / "tu.toml"],
            folder / "in",
            folder / "out",
            "--idle-timeout",
            "1h",
            "--name",
            "tu-drift",
        )

    def name(self, pair):
        text = "".join(f"{key} = {json.dumps(str(path))}\n" for key, path in pair.paths.items())
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").rename(self.folder / "tu.toml")

    def send(self, until, wait=True):
        (self.folder / "draft").write_text("\n".join(self.lines[self.sent : until]) + "\n")
        (self.folder / "draft").rename(self.folder / "in" / f"{until:05}.jsonl")
        self.sent = until
        self.monitor.until(lambda: not wait or self.monitor.read() == until)

    def hears(self, text):
        self.monitor.until(lambda: text in self.monitor.log.read_text())

    def crash(self):
        self.monitor.kill()
        self.monitor.start()


@pytest.fixture
def deployment(world, tmp_path):
    made = Deployment(tmp_path, world)
    with made.monitor:
        yield made


def test_three_swaps_among_kills_lose_nothing_and_an_incident_across_one_pages_once(world, retrained, deployment):
    deployment.send(150)
    deployment.name(retrained)
    deployment.hears("take over from 2025-03-01T00:02:00")
    deployment.send(180, wait=False)
    deployment.crash()  # Before the border.
    deployment.send(450)
    deployment.monitor.kill()
    deployment.name(world)  # While it is down.
    deployment.monitor.start()
    deployment.send(850)
    deployment.name(retrained)  # Within the incident.
    deployment.hears("take over from 2025-03-01T00:09:00")
    deployment.send(1050, wait=False)
    deployment.crash()
    deployment.send(1400)
    deployment.monitor.until(lambda: len(deployment.monitor.output.windows) == 13)
    live, (old, new) = deployment.monitor.stop(), (Reference.read(one.reference).id for one in (world, retrained))

    judges = [old] * 2 + [new] * 3 + [old] * 4 + [new] * 5
    assert [(row["count"], row["reference_id"]) for row in live.windows] == [(100, judge) for judge in judges[:13]]
    assert len(live.scores["id"]) == 1400
    assert dict(zip(live.scores["id"], live.scores["reference_id"], strict=True)) == {
        f"r{row}": judges[row // 100] for row in range(1400)
    }
    assert live.story == [("shift", "firing", 7), ("shift", "resolved", 12)]
    tu("report", live.path, "--output", page := live.path.with_suffix(".html"))
    assert old in page.read_text() and new in page.read_text()


def test_an_unusable_pair_is_a_warning_and_the_old_one_stays(world, retrained, deployment, tmp_path):
    deployment.name(type(world)(retrained.model, shutil.copytree(world.reference, tmp_path / "other"), None, None))
    deployment.hears("The new model or reference is not usable")
    deployment.send(250)
    assert set(deployment.monitor.stop().scores["reference_id"]) == {Reference.read(world.reference).id}
