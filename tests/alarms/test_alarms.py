import itertools
import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from scipy import stats

from benchmarks.simulation import Population
from tu_transforms.alarms.judge import Judge
from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift import window_tests
from tu_transforms.drift.summary import MAX_SEGMENTS, Summary, WindowSummary

SCHEMA = jsonschema.Draft202012Validator(json.loads((Path(__file__).parents[2] / "docs/alert.schema.json").read_text()))
CLEAN, SHIFTED = Population.synthetic(0, size=5000), Population.synthetic(1, size=5000, shift=3)


def play(script, seed=0, **settings):
    """Run windows given as (population, count, options), or None for an empty one, restoring the state each time."""
    random = np.random.default_rng(seed)
    judge, state, story = CLEAN.judge(random, **settings), None, []
    for index, step in enumerate(script):
        if step:
            population, count, *options = step
            options = dict(*options)
            invalid = options.pop("invalid", 0)
            window = next(population.windows(judge, random, count, **options))
            window = WindowSummary.of(index, "simulated", {None: window.overall + Summary.of(invalid=invalid)})
            monitor = Judge(judge, state)
            for alert in monitor.judge(window)[1]:
                SCHEMA.validate(alert)
                story.append((alert["subject"], alert["type"][9:], int(alert["data"]["window"]["start"][14:16])))
            state = MonitorState.from_json(json.loads(json.dumps(monitor.state.to_json(), allow_nan=False)))
    return story


GOOD, BAD, TINY = (CLEAN, 200), (SHIFTED, 200), (CLEAN, 3)


@pytest.mark.parametrize(
    ("script", "story"),
    [
        ([GOOD, BAD, BAD, GOOD, BAD, GOOD, GOOD] + [GOOD] * 9, [("shift", "firing", 1), ("shift", "resolved", 6)]),
        ([BAD, TINY, TINY, TINY], [("shift", "firing", 0)]),
        (
            [GOOD, (CLEAN, 200, {"only_class": 3}), GOOD, GOOD],
            [("class_mix", "firing", 1), ("class_mix", "resolved", 3)],
        ),
        ([GOOD, (CLEAN, 200, {"invalid": 50}), GOOD, GOOD], [("invalid", "firing", 1), ("invalid", "resolved", 3)]),
        ([GOOD, None, None, None, GOOD], [("silence", "firing", 1), ("silence", "resolved", 4)]),
        ([TINY, None, TINY, None, None, TINY], []),
    ],
    ids=["no flapping", "small windows resolve nothing", "class mix", "invalid", "silence", "a thin stream"],
)
def test_each_kind_of_alarm_starts_and_ends_once(script, story):
    assert play(script) == story


def test_slow_drift_is_caught_although_no_window_shows_it():
    weak = (Population.synthetic(2, shift=0.25), 100)
    assert [step[:2] for step in play([weak] * 40, calibration=20_000)] == [("slow_drift", "firing")]


def test_a_huge_window_does_not_alarm_on_a_trifle():
    script = [(Population.synthetic(2, size=100_000, shift=0.15), 1_000_000)] * 2
    assert play(script, calibration=50_000) == []
    assert play(script, calibration=50_000, min_effect=0)[0][0] == "shift"


@pytest.mark.parametrize("count", [10, 200, 1_000_000])
@pytest.mark.parametrize("case", ["plain", "ties", "one class", "segments"])
def test_the_false_alarm_rate_holds(case, count):
    random, draws = np.random.default_rng(count), 40 if case == "segments" else 150
    population = Population.synthetic(3, size=60 if case == "ties" else 4000)
    options = {"one class": {"only_class": 1}, "segments": {"segments": 20}}.get(case, {})
    alarms = 0
    for _ in range(draws):
        judge = population.judge(random, false_alarm_rate=0.05, min_effect=0)
        rows, _ = Judge(judge).judge(next(population.windows(judge, random, count, **options)))
        alarms += any(row["shifted"] for row in rows)
    assert alarms <= stats.binom.ppf(0.99, draws, 0.05)


@pytest.mark.parametrize("count", [20, 200])
def test_the_default_false_alarm_rate_holds(count):
    """Four alarms are allowed for on average, and a rate that was five times too high would fail."""
    random, population, alarms = np.random.default_rng(count), Population.synthetic(3, size=4000), 0
    for _ in range(40):
        judge = population.judge(random, min_effect=0)
        monitor, windows = Judge(judge), population.windows(judge, random, count)
        alarms += sum(monitor.judge(window).rows[0]["shifted"] for window in itertools.islice(windows, 100))
    assert judge.policy.false_alarm_rate == 0.001
    assert alarms <= stats.binom.ppf(0.99, 4000, 0.001)


@pytest.mark.parametrize("count", [200, 5000, 1_000_000])
def test_a_shift_fires_at_every_size(count):
    assert play([(Population.synthetic(4, shift=1), count)], min_effect=0) == [("shift", "firing", 0)]


def test_the_test_of_shares_is_close_to_fishers():
    for events, count, usual in itertools.product([1, 2, 5, 10], [10, 200, 5000], [0, 1, 20, 300]):
        exact = stats.fisher_exact([[events, count - events], [usual, 2000 - usual]], alternative="greater").pvalue
        found = window_tests.rise(events, count, usual / 2000, 2000).p_value
        assert found >= min(0.6 * exact, 0.3)
        assert found < 1e-3 or exact > 1e-6


def test_segments_past_the_cap_are_pooled_whatever_the_order():
    parts = [WindowSummary.of(0, "", {f"s{index % 300}": Summary.of(count=1)}) for index in range(900)]
    results = []
    for seed in range(2):
        merged = WindowSummary(0)
        for index in np.random.default_rng(seed).permutation(900):
            merged = merged.merged(parts[index], {"s7"})
        results.append({name: summary.count for name, summary in merged.parts().items() if name})
    assert results[0] == results[1]
    assert (len(results[0]), results[0]["s7"], results[0]["(other)"]) == (MAX_SEGMENTS + 1, 3, 600)


def test_the_state_stays_bounded_when_segments_come_and_go():
    random = np.random.default_rng(0)
    judge = CLEAN.judge(random)
    monitor, bad, alerts = Judge(judge), next(SHIFTED.windows(judge, random, 200)).overall, []
    for index in range(10):
        parts = {f"{index // 2}-{n}": bad for n in range(50)}
        alerts += monitor.judge(WindowSummary.of(index, "simulated", parts))[1]
    assert len(monitor.state.segments) == 201
    assert sum(alert["data"].get("reason") == "expired" for alert in alerts) == 50
