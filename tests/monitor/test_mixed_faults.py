"""A stream with a seeded mix of faults, from its source to a sink, on a simulated clock."""

import collections
import dataclasses
import json

import numpy as np
import pytest

from tests.monitor.log import restarted
from tests.support import START, Output, as_json, place, stream
from tu_pipelines.monitor.follow import Follower
from tu_transforms.alarms.watermark import Backlog
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.outbox import Outbox
from tu_transforms.connectors.source import Poll
from tu_transforms.output.folder import OutputFolder
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats.json_text import parse_json

pytestmark = pytest.mark.slow

MINUTES, PER_MINUTE, STEPS, LASTS = 16, 120, 3, 4
EPOCH = START.astype("datetime64[s]").astype(int)
HARMS = {
    "shift": "shift",
    "torn lines": "invalid",
    "no times": "invalid",
    "slow clocks": "invalid",
    "stopped clocks": "invalid|silence",
    "dead segment": "silence/s1",
    "dead stream": "silence",
    "long outage": "silence",
    None: None,
}


def minute_of(harm, minute, random):
    """Return the lines that are sent in one minute."""
    data = stream([None] * minute + [1.5 * (harm == "shift")], PER_MINUTE, int(random.integers(1 << 30)))
    rows = [
        json.loads(line) | {"site": f"s{row % 3}", "id": f"{minute}-{row}"} for row, line in enumerate(as_json(data))
    ]
    for number, row in enumerate(rows):
        time = np.datetime64(row["timestamp"])
        changed = {"no times": "soon", "slow clocks": str(time - np.timedelta64(200 * (number % 2), "s"))}
        row["timestamp"] = (changed | {"stopped clocks": str(START)}).get(harm, row["timestamp"])
    if random.random() < 0.3:
        first, hours = random.integers(PER_MINUTE - 4) * (minute > 0), random.choice([9, 650_000, -400_000])
        for row in rows[first : first + 4]:
            row["timestamp"] = str(START + np.timedelta64(hours, "h"))
    dead = {"dead segment": ["s1"], "dead stream": ["s0", "s1", "s2"]}.get(harm, [])
    lines = [json.dumps(row).encode() for row in rows if row["site"] not in dead]
    return [line[:30] if harm == "torn lines" and number % 2 else line for number, line in enumerate(lines)]


@dataclasses.dataclass
class Feed:
    lines: list
    next: int = 0
    is_up: bool = True

    def poll(self, timeout, paused=()):
        if not self.is_up:
            return Poll([], {"log": Backlog.ORDERED}, reachable=False)
        places, self.next = np.arange(self.next, len(self.lines)), len(self.lines)
        raw = [self.lines[place] for place in places]
        columns, faults = parse_json(raw)
        return Poll([("log", Chunk("log", columns, places, faults, raw))][: len(raw)], {"log": Backlog.NONE})

    def positions(self):
        return {"next": self.next}

    def committed(self):
        pass


class Monitor:
    def __init__(self, world, path, feed):
        self.world, self.feed, self.sink = world, feed, path / "sink.jsonl"
        self.folder = OutputFolder(str(path / "out"))
        self.restart()

    def restart(self):
        """Start again from the last commit, as after a kill."""
        monitor, positions = restarted(self.world, self.folder.path, segment_by="site", idle_timeout="30s")
        self.feed.next = (positions or {}).get("next", 0)
        self.follower = Follower(monitor, {"log": self.feed})

    def delivered(self):
        outbox = Outbox(self.folder, "tu-drift", [Route("alerts", str(self.sink))], None)
        outbox.start()
        assert not outbox.close(20)
        return [json.loads(line) for line in self.sink.read_text().splitlines()] if self.sink.exists() else []


@pytest.mark.parametrize("seed", range(3 * len(HARMS)))
def test_harm_reaches_the_sink_within_three_windows_and_nothing_else_does(world, tmp_path, seed):
    random, harm = np.random.default_rng(seed), list(HARMS)[seed % len(HARMS)]
    feed, onset = Feed([]), int(random.integers(4, 8))
    monitor = Monitor(world, tmp_path, feed)
    for minute in range(MINUTES):
        now = harm if onset <= minute < onset + LASTS else None
        for step, lines in enumerate(np.array_split(np.array(minute_of(now, minute, random), object), STEPS)):
            feed.lines += lines.tolist()
            feed.is_up = now != "long outage" and (step != 1 or random.random() > 0.2)
            monitor.follower.step(lambda: EPOCH + 60 * (minute + (step + 1) / STEPS))  # noqa: B023
            # A monitor that keeps dying cannot time an outage. The age of its last verdict shows that.
            if now not in ("long outage", "dead stream") and step < 2 and random.random() < 0.15:
                monitor.restart()
        monitor.follower.save()
        alerts = monitor.delivered()
        if random.random() < 0.3:
            for file in (tmp_path / "out").glob("[aw]*/*"):
                file.unlink()
        if minute < onset or not harm:
            assert not alerts
        elif minute == onset + 2:
            assert set(HARMS[harm].split("|")) & set(map(place, alerts))

    fired = {alert["id"] for alert in alerts if "firing_id" not in alert["data"]}
    assert fired == {alert["data"]["firing_id"] for alert in alerts if alert["type"] == "tu.alarm.resolved"}
    totals = collections.Counter(monitor.follower.monitor.status().totals)
    output = Output(tmp_path / "out")
    assert totals["read"] == len(feed.lines) == len(set(output.scores["id"])) + len(output.rows("rejected"))
    assert (totals["scored"], totals["rejected"]) == (len(output.scores["id"]), len(output.rows("rejected")))
