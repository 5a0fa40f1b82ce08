from tu_transforms.alarms.silence import Stalls
from tu_transforms.drift.policy import AlarmPolicy


def findings(closed):
    stalls = Stalls(AlarmPolicy(window="1m"), 5)
    return [stalls.finding(now, unreachable=[], has_read=True, closed=closed(now)) for now in range(1, 300)]


def test_records_whose_time_stands_still_are_noticed_after_three_windows():
    found = findings(lambda now: 7)
    assert not any(found[:185]) and "no window has closed for 185 seconds" in found[185]
    assert not any(findings(lambda now: now // 60))
