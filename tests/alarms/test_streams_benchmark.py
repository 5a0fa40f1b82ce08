"""The benchmark of real streams plans and marks faults as its page says."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.streams import faults, marks
from benchmarks.streams.tools import Alert

ZERO = faults.Fault("all zero", "a", "b")


def page(window, column="a"):
    return Alert(window, column, is_firing=True, paged=column)


def end(window, column="a"):
    return Alert(window, column, is_firing=False)


@pytest.mark.parametrize(
    ("alerts", "failed"),
    [
        ([page(4), end(13)], set()),
        ([end(4), page(4), page(5, "b"), end(6, "b"), end(12)], set()),
        ([page(4), end(14)], {"resolved", "right"}),
        ([page(4), page(12), end(13)], {"once", "right"}),
        ([page(4), end(11)], {"stayed", "resolved", "right"}),
        ([page(3), page(12), end(13)], {"paged", "once", "stayed", "resolved", "right"}),
    ],
)
def test_a_lasting_fault_must_page_once_stay_on_and_resolve(alerts, failed):
    course = marks.course(faults.Incident(ZERO, range(4, 12), 0.2), alerts)
    assert {name for name, holds in course.items() if not holds} == failed


def test_faults_are_planned_only_where_they_do_harm():
    cost = np.full(32, 0.2)
    cost[4] = 0.1
    runs = faults.plan({ZERO: cost}, seed=0)
    assert [incident.windows.start for incident in runs["basic"]] == [9, 14, 19, 24, 29]
    assert [incident.windows for incident in runs["lasting"]] == [range(5, 13), range(21, 29)]


def test_a_fault_changes_only_its_windows():
    live = pd.DataFrame({"window": [0, 1, 2], "a": [1.0, 2.0, 3.0], "b": [4.0, 5.0, 6.0]})
    swap = faults.Incident(faults.Fault("swapped", "a", "b"), range(1, 2), 0.2)
    broken = faults.inject([swap], live, live)
    assert broken[["a", "b"]].to_numpy().tolist() == [[1, 4], [5, 2], [3, 6]]
