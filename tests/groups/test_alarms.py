"""A group's life in a stream, with default settings."""

import json
import pickle
from pathlib import Path

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import tu
from tu_transforms import Monitor, Reference

WINDOW = 400
TOPICS = np.random.default_rng(0).normal(size=(14, 48))
SCHEMA = json.loads((Path(__file__).parents[2] / "docs/alert.schema.json").read_text())


def records(seed, count=WINDOW, **new):
    """Return records of ten known topics, and so many of the new ones `a` and `b`, whose ids start with that letter."""
    random = np.random.default_rng([seed, 7])
    names = np.array([*np.repeat(list(new), list(new.values())), *["k"] * (count - sum(new.values()))])
    topics = np.select([names == "a", names == "b"], [10, 11], random.integers(10, size=count))
    vectors = TOPICS[topics] + 0.6 * random.normal(size=(count, 48))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return {"v": vectors.astype(np.float32), "id": [f"{name}-{seed}-{row}" for row, name in enumerate(names)]}


@pytest.fixture(scope="module")
def reference():
    return Reference.fit(None, records(1000, 3000), calibration=records(1001, 1500), vector_column="v")


def run(reference, stream, **settings):
    monitor = Monitor(None, reference, window=str(WINDOW), **settings)
    results = [*map(monitor.observe, stream), monitor.close()]
    alerts = [alert for result in results for alert in result.alerts]
    for alert in alerts:
        jsonschema.validate(alert, SCHEMA)
    return [row for result in results for row in result.windows], alerts


