"""Far fewer records than usual are silence, and the habits of a stream are not."""

import dataclasses
import json

import numpy as np
import pytest

from tests.alarms.test_alarms import CLEAN, SCHEMA
from tu_transforms.alarms.alerts import first_id
from tu_transforms.alarms.judge import Judge
from tu_transforms.alarms.state import MonitorState
from tu_transforms.detectors.features import take
from tu_transforms.drift.seasons import Season
from tu_transforms.drift.summary import WINDOW_STEPS, Summary, WindowSummary
from tu_transforms.drift.tester import WindowTester
from tu_transforms.timestamps import HOUR

ACCEPT = "accept"
SHOP = [0] * 8 + [1000] * 10 + [0] * 6
NIGHT_SHIFT = [50] * 8 + [1000] * 10 + [50] * 6


def records(count, centre=0.5):
    """Return records that count towards the volume, and in no test."""
    return Summary.of(unscored=count, elapsed=round(count * centre * WINDOW_STEPS))


def play(script, window="1m", day=None):
    """Judge windows, restoring the state each time. Each is a summary or a count, or a dict of them by segment.

    `day` has the records of each hour of a reference's season.
    """
    tester = CLEAN.judge(np.random.default_rng(0), window=window)
    if day:
        times = np.repeat(np.arange(96) * HOUR // 4, np.repeat(day, 4))
        times = np.append(times, [0, 24 * HOUR - 1])
        known = take(tester.calibration.records, np.arange(len(times)) % 2000) | {"time": times}
        season = Season("day", "UTC")
        tester = WindowTester(dataclasses.replace(tester.calibration, records=known, season=season), tester.policy)
    state, story, index = None, [], 0
    for step in script:
        judge = Judge(tester, state)
        if step is ACCEPT:
            alerts = judge.accept({firing["id"] for _, _, firing in judge.state.firing()}).alerts
        else:
            parts = step if isinstance(step, dict) else {None: step}
            parts = {name: part if isinstance(part, Summary) else records(part) for name, part in parts.items() if part}
            judge.add(WindowSummary.of(index, "simulated", parts))
            alerts = judge.advance(tester.policy.closes_at(index)).alerts
        for alert in alerts:
            SCHEMA.validate(alert)
            story.append((alert["subject"], alert["data"].get("reason", "firing"), index))
        index += step is not ACCEPT
        state = MonitorState.from_json(json.loads(json.dumps(judge.state.to_json(), allow_nan=False)))
    return story


def noisy(means, seed=0):
    return np.random.default_rng(seed).poisson(means).tolist()


def incident(first, back, subject="silence"):
    return [(subject, "firing", first), (subject, "recovered", back)]


@pytest.mark.parametrize("window", ["1m", "1h", "1d"])
@pytest.mark.parametrize("rate", [200, 100_000])
def test_a_fall_to_a_tenth_pages_once_however_long_it_lasts(window, rate):
    script = noisy([rate] * 10 + [rate / 10] * 100 + [rate] * 5 + [rate / 10] * 2 + [rate])
    assert play(script, window) == incident(10, 110) + incident(115, 117)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_stream_gathers_its_evidence_over_several_windows(seed):
    firing, resolved = play(noisy([8] * 30 + [0.8] * 100 + [8] * 10, seed))
    assert 30 < firing[2] < 38 and 130 <= resolved[2] < 134


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(noisy([1] * 300), id="few records"),
        pytest.param([1000] * 10 + [250] * 30, id="a quarter"),
        pytest.param([records(20, 0.99), *[1000] * 9, records(20, 0.01)], id="partly filled ends"),
        pytest.param([100_000] + [1000] * 20, id="a backlog"),
        pytest.param([1000] * 10 + [100_000] * 2 + [1000] * 20, id="a spike"),
        pytest.param([1000, 20, 20, 20, 20] * 10, id="bursts first"),
        pytest.param([20, 20, 20, 20, 1000, 1000] * 10, id="bursts later"),
        pytest.param(noisy(np.geomspace(5000, 20, 200)), id="a slow decline"),
    ],
)
def test_the_habits_of_a_stream_are_no_incident(script):
    assert play(script) == []


def test_an_erratic_stream_rarely_pages_although_many_windows_are_thin():
    counts = noisy(np.random.default_rng(1).lognormal(6, 1, 1000))
    assert sum(count < 0.15 * np.mean(counts) for count in counts) > 50
    assert sum(reason == "firing" for _, reason, _ in play(counts)) <= 3


