"""The pager on streams that stand still and on streams with weather, with no setting but the window."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neural_network import MLPClassifier, MLPRegressor

from tests.alarms.test_alarms import SCHEMA
from tu_transforms import Monitor, Reference
from tu_transforms.alarms.events import FIRING

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FEATURES = ["a", "b", "c", "unused"]
START = pd.Timestamp("2026-01-05")
SIZE = 200


def days(first, count, weather=True):
    """With weather, `a` follows a year of 60 days, and `a` and `b` also differ from day to day."""
    random = np.random.default_rng([first, count])
    day = np.repeat(np.arange(count), SIZE)
    table = pd.DataFrame(random.normal(size=(len(day), 4)), columns=FEATURES)
    if weather:
        table["a"] += 1.2 * np.sin((first + day) / 60 * 2 * np.pi) + random.normal(0, 0.15, count)[day]
        table["b"] += random.normal(0, 0.3, count)[day]
    table.attrs["weather"] = weather
    times = START + pd.to_timedelta(first + day + random.random(len(day)), "D")
    value = table.a + table.b + table.c + random.normal(0, 0.3, len(day))
    return table.assign(day=day, timestamp=times.floor("s"), value=value, label=(value > 0).astype(int))


def trained(seed):
    table = days(0, 30)
    network = MLPClassifier((8,), learning_rate_init=0.02, max_iter=15, random_state=seed)
    network.fit(table[FEATURES], table.label)
    network.coefs_[0][3] = 0
    return network


@pytest.fixture(scope="module")
def model():
    return trained(0)


def reference_of(model, weather=True, timed=True, **settings):
    kept = [*FEATURES, "label"] + ["timestamp"] * timed
    return Reference.fit(model, days(0, 30, weather)[kept], calibration=days(30, 20, weather)[kept], **settings)


@pytest.fixture(scope="module", params=["steady", "steady without times", "weather", "weather without times"])
def case(request, model):
    weather = "weather" in request.param
    return weather, reference_of(model, weather, "without" not in request.param)


@pytest.fixture(scope="module")
def restless(model):
    return reference_of(model)


def broken(table, column, change, first, last=99):
    return table.assign(**{column: table[column].mask(table.day.between(first, last), change(table[column]))})


def observed(monitor, table):
    return monitor.observe(table.sort_values("timestamp").drop(columns=["label", "value", "day"])).alerts


def told(alerts):
    """Return each alert as its subject, its severity or reason, and its day. Gradual warnings are left out."""
    found = []
    for alert in alerts:
        SCHEMA.validate(alert)
        data = alert["data"]
        day = (pd.Timestamp(data["window"]["start"]).tz_localize(None) - START).days - 50
        if data.get("cause") != "gradual" or data["severity"] == "critical":
            found.append((alert["subject"], data.get("reason", data["severity"]), day))
    return found


def story(model, reference, table, **settings):
    monitor = Monitor(model, reference, window="1d", **settings)
    found = told(observed(monitor, table) + monitor.close().alerts)
    # Without a history, a monitor cannot tell the weather of its first days from a mild fault.
    if not reference.history and table.attrs["weather"]:
        return [one for one in found if one[2] >= 10 or one[0] == "shift/column=c"]
    return found


def test_a_clean_stream_pages_nobody_and_warns_once_at_most(model, case):
    weather, reference = case
    monitor = Monitor(model, reference, window="1d")
    alerts = observed(monitor, days(50, 60, weather))
    assert story(model, reference, days(50, 60, weather)) == []
    assert [(alert["subject"], alert["type"]) for alert in alerts].count(("shift/gradual", FIRING)) <= weather


@pytest.mark.parametrize("change", [lambda x: 100 * x, lambda x: 0 * x, lambda x: x + 3])
def test_a_lasting_fault_pages_once_and_resolves_though_the_season_has_moved(model, case, change):
    weather, reference = case
    live = broken(days(50, 30, weather), "a", change, 14, 21)
    assert story(model, reference, live) == [("shift/column=a", "critical", 14), ("shift/column=a", "recovered", 23)]


def test_a_fault_from_the_first_window_pages_and_never_becomes_normal(model, case):
    weather, reference = case
    live = broken(days(50, 45, weather), "c", lambda x: x + 4, 0, 39)
    assert story(model, reference, live) == [("shift/column=c", "critical", 0), ("shift/column=c", "recovered", 41)]


def test_no_alarm_hides_another(model, case):
    weather, reference = case
    live = broken(days(50, 24, weather), "c", lambda x: x + 4, 8, 19)
    live = broken(live, "b", lambda x: 100 * x, 12, 14)
    assert story(model, reference, live) == [
        ("shift/column=c", "critical", 8),
        ("shift/column=b", "critical", 12),
        ("shift/column=b", "recovered", 16),
        ("shift/column=c", "recovered", 21),
    ]


def test_columns_that_break_together_are_one_alarm(model, case):
    weather, reference = case
    live = broken(broken(days(50, 12, weather), "c", lambda x: x + 4, 8), "unused", lambda x: x + 4, 8)
    assert story(model, reference, live) == [("shift/column=c", "critical", 8)]


def test_a_column_that_breaks_again_pages_again_whether_it_had_recovered_or_not(model, case):
    weather, reference = case
    live = broken(days(50, 24, weather), "c", lambda x: x + 0.8, 2, 12)
    live = broken(live, "c", lambda x: 100 * x.abs(), 9, 12)
    live = broken(live, "c", lambda x: 100 * x.abs(), 18)
    assert story(model, reference, live)[-3:] == [
        ("shift/column=c", "critical", 9),
        ("shift/column=c", "recovered", 14),
        ("shift/column=c", "critical", 18),
    ]


def test_a_break_that_does_no_harm_is_a_warning(model, case):
    weather, reference = case
    live = broken(days(50, 16, weather), "unused", lambda x: 100 * x, 10)
    assert [found[:2] for found in story(model, reference, live)] == [("shift/column=unused", "warning")]


def test_a_slow_ramp_into_harm_ends_in_a_page(model, case):
    weather, reference = case
    live = days(50, 90, weather)
    live["c"] += 0.05 * np.maximum(live.day - 30, 0)
    assert ("shift/column=c", "critical") in [found[:2] for found in story(model, reference, live)]


def test_slow_moves_that_leave_the_estimate_alone_are_a_warning(model, restless):
    live = days(50, 90)
    ramp = 0.03 * np.maximum(live.day - 30, 0)
    live = live.assign(b=live.b - ramp, c=live.c + ramp)[live.day < 55]
    assert {found[1] for found in story(model, restless, live)} == {"warning"}


def test_a_segment_that_always_differed_pages_only_for_a_break_if_the_reference_has_no_segments(model):
    def by_region(table):
        offset = np.arange(len(table)) % 3 - 1
        table = table.assign(region=np.array(["north", "mid", "south"])[offset], c=table.c + 2.5 * offset)
        return table.assign(label=(table.a + table.b + table.c > 0).astype(int))

    train, calibration = (by_region(days(first, 20, False))[[*FEATURES, "label", "timestamp"]] for first in (0, 30))
    live = by_region(days(50, 20, False))
    live["a"] = live.a.mask((live.region == "north") & (live.day >= 15), live.a + 5)
    found = story(model, Reference.fit(model, train, calibration=calibration), live, segment_by="region")
    assert ("shift/north/column=a", "critical", 15) in found
    assert {day for _, _, day in found} == {15}


def test_an_accepted_column_is_quiet_until_it_breaks_again(model, case):
    weather, reference = case
    live = broken(days(50, 40, weather), "c", lambda x: x + 3, 8)
    live = broken(live, "c", lambda x: -100 * x, 30)
    monitor = Monitor(model, reference, window="1d")
    alerts = observed(monitor, live[live.day <= 12])
    monitor.accept("shift/column=c")
    found = told(alerts + observed(monitor, live[live.day > 12]))
    assert [one for one in found if one[2] >= 8] == [
        ("shift/column=c", "critical", 8),
        ("shift/column=c", "accepted", 12),
        ("shift/column=c", "critical", 30),
    ]


def test_the_return_of_an_accepted_column_is_no_alarm_but_the_same_break_is(model, case):
    weather, reference = case
    live = broken(days(50, 40, weather), "c", lambda x: x + 3, 8, 19)
    live = broken(live, "c", lambda x: x + 3, 32)
    monitor = Monitor(model, reference, window="1d")
    observed(monitor, live[live.day <= 12])
    monitor.accept()
    assert told(observed(monitor, live[live.day > 12]))[1:] == [("shift/column=c", "critical", 32)]


@pytest.mark.parametrize("weather", [False, True])
def test_an_ignored_column_raises_no_alarm_and_hides_none(model, weather):
    reference = reference_of(model, weather, ignore_column=["c"])
    live = broken(broken(days(50, 20, weather), "c", lambda x: x + 3, 5), "b", lambda x: 100 * x, 15)
    assert story(model, reference, live) == [("shift/column=b", "critical", 15)]


def test_a_break_in_one_segment_is_that_segments(model):
    def with_sites(table):
        return table.assign(site=np.where(np.arange(len(table)) % 4, "north", "south"))

    train, calibration = (with_sites(days(*span)).drop(columns=["value", "day"]) for span in ((0, 30), (30, 20)))
    reference = Reference.fit(model, train, calibration=calibration, segment_by="site")
    live = with_sites(days(50, 20))
    live.loc[(live.site == "south") & (live.day >= 15), "c"] += 4
    found = story(model, reference, live, segment_by="site")
    assert ("shift/south/column=c", "critical", 15) in found
    assert all(day >= 15 and "north" not in subject for subject, _, day in found)


@pytest.mark.parametrize("changes_model", [False, True])
def test_a_break_outlasts_a_restart_and_a_change_of_model(model, restless, changes_model, tmp_path):
    live = broken(days(50, 30), "a", lambda x: x + 3, 14, 21)
    first = Monitor(model, restless, window="1d", output=tmp_path)
    alerts = observed(first, live[live.day <= 17])
    first.stop()
    successor = trained(1) if changes_model else model
    second = Monitor(successor, reference_of(successor), window="1d", output=tmp_path)
    alerts += observed(second, live[live.day > 17]) + second.close().alerts
    assert told(alerts) == [("shift/column=a", "critical", 14), ("shift/column=a", "recovered", 23)]


def estimates(model, reference, live):
    monitor = Monitor(model, reference, window="1d")
    rows = monitor.observe(live.sort_values("timestamp")[[*FEATURES, "timestamp"]]).windows + monitor.close().windows
    return pd.DataFrame([row["estimate"] for row in rows])


def test_the_estimate_covers_the_weather_and_counts_a_break_in_full(model, restless):
    live = broken(days(50, 40), "c", lambda x: x + 5, 35)
    real = (model.predict(live[FEATURES]) == live.label).groupby(live.day).mean()
    found = estimates(model, restless, live)
    assert real.between(found.low, found.high)[:35].mean() >= 0.85
    assert real[35:].mean() < 0.7
    assert found.accuracy[35:].mean() == pytest.approx(real[35:].mean(), abs=0.15)


def test_a_regression_counts_a_break_in_full():
    train, calibration = (days(*span).eval("label = value") for span in ((0, 30), (30, 20)))
    model = MLPRegressor(hidden_layer_sizes=(8,), learning_rate_init=0.02, max_iter=15, random_state=0)
    model.fit(train[FEATURES], train.label)
    kept = [*FEATURES, "label", "timestamp"]
    reference = Reference.fit(model, train[kept], calibration=calibration[kept])
    live = broken(days(50, 25), "c", lambda x: x + 2, 20)
    real = (model.predict(live[FEATURES]) - live.value).abs().groupby(live.day).mean()
    found = estimates(model, reference, live)
    assert real.between(found.low, found.high)[:20].mean() >= 0.85
    assert found.mae[20:].mean() == pytest.approx(real[20:].mean(), rel=0.25)
    assert story(model, reference, live) == [("shift/column=c", "critical", 20)]