def story(alerts):
    """Return each alert's window, subject and last word."""
    return [
        (data["window"]["first"] // WINDOW, alert["subject"], data.get("reason", data["severity"]))
        for alert in alerts
        if (data := alert["data"])
    ]


def test_two_topics_each_have_one_alarm_from_their_start_to_their_end(reference):
    new = [{}, {"a": 12}, {"a": 12}, {"a": 12, "b": 16}, {"a": 12, "b": 16}, {"b": 16}, {"b": 16}, {}, {}, {}]
    rows, alerts = run(reference, [records(seed, **topics) for seed, topics in enumerate(new)])
    assert story(alerts) == [
        (1, "shift/group=1", "warning"),
        (3, "shift/group=2", "warning"),
        (6, "shift/group=1", "recovered"),
        (8, "shift/group=2", "recovered"),
    ]
    for row, topics in zip(rows, new, strict=True):
        assert row["shifted"] == bool(topics)
        assert {group["ids"][0][0]: group["count"] for group in row["groups"]} == pytest.approx(topics, abs=3)
    (group,) = alerts[0]["data"]["groups"]
    assert {name[0] for name in group["ids"]} == {"a"}
    assert "form a new group" in alerts[0]["data"]["message"]


def test_a_growing_group_turns_critical_and_raises_no_other_alarm(reference):
    _, alerts = run(reference, [records(seed, a=count) for seed, count in enumerate([12, 20, 100, 120, 0, 0])])
    subject = "shift/group=1"
    assert story(alerts) == [(0, subject, "warning"), (2, subject, "critical"), (5, subject, "recovered")]


def test_a_group_hides_no_shift_of_the_other_records(reference):
    stream = [records(seed, a=12) for seed in range(4)]
    for window in stream[2:]:
        moved = window["v"] + 0.02 * TOPICS[12].astype(np.float32) + 0.02 * TOPICS[:5].sum(axis=0, dtype=np.float32)
        window["v"] = moved / np.linalg.norm(moved, axis=1, keepdims=True)
    assert story(run(reference, stream)[1]) == [(0, "shift/group=1", "warning"), (2, "shift", "critical")]


def test_another_encoder_is_a_shift_and_no_group(reference):
    rows, alerts = run(reference, [records(seed) | {"v": records(seed)["v"][:, ::-1]} for seed in range(3)])
    assert story(alerts) == [(0, "shift", "critical")]
    assert not any(row["groups"] for row in rows)


def test_a_group_that_is_too_rare_for_a_window_is_found_across_them_and_does_not_flap(reference):
    rows, alerts = run(reference, [records(seed, a=[2, 1, 0][seed % 3]) for seed in range(40)])
    ((window, subject, severity),) = story(alerts)
    assert (subject, severity) == ("shift/group=1", "warning")
    assert "records of the last" in alerts[0]["data"]["message"]
    ids = alerts[0]["data"]["groups"][0]["ids"]
    assert len(ids) >= 10
    assert {name[0] for name in ids} == {"a"}
    assert not any(row["shifted"] for row in rows[:window])


def test_copies_are_called_copies_and_do_not_page(reference):
    stream = [records(seed) for seed in range(3)]
    for window in stream:
        window["v"][:100] = records(99)["v"][0]
    rows, alerts = run(reference, stream)
    assert story(alerts) == [(0, "shift/group=1", "warning")]
    assert "are copies of one record" in alerts[0]["data"]["message"]
    assert [(row["severity"], row["groups"][0]["copies"]) for row in rows] == [("warning", True)] * 3


@pytest.mark.parametrize(("vector", "copies"), [(records(99)["v"][0], 380), (np.ones(48) / 48**0.5, 60)])
def test_a_frozen_input_and_many_copies_of_a_strange_record_page(reference, vector, copies):
    window = records(0)
    window["v"][:copies] = vector
    assert story(run(reference, [window])[1]) == [(0, "shift/group=1", "critical")]


def test_topics_that_come_for_one_window_each_soon_stop_being_news(reference):
    stream = [records(seed) for seed in range(16)]
    for seed, window in enumerate(stream):
        random = np.random.default_rng([seed, 8])
        burst = random.normal(size=48) + 0.3 * random.normal(size=(12, 48))
        window["v"][:12] = burst / np.linalg.norm(burst, axis=1, keepdims=True)
    rows, alerts = run(reference, stream)
    assert all(row["groups"] for row in rows)
    assert max(window for window, _, word in story(alerts) if word == "warning") <= 5


def test_an_accepted_group_stays_quiet_and_another_is_still_found(reference):
    monitor = Monitor(None, reference, window=str(WINDOW))
    fired = [alert for seed in range(2) for alert in monitor.observe(records(seed, a=80)).alerts]
    assert story(fired) == [(0, "shift/group=1", "critical")]
    monitor.accept("shift/group=1")
    later = [monitor.observe(records(seed, a=80, b=12 * (seed > 4))) for seed in range(2, 7)]
    accepted, other = story(alert for result in later for alert in result.alerts)
    assert (accepted[1:], other) == (("shift/group=1", "accepted"), (5, "shift/group=2", "warning"))


def test_a_segment_that_has_the_group_is_named_and_has_no_alarm_of_its_own(reference):
    shops = np.repeat(["north", "south", "east", "west"], WINDOW // 4)
    rows, alerts = run(reference, [records(seed, a=20) | {"shop": shops} for seed in range(3)], segment_by="shop")
    assert story(alerts) == [(0, "shift/group=1", "warning")]
    assert "They come from segment 'north'" in alerts[0]["data"]["message"]
    assert {row["segment"] for row in rows if row["groups"]} == {None, "north"}


def test_the_command_finds_the_same_groups(reference, tmp_path):
    stream = [records(seed, a=12) for seed in range(3)]
    table = pa.concat_tables(pa.table(window | {"v": list(window["v"])}) for window in stream)
    pq.write_table(table, tmp_path / "live.parquet", row_group_size=150)
    reference.write(tmp_path / "reference")
    flags = ["--reference", tmp_path / "reference", "--input", tmp_path / "live.parquet", "--window", WINDOW]
    tu("monitor", *flags, "--output", tmp_path / "out")
    written = [json.loads(line) for path in sorted(tmp_path.glob("out/windows/*")) for line in path.open()]
    rows, _ = run(pickle.loads(pickle.dumps(reference)), stream)
    for own, other in zip(written, rows, strict=True):
        assert [(one["ids"], one["count"]) for one in own["groups"]] == [
            (one["ids"], one["count"]) for one in other["groups"]
        ]
    assert written[-1]["groups"]


def test_nights_go_on_with_a_group_until_another_reference_ends_its_alarm(reference, tmp_path):
    reference.write(tmp_path / "old")
    Reference.fit(None, records(1002, 2000, a=200), vector_column="v", output=tmp_path / "new")
    found = []
    for night, name in enumerate(["old", "old", "new"]):
        window = records(night, a=12)
        pq.write_table(pa.table(window | {"v": list(window["v"])}), tmp_path / f"{night}.parquet")
        flags = ["--reference", tmp_path / name, "--input", tmp_path / f"{night}.parquet", "--window", WINDOW]
        state = ["--state-in", tmp_path / f"out{night - 1}"] if night else []
        tu("monitor", *flags, *state, "--output", tmp_path / f"out{night}")
        alerts = [json.loads(line) for path in tmp_path.glob(f"out{night}/alerts/*") for line in path.open()]
        found.append([entry[1:] for entry in story(alerts)])
    assert found == [[("shift/group=1", "warning")], [], [("shift/group=1", "superseded")]]


def test_an_accepted_group_pages_if_it_grows_far_past_its_size(reference):
    monitor = Monitor(None, reference, window=str(WINDOW))
    for seed in range(2):
        monitor.observe(records(seed, a=12))
    monitor.accept("shift/group=1")
    alerts = [
        alert
        for seed, count in [(2, 12), (3, 30), (4, 130)]
        for alert in monitor.observe(records(seed, a=count)).alerts
    ]
    assert story(alerts)[1:] == [(4, "shift/group=1", "critical")]


def test_a_group_whose_members_come_by_chance_does_not_end_early(reference):
    counts = [12, 6, *np.random.default_rng(0).poisson(2.5, 25)]
    _, alerts = run(reference, [records(seed, a=count) for seed, count in enumerate(counts)])
    assert story(alerts) == [(0, "shift/group=1", "warning")]


def test_vectors_of_zeros_raise_one_alarm(reference):
    stream = [records(seed) for seed in range(5)]
    for window in stream[2:]:
        window["v"][::10] = 0
    assert story(run(reference, stream)[1]) == [(2, "shift/column=v length", "critical")]


def test_the_rows_of_tiny_windows_have_the_groups_of_those_that_are_judged_together(reference):
    monitor = Monitor(None, reference, window="5")
    results = [monitor.observe(records(seed, 5, a=1)) for seed in range(24)]
    assert "shift/group=1" in [alert["subject"] for result in results for alert in result.alerts]
    assert any(row["groups"] for result in results for row in result.windows)


def test_another_mix_of_known_topics_is_a_warning(reference):
    many = records(50, 6000)["v"]
    window = records(0)
    window["v"][:150] = many[(many @ TOPICS[:10].T).argmax(axis=1) == 0][:150]
    _, alerts = run(reference, [window])
    assert story(alerts) == [(0, "shift", "warning")]
    assert "another mix of known kinds" in alerts[0]["data"]["message"]
