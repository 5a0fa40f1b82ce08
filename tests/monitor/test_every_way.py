"""One seeded stream, with gaps, wrong clocks and bad records, gives the same in every way of running."""

import json

import numpy as np
import pytest

from tests.formats.steps import follow_folder, save_lines
from tests.support import START, assert_close, story, stream
from tu_transforms import Monitor

MINUTES = 14
LAST = f"2025-03-01T00:{MINUTES - 1}:00Z"


def made_up(seed):
    """Return records in which no clock is so wrong that another record becomes late."""
    random = np.random.default_rng(seed)
    shifts = [0, *random.choice([0, 0, 0, 1.0, None], MINUTES - 3), 0, 0]
    rows = stream(shifts, per_minute=int(random.choice([8, 60, 120])), seed=100 * seed).to_pylist()
    burst = int(random.integers(len(rows) // 2))
    bursts = range(burst, burst + int(random.choice([0, 20, len(rows) // 5])))
    for number, row in enumerate(rows):
        row |= {"site": f"s{random.integers(3)}", "timestamp": row["timestamp"].isoformat()}
        chance = random.random()
        if number in bursts or (chance < 0.02 and number < len(rows) - 5) or number < seed % 3:
            row |= random.choice([{"x": [1.0]}, {"x": None}, {"timestamp": "soon"}, {"timestamp": None}][seed % 2 :])
        elif chance > 0.99 and number > 10:
            row["timestamp"] = str(START + np.timedelta64(random.choice([9, 4800, 650_000]), "h"))
    return rows


def in_order(windows, alerts):
    windows = sorted(windows, key=lambda row: (row["start"], row["segment"] or ""))
    return json.loads(json.dumps([windows, alerts]))


@pytest.mark.parametrize("seed", range(8))
def test_the_monitor_the_pipeline_and_the_follower_agree(world, tmp_path, seed):
    settings = {"segment_by": "site"} if seed % 4 < 2 else {}
    agreed_alerts(world, tmp_path, made_up(seed), seed, settings)


@pytest.mark.parametrize(("sites", "subject"), [({"s0", "s1"}, "silence"), ({"s1"}, "silence/s1")])
def test_they_agree_on_a_fall_in_volume(world, tmp_path, sites, subject):
    rows = []
    for number, row in enumerate(stream([0] * MINUTES, per_minute=120).to_pylist()[:-110]):
        site = f"s{number % 2}"
        is_lost = site in sites and 5 <= number // 120 < 9 and number % 20 > 1
        if not is_lost:
            rows.append(row | {"site": site, "timestamp": row["timestamp"].isoformat()})
    alerts = agreed_alerts(world, tmp_path, rows, 3, {"segment_by": "site"})
    assert story(alerts) == [(subject, "firing", 5), (subject, "resolved", 9)]


def agreed_alerts(world, tmp_path, rows, seed, settings):
    flags = ["--segment-by", "site"] if settings else []
    folder = save_lines([json.dumps(row).encode() for row in rows], tmp_path / "in" / "a.jsonl")
    bounded = world.run(folder, tmp_path / "bounded", *flags)
    windows, alerts = in_order(bounded.windows, bounded.alerts)
    assert sum(row["count"] + row["invalid"] for row in windows if row["segment"] is None) == len(rows)

    random = np.random.default_rng(seed)
    for largest in (1 if seed < 3 else 7, 150, len(rows)):
        monitor, results, start = Monitor(**world.named, **settings), [], 0
        while start < len(rows):
            size = int(random.integers(1, largest + 1))
            results.append(monitor.observe(rows[start : start + size]))
            start += size
        results.append(monitor.close())
        assert not any(late for result in results for late in result.scores["late"].to_pylist())
        found = ([row for result in results for row in getattr(result, name)] for name in ("windows", "alerts"))
        assert_close(in_order(*found), [windows, alerts])

    # A follower leaves the last window open, and those that wrong clocks have put a little ahead of it.
    followed = follow_folder(world, folder, tmp_path / "followed", len(rows), *flags)
    assert not any(followed.scores["late"])
    closed = [row for row in windows if row["start"] < LAST or row["start"] > "2099"]
    raised = [alert for alert in alerts if alert["time"] <= LAST]
    assert_close(in_order(followed.windows, followed.alerts), [closed, raised])
    return alerts
