"""Rhythms, disorder and wrong clocks, by the watermark and the judge alone, on a simulated clock."""

import json

import numpy as np
import pytest

from tests.alarms.test_alarms import CLEAN
from tu_transforms.alarms import strays
from tu_transforms.alarms.bounded import BoundedJudge
from tu_transforms.alarms.state import MonitorState
from tu_transforms.alarms.watermark import Backlog, Watermark
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import WINDOW_STEPS, Summary, WindowSummary
from tu_transforms.timestamps import SECOND

NOW, HOUR, DAY = 1_800_000_000, 3600, 86_400
PAST = NOW - 1000 * DAY


def delivered(files, window, until=0, step=1):
    """Deliver files, each a moment and its times in seconds. Return how many are late in each, and the watermark."""
    policy = AlarmPolicy(window=f"{window}s")
    files, stored, late = sorted(files, key=lambda file: file[0]), None, []
    for clock in np.arange(0, max(files[-1][0], until) + step, step).tolist():
        watermark = Watermark(policy, None, stored)
        while files[len(late) :] and files[len(late)][0] <= clock:
            times = (files[len(late)][1] * SECOND).astype(np.int64)
            closed = -np.inf if watermark.time is None else policy.last_closed(watermark.time)
            late.append(times // policy.windowing.size <= closed)
            watermark.observe("in", times, NOW + clock, source=str(len(late)))
        watermark.advance({"in": Backlog.NONE}, NOW + clock)
        stored = json.loads(json.dumps(watermark.to_json(clocks=True)))
    return late, watermark.time / SECOND


def punctual(period, start=NOW, count=6, records=300, delay=0):
    times = start + np.arange(records) * period / records
    return [((number + 1) * period + delay, times + number * period) for number in range(count)]


@pytest.mark.parametrize(("period", "window", "start"), [(12, 2, NOW), (12, 2, PAST), (600, 60, NOW), (HOUR, 60, NOW)])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_punctual_files_are_never_late_and_time_goes_on_when_they_stop(period, window, start, is_shuffled):
    random = np.random.default_rng(0)
    files = [
        (at + random.uniform(0, period / 3), random.permutation(times) if is_shuffled else times)
        for at, times in punctual(period, start)
    ]
    late, reached = delivered(files, window, until=11 * period, step=period / 12)
    assert not np.any(late) and reached > start + 7 * period


def test_senders_whose_files_overlap_are_waited_for():
    late, reached = delivered([file for delay in (0, 3, 7) for file in punctual(12, delay=delay)], 2)
    assert not np.any(late) and reached > NOW + 48


def test_records_that_are_cut_into_files_by_their_arrival_are_not_late():
    random = np.random.default_rng(0)
    files = [(at, times - random.uniform(0, 5, len(times))) for at, times in punctual(12)]
    late, reached = delivered(files, 2)
    assert not np.any(late) and reached > NOW + 60


def test_bursts_with_one_time_teach_their_pause():
    files = [(100 * number, np.full(100, NOW + 100.0 * number)) for number in range(6)]
    assert delivered(files, 10, until=650, step=5)[1] == NOW + 500


def test_neither_an_outage_nor_a_stale_file_slows_the_watermark_for_long():
    files = [*punctual(1, count=20), *[(at + 1000, times) for at, times in punctual(1, NOW + 1000, 300, 30)]]
    files.append((1290, NOW - DAY + np.arange(300.0)))
    assert delivered(files, 2, until=1330, step=2)[1] > NOW + 1315


@pytest.mark.parametrize("start", [NOW, PAST], ids=["live", "replay"])
@pytest.mark.parametrize("change", [90, 9 * HOUR, 200 * DAY, -200 * DAY])
@pytest.mark.parametrize("wrong", [3, 3000])
def test_no_minority_of_wrong_clocks_makes_a_right_one_late(start, change, wrong):
    is_wrong = np.random.default_rng(0).permutation(10_000).reshape(20, -1) < wrong
    is_wrong[5, -1] = True
    files = punctual(20, start, 20, 500)
    late, reached = delivered([(at, t + change * w) for (at, t), w in zip(files, is_wrong, strict=True)], 60, step=5)
    assert not np.any(late & ~is_wrong) and start + 360 < reached < start + 420


@pytest.mark.parametrize("start", [NOW, PAST], ids=["live", "replay"])
@pytest.mark.parametrize("change", [9 * HOUR, 200 * DAY])
def test_nor_does_a_file_of_nothing_but_wrong_clocks(start, change):
    files = [*punctual(12, start, 12, 500), (100, start + change + np.arange(3000) / 20)]
    late, reached = delivered(files, 2)
    assert not np.concatenate(late).any() and start + 140 < reached < start + 150


def test_a_flow_that_never_rests_is_no_slow_rhythm():
    watermark = Watermark(AlarmPolicy(window="1m"), None)
    for second in range(300):
        watermark.observe("log", (NOW + second - np.arange(10)[::-1] / 10) * SECOND, NOW + second)
        watermark.advance({"log": Backlog.ORDERED}, NOW + second)
    assert watermark.wait("log") == 5


def test_a_leap_that_lasts_is_followed():
    files = punctual(12, PAST) + [(at + 72, times) for at, times in punctual(12, PAST + 200 * DAY, 5, 50)]
    assert delivered(files, 2)[1] > PAST + 200 * DAY + 50


def nights(*inputs, is_night=True):
    """Judge inputs of times in seconds, in windows of a minute. Return the rows, alerts and late records of each."""
    tester, state, results = CLEAN.judge(np.random.default_rng(0), window="1m"), None, []
    for seconds in inputs:
        judge, times = BoundedJudge(tester, state), ((PAST + seconds) * SECOND).astype(np.int64)
        indices, offsets = np.divmod(times, 60 * SECOND)
        tallies = {"unscored": 1, "elapsed": offsets / 60e6 * WINDOW_STEPS, "astray": strays.astray(times, 60 * SECOND)}
        each = Summary.of(**tallies).tallies
        windows = [
            WindowSummary.of(index, "simulated", {None: Summary(each[indices == index].sum(axis=0))})
            for index in np.unique(indices).tolist()
        ]
        late = np.zeros(len(times), bool) if judge.state.sealed is None else indices <= judge.state.sealed
        judged = list(judge.finish(list(map(strays.Size.of, windows)), windows, is_night=is_night))
        alerts = [alert["subject"] for part in judged for alert in part.alerts if alert["type"].endswith("firing")]
        results.append(([row for part in judged for row in part.rows], alerts, late))
        state = MonitorState.from_json(json.loads(json.dumps(judge.state.to_json())))
    return results


@pytest.mark.parametrize("change", [180, 1800, 9 * HOUR, 200 * DAY, -180, -9 * HOUR, -200 * DAY])
@pytest.mark.parametrize("wrong", [3, 30, 3000])
@pytest.mark.parametrize("night", [0, 1])
def test_wrong_clocks_spoil_no_night(change, wrong, night):
    times = np.arange(30_000).reshape(3, -1) * 0.06
    is_wrong = np.zeros(times.shape, bool)
    is_wrong[night] = np.random.default_rng(0).permutation(10_000) < wrong
    results = nights(*(times + change * is_wrong))
    assert not any("silence" in alerts for _, alerts, _ in results)
    assert not np.any([late for *_, late in results] & ~is_wrong)


@pytest.mark.parametrize("change", [600, 9 * HOUR, 200 * DAY])
@pytest.mark.parametrize("is_night", [False, True])
def test_wrong_clocks_that_look_like_the_stream_make_no_later_night_late(change, is_night):
    first, second, third = np.arange(30_000).reshape(3, -1) * 0.06
    results = nights(np.append(first, first[-3000:] + change), second, third, is_night=is_night)
    assert not any(late.any() for *_, late in results)
    assert [[row["count"] for row in rows] for rows, *_ in results[1:]] == [[1000] * 10] * 2
    assert not results[1][1] and not results[2][1]
    if is_night and change > HOUR:  # A shorter gap may as well be an outage.
        assert not results[0][1]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_an_outage_and_a_fall_at_the_end_of_a_night_are_no_wrong_clocks(is_shuffled):
    order = np.random.default_rng(0).permutation if is_shuffled else np.sort
    times = np.arange(6000) * 0.2
    for rest in (2 * HOUR + times[:600], 1200 + times[:1500:100]):
        ((rows, alerts, _),) = nights(order(np.append(times, rest)))
        assert alerts == ["silence"] and sum(row["count"] for row in rows) == 6000 + len(rest)


def test_a_window_that_was_left_open_is_judged_when_nothing_follows():
    first, second = nights(np.arange(1050) * 0.2, np.zeros(0))
    assert ([row["count"] for row in first[0]], first[1]) == ([300] * 3, [])
    assert ([row["count"] for row in second[0]], second[1]) == ([150], ["silence"])
