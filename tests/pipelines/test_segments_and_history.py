import dataclasses

import numpy as np
import pyarrow as pa
import pytest

from tests.support import START, place, records, save, table, tu

pytestmark = pytest.mark.slow

HOUR = 3_600_000_000


def rebuilt(world, tmp_path, calibration, *flags, status=0):
    inputs = ["--input", world.train, "--calibration", save(calibration, tmp_path / "held.parquet")]
    said = tu("reference", "--model", world.model, *inputs, "--output", tmp_path / "ref", *flags, status=status)
    return said.err if status else dataclasses.replace(world, reference=tmp_path / "ref")


def sites(count, seed, **noise):
    parts = [
        table(records(count, seed + index, shift), site=[name] * count, timestamp=START + np.arange(count))
        for index, (name, shift) in enumerate(noise.items())
    ]
    return pa.concat_tables(parts)


def test_a_segment_is_compared_with_its_own_records(world, tmp_path):
    own = rebuilt(world, tmp_path, sites(1000, 10, calm=0, rough=0.5, third=0), "--segment-by", "site")
    live = save(sites(300, 20, calm=0, rough=0.5, third=1.5), tmp_path / "live.parquet")
    output = own.run(live, tmp_path / "own", "--segment-by", "site")
    verdicts = {row["segment"]: row["shifted"] for row in output.windows}
    assert verdicts == {None: True, "calm": False, "rough": False, "third": True}
    whole, part = output.alerts
    assert (whole["data"]["segments"][0]["segment"], place(part)) == ("third", "shift/third")
    highest = max(zip(output.scores["score"], output.scores["id"], strict=True))
    assert whole["data"]["strangest"][0]["id"] == highest[1]
    assert "'third'" in part["data"]["message"]
    without = world.run(live, tmp_path / "all", "--segment-by", "site")
    assert [place(alert) for alert in without.alerts] == ["shift", "shift/third"]


def hours(noises, seed):
    x = np.concatenate([records(300, seed + hour, noise) for hour, noise in enumerate(noises)])
    return table(x, timestamp=START + np.arange(len(x)) * (HOUR // 300))


def test_alarms_must_exceed_the_variation_of_past_windows(world, tmp_path):
    season = [0, 0.05, 0.1, 0.15, 0.2] * 4
    live = save(hours([0.2, 0, 0.2, 0.2, 3, 3], 500), tmp_path / "live.parquet")
    seasoned = rebuilt(world, tmp_path, hours(season, 30))
    found = [row["shifted"] for row in seasoned.run(live, tmp_path / "a", "--window", "60m").windows]
    assert found == [False] * 4 + [True] * 2
    naive = rebuilt(world, tmp_path, hours(season, 30).drop_columns("timestamp"))
    assert any(row["shifted"] for row in naive.run(live, tmp_path / "c", "--window", "1h").windows[:4])


def test_a_column_that_wanders_may_leave_its_range_a_little_but_not_far(world, tmp_path):
    def wandering(moves, seed):
        x = records(400 * len(moves), seed)
        x[:, 0] += np.repeat(moves, 400)
        x[:, 0] = x[:, 0].clip(*limits)
        return x, START + np.repeat(np.arange(len(moves)), 400) * HOUR

    limits = np.quantile(records(4000, 0)[:, 0], [0.01, 0.99])
    x, times = wandering(np.linspace(-1, 1, 16), 1)
    monitored = rebuilt(world, tmp_path, table(x, timestamp=times))
    x, times = wandering([0.5, 0.5], 2)
    x[:8, 0] = x[400:, 0] = limits[1] + 2
    live = save(table(x, timestamp=times), tmp_path / "live.parquet")
    little, far = monitored.run(live, tmp_path / "out", "--window", "1h").windows
    assert (little["columns"], far["columns"][0]["finding"]) == ([], "range")