def test_bursts_that_look_like_outages_are_learnt_and_their_end_still_pages():
    story = play(([1000] * 5 + [0] * 5) * 10 + [0] * 10)
    assert story == incident(5, 10) + incident(15, 20) + incident(25, 30) + [("silence", "firing", 104)]


def test_a_window_that_ends_early_pages_only_with_the_next():
    assert play([1000] * 5 + [records(50, 0.02), 50, 1000]) == incident(6, 7)


def test_a_thin_day_pages_although_its_records_have_only_dates():
    assert play([records(1000, 0)] * 4 + [records(100, 0)], "1d") == [("silence", "firing", 4)]


def test_an_outage_that_gives_way_to_a_trickle_is_one_alarm():
    assert play([1000] * 5 + [0, 0, 50, 50, 0, 1000]) == incident(5, 10)


@pytest.mark.parametrize("day", [SHOP, NIGHT_SHIFT])
def test_the_same_lull_each_day_is_learnt_and_hides_no_other(day):
    script = noisy(day * 7)[8:]
    script[124:127] = [100] * 3
    assert play(script, "1h") == incident(10, 24) + incident(34, 48) + incident(124, 127)


def test_a_stream_that_dies_in_its_learnt_lull_pages():
    assert play([*(NIGHT_SHIFT * 4)[8:], 0], "1h")[4:] == [("silence", "firing", 88)]
    assert play((SHOP * 4)[8:] + [0] * 12, "1h")[4:] == [("silence", "firing", 97)]


def test_closed_weekends_are_learnt_in_two_weeks():
    assert play(([1000] * 5 + [0] * 2) * 5, "1d") == incident(5, 7) + incident(12, 14)


@pytest.mark.parametrize("day", [SHOP, NIGHT_SHIFT])
def test_the_usual_volume_follows_the_season(day):
    means = np.array(day * 6, float)
    means[60:108] /= 10
    assert play(noisy(means), "1h", day) == incident(60, 108)


def sites(*counts):
    return dict(zip("abc", counts, strict=True))


@pytest.mark.parametrize(
    ("usual", "fallen", "subject"),
    [
        (sites(300, 300, 300), sites(300, 30, 300), "silence/b"),
        (sites(300, 300, 300), sites(30, 30, 30), "silence"),
        (sites(50, 5000, 50), sites(50, 0, 50), "silence/b"),
        (sites(50, 5000, 50), sites(50, 400, 50), "silence/b"),
    ],
)
def test_one_incident_among_segments_is_one_alarm(usual, fallen, subject):
    assert play([usual] * 10 + [fallen] * 40 + [usual] * 10) == incident(10, 50, subject)


def test_an_accepted_volume_is_the_usual_one():
    story = play([1000] * 5 + [100] * 3 + [ACCEPT] + [100] * 2 + [10])
    assert story == [("silence", "firing", 5), ("silence", "accepted", 8), ("silence", "firing", 10)]


def test_an_accepted_outage_stays_quiet_until_records_have_come_again():
    story = play([1000] * 5 + [0, ACCEPT, 0, 0, 50, 50, 50, 50, 0])
    assert story == [("silence", "firing", 5), ("silence", "accepted", 6), ("silence", "firing", 12)]


@pytest.mark.parametrize("left", [0, 30])
def test_an_accepted_segment_stays_quiet(left):
    fallen = sites(300, left, 300)
    story = play([sites(300, 300, 300)] * 5 + [fallen, ACCEPT] + [fallen] * 30)
    assert story == [("silence/b", "firing", 5), ("silence/b", "accepted", 6)]


@pytest.mark.parametrize("loss", ["invalid", "late"])
def test_an_accepted_share_of_lost_records_pages_again_only_if_it_rises(loss):
    random = np.random.default_rng(0)
    tester = CLEAN.judge(random)
    judge, windows, story = Judge(tester), CLEAN.windows(tester, random, 500), []
    for index, lost in enumerate([0, 200, 200, 210, 190, 205, 600]):
        judge.add(next(windows))
        part = WindowSummary.of(index, "simulated", {None: Summary.of(invalid=lost)})
        judge.add(part if loss == "invalid" else part.as_late())
        alerts = judge.advance(tester.policy.closes_at(index)).alerts
        if index == 1:
            alerts += judge.accept({first_id(alert) for alert in alerts}).alerts
        story += [(alert["subject"], alert["data"].get("reason"), index) for alert in alerts]
    assert story == [("invalid", None, 1), ("invalid", "accepted", 1), ("invalid", None, 6)]
