import numpy as np
import pytest

from tu_transforms.alarms.watermark import Backlog, Watermark
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.timestamps import SECOND

NOW, YEAR = 1_800_000_000, 365 * 86_400
PAST = NOW - 5 * YEAR
BOTH = {"a": Backlog.NONE, "b": Backlog.NONE}


class Marks:
    def __init__(self):
        self.watermark = Watermark(AlarmPolicy(window="1m"), 5)

    def __call__(self, clock, backlog=BOTH, **times):
        for partition, seconds in times.items():
            self.watermark.observe(partition, (PAST + np.array(seconds)) * SECOND, NOW + clock)
        mark = self.watermark.advance(backlog, NOW + clock)
        return mark and mark / SECOND - PAST


def test_the_slowest_partition_holds_the_watermark_until_it_is_idle():
    step = Marks()
    assert step(0, a=range(100), b=range(30)) == 29
    assert step(2, a=range(100, 150)) == 29
    assert step(4, a=range(150, 200)) == 29
    assert step(6, a=range(200, 300)) == 299


def test_a_partition_with_a_backlog_is_never_idle():
    step, backlog = Marks(), BOTH | {"b": Backlog.ORDERED}
    assert step(0, backlog, a=range(100)) is None
    assert step(1000, backlog, a=range(100, 200)) is None
    assert step(1001, BOTH | {"b": Backlog.UNORDERED}, b=range(50)) is None
    assert step(1002, b=range(50, 60)) == 59


def test_time_passes_with_the_clock_only_while_nothing_is_known_to_wait():
    step = Marks()
    assert step(0, a=range(10), b=range(10)) == 9
    assert [step(5), step(65)] == [9, 69]
    assert step(1000, BOTH | {"a": Backlog.ORDERED}) == 69
    assert [step(2000), step(2001)] == [69, 70]


@pytest.mark.parametrize("ahead", [3600, 2 * YEAR, 50 * YEAR])
@pytest.mark.parametrize("place", [0, 1, 20])
def test_one_record_far_ahead_moves_nothing(ahead, place):
    step, times = Marks(), list(range(20))
    times.insert(place, ahead)
    marks = [step(0, {"a": Backlog.NONE}, a=[time]) for time in times]
    assert max(mark for mark in marks if mark is not None) == 19


def test_a_stream_that_leaps_is_followed():
    step = Marks()
    step(0, {"a": Backlog.NONE}, a=range(20))
    assert step(1, {"a": Backlog.NONE}, a=range(YEAR, YEAR + 10)) == 19
    assert step(2, {"a": Backlog.NONE}, a=range(YEAR + 10, YEAR + 30)) == YEAR + 29


def test_a_source_that_never_catches_up_still_closes_windows():
    step, behind = Marks(), {"a": Backlog.UNORDERED}
    marks = [step(second, behind, a=[second + 2, second, second + 1]) for second in range(50)]
    assert marks[14] is None and marks[-1] == 31
    assert all(mark <= second for second, mark in enumerate(marks) if mark is not None)


def test_a_partition_far_ahead_in_a_backlog_waits():
    step, backlog = Marks(), dict.fromkeys("ab", Backlog.ORDERED)
    step(0, backlog, a=range(20), b=range(10_000, 10_020))
    assert step.watermark.ahead(backlog) == ["b"]


def test_the_times_of_messages_count_only_until_a_record_states_its_own():
    watermark, busy = Marks().watermark, {"a": Backlog.ORDERED}
    watermark.observe("a", np.full(20, PAST * SECOND), NOW, are_own=False)
    assert watermark.advance(busy, NOW) == PAST * SECOND
    watermark.observe("a", np.full(20, (PAST + 1) * SECOND), NOW)
    watermark.observe("a", np.full(100, NOW * SECOND), NOW, are_own=False)
    assert watermark.advance(busy, NOW) == (PAST + 1) * SECOND


def test_after_an_outage_the_first_partition_to_come_back_waits_a_moment_for_the_others():
    watermark = Watermark(AlarmPolicy(), 5)
    empty = dict.fromkeys("ab", Backlog.NONE)
    for name in "ab":
        watermark.observe(name, np.arange(100) * 10**6, 0)
    watermark.advance(empty, 0)
    watermark.observe("a", np.arange(100, 400) * 10**6, 60)
    assert watermark.advance(empty, 60) < 100 * 10**6
    watermark.observe("a", np.arange(400, 410) * 10**6, 64)
    assert watermark.advance(empty, 64) < 100 * 10**6
    assert watermark.advance(empty, 66) > 400 * 10**6


def test_so_does_the_first_to_bring_any_record():
    step = Marks()
    assert step(0) is None
    assert step(60, a=range(300)) is None
    assert step(61, b=range(280)) == 279


@pytest.mark.parametrize("pause", [3, 4.9, 5.1])
def test_a_pause_of_all_senders_never_makes_one_idle_just_after_another_is_back(pause):
    step = Marks()
    assert step(0, a=range(100), b=range(100)) == 99
    assert step(pause, a=range(100, 200)) == 99
    assert step(pause + 2.1, a=range(200, 210)) == 99
