"""What the monitor makes of windows: each by itself at a given false-alarm rate, or as a stream by default."""

import numpy as np

from benchmarks.running import window_of
from tu_transforms.alarms import events
from tu_transforms.alarms.judge import Judge
from tu_transforms.drift.policy import AlarmPolicy


def single(case, windows, rate):
    """Return the percentages of windows that are shifted and that have a group of the new kind, and its figures."""
    tester = _tester(case, len(windows[0]), false_alarm_rate=rate or AlarmPolicy.false_alarm_rate)
    shifted, found, are_right, sizes = [], [], [], []
    for rows in windows:
        row = Judge(tester).judge(window_of(tester, case.measures, rows)).rows[0]
        shifted.append(row["shifted"])
        are_new = [case.kinds[list(map(int, group["ids"]))] > 0 for group in row["groups"]]
        found.append(any(one.mean() > 0.5 for one in are_new))
        if are_new and (members := np.count_nonzero(case.kinds[rows])):
            are_right.extend(np.concatenate(are_new))
            sizes.append(row["groups"][0]["count"] / members)
    marks = {"shifted": shifted, "found": found, "ids": are_right, "count": sizes}
    return {name: 100 * np.mean(values) if values else np.nan for name, values in marks.items()}


def stream(case, size, members, kind, random):
    """Deal out each fresh record once. Return the window at which the kind's alarm fires, and the other alerts."""
    tester = _tester(case, size)
    judge = Judge(tester)
    clean, new = (random.permutation(np.flatnonzero(case.kinds == one)) for one in (0, kind))
    first, others = np.nan, 0
    for index in range(len(clean) // size):
        rows = np.concatenate([new[index * members :][:members], clean[index * size :]])[:size]
        for alert in judge.judge(window_of(tester, case.measures, rows, index)).alerts:
            ids = [int(name) for group in alert["data"]["groups"] for name in group["ids"]]
            is_own = alert["type"] == events.FIRING and ids and (case.kinds[ids] == kind).mean() > 0.5
            if is_own and np.isnan(first):
                first = index + 1
            else:
                others += 1
    return first, others


def _tester(case, size, **settings):
    return case.reference.tester(AlarmPolicy(window=size, **settings), "combined", 0.99)
