"""Records that arrive and are not judged raise an alarm, and a few odd ones do not, in bounded and following runs."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from tests.alarms.test_alarms import SCHEMA
from tests.formats.steps import follow_folder, save_lines
from tests.monitor.log import follow
from tests.support import START, WIDTH, Output, as_json, records, save, stream, table, tu
from tu_transforms.output.folder import OutputFolder

pytestmark = pytest.mark.slow

HOUR = np.timedelta64(1, "h")


def lines(data):
    return [line.encode() for line in as_json(data)]


def dated(data, rows, change):
    times = data["timestamp"].to_numpy().copy()
    times[rows] += change
    return data.set_column(data.column_names.index("timestamp"), "timestamp", pa.array(times))


def with_sites(data, sites=4):
    return data.append_column("site", pa.array([f"s{row % sites}" for row in range(len(data))]))


def only_firing(output, subject):
    (alert,) = [alert for alert in output.alerts if alert["type"] == "tu.alarm.firing"]
    SCHEMA.validate(alert)
    assert alert["subject"] == subject
    return alert["data"]["message"]


@pytest.fixture(params=["bounded", "following"])
def run(request, world, tmp_path):
    """Monitors files of lines, each given as a list."""

    def run(*contents, flags=()):
        for number, content in enumerate(contents):
            save_lines(content, tmp_path / "in" / f"{number}.jsonl")
        if request.param == "bounded":
            return world.run(tmp_path / "in", tmp_path / "out", *flags)
        return follow_folder(world, tmp_path / "in", tmp_path / "out", sum(map(len, contents)), *flags)

    return run


def test_torn_lines_count_in_the_windows_of_their_neighbours(run):
    output = run([line[: 40 if row % 2 else None] for row, line in enumerate(lines(stream([0] * 4)))])
    assert "50.0% of records are invalid" in (message := only_firing(output, "invalid"))
    assert "the commonest reason is: not a JSON object" in message
    assert [(row["count"], row["invalid"]) for row in output.windows[:3]] == [(50, 50)] * 3


def test_a_file_whose_times_cannot_be_read_names_the_column_but_not_the_value(run):
    changed = [json.dumps(json.loads(line) | {"timestamp": "03/04/25"}).encode() for line in lines(stream([0] * 3))]
    message = only_firing(run(lines(stream([0] * 3)), changed), "invalid")
    assert "timestamp: a value is not a time" in message and "03/04" not in message


def test_an_input_without_any_time_alarms_and_has_a_report(world, tmp_path):
    save_lines(lines(stream([0])), tmp_path / "in" / "a.jsonl")
    output = follow_folder(world, tmp_path / "in", tmp_path / "out", 100, "--time-column", "when")
    assert "(before any window): invalid alarm" in (message := only_firing(output, "invalid"))
    assert message.endswith("when: no time.")
    tu("report", output.path)
    assert "when: no time" in (output.path / "report.html").read_text()


def test_one_invalid_record_that_is_the_whole_input_fails_the_run(world, tmp_path):
    columns = {"x": dict(enumerate(records(5, 1).tolist())), "timestamp": dict(enumerate(range(5)))}
    save_lines([json.dumps(columns).encode()], tmp_path / "in" / "a.json")
    world.monitor(tmp_path / "in", tmp_path / "out", "--fail-on-alarm", status=3)


@pytest.mark.parametrize("empty", [8, 12])
def test_a_column_that_starts_empty_is_an_alarm_and_no_error(world, tmp_path, empty):
    for minute in range(12):
        data = stream([None] * minute + [0], per_minute=20)
        nulls = pa.nulls(20, pa.list_(pa.float32()))
        save(data.set_column(0, "x", nulls) if minute < empty else data, tmp_path / "in" / f"{minute:02}.parquet")
    output = world.run(tmp_path / "in", tmp_path / "out")
    assert "the commonest reason is: x:" in only_firing(output, "invalid")
    assert len(output.scores["id"]) == 20 * (12 - empty)


def test_the_hour_that_comes_twice_is_invalid_and_no_silence(world, tmp_path):
    utc = np.datetime64("2025-10-25T20:00", "us") + np.arange(1200) * np.timedelta64(30, "s")
    local = utc + np.where(utc < np.datetime64("2025-10-26T01:00"), 2, 1) * HOUR
    source = save(table(records(1200, 5), timestamp=local), tmp_path / "in.parquet")
    output = world.run(source, tmp_path / "out", "--window", "1h", "--timezone", "Europe/Paris")
    assert "came twice or never" in only_firing(output, "invalid")


@pytest.mark.parametrize("change", [9 * HOUR, 650_000 * HOUR, -400_000 * HOUR], ids=["9 hours", "2099", "1979"])
@pytest.mark.parametrize("rows", [range(3), range(20), range(185, 200)], ids=["first 3", "first 20", "later 15"])
def test_a_few_wrong_clocks_cost_only_their_own_records(world, tmp_path, change, rows):
    data = dated(stream([0, 0, 0, 0, 1.0, 1.0], per_minute=200), list(rows), change)
    first = lines(data)[: rows.stop]
    follow(world, tmp_path / "live", first, finish=False)
    live = follow(world, tmp_path / "live", lines(data))
    day = world.run(save(data[: rows.stop if rows.start else 400], tmp_path / "1.parquet"), tmp_path / "1")
    after = world.run(
        save(data[len(day.scores["id"]) :], tmp_path / "2.parquet"), tmp_path / "2", "--state-in", day.path
    )
    assert live.story == day.story + after.story == [("shift", "firing", 4)]
    assert sum(live.scores["late"]) <= len(rows) and not any(after.scores["late"])


def test_many_wrong_clocks_are_undone_when_the_stream_goes_on_behind_them(world, tmp_path):
    live = follow(world, tmp_path, lines(dated(stream([0, 0, 0, 1.0, 1.0], per_minute=200), range(350, 420), 9 * HOUR)))
    assert ("shift", "firing", 3) in live.story and sum(live.scores["late"]) < 100


@pytest.mark.parametrize("how", ["--follow", "--state-in"])
def test_an_output_that_is_stuck_in_the_future_recovers(world, tmp_path, how):
    save_lines(lines(dated(stream([1.0, 1.0, 1.0]), range(300), 650_000 * HOUR)), tmp_path / "in" / "a.jsonl")
    stuck = follow_folder(world, tmp_path / "in", tmp_path / "out", 300)
    assert stuck.story == [("shift", "firing", 0)]
    source = save_lines(lines(stream([0, 0, 1.0, 1.0])), tmp_path / "in" / "b.jsonl")
    if how == "--follow":
        story = follow_folder(world, source, stuck.path, 700).story[1:]
    else:
        story = world.run(source / "b.jsonl", tmp_path / "next", "--state-in", stuck.path).story
    assert story == [("shift", "resolved", 1), ("shift", "firing", 2)]


def test_a_segment_that_stops_is_silent_until_it_is_back(run):
    data = with_sites(stream([0] * 10))
    minutes, dead = np.arange(len(data)) // 100, np.arange(len(data)) % 4 == 1
    output = run(lines(data.filter(~(dead & (minutes >= 4) & (minutes < 7)))), flags=["--segment-by", "site"])
    assert output.story == [("silence/s1", "firing", 4), ("silence/s1", "resolved", 7)]


def test_neither_a_gap_nor_a_short_last_window_nor_bursts_silence_a_segment(world, tmp_path):
    data = with_sites(stream([0] * 8 + [None] * 3 + [0] * 9))[:-98]
    rows = np.arange(len(data))
    source = save(data.filter((rows % 4 != 1) | (rows // 100 % 3 == 0)), tmp_path / "in.parquet")
    output = world.run(source, tmp_path / "out", "--segment-by", "site")
    assert output.story == [("silence", "firing", 8), ("silence", "resolved", 11)]


def test_a_segment_whose_records_are_all_late_says_so(world, tmp_path):
    data = with_sites(stream([0] * 9, per_minute=280), 14)
    slow = dated(data, np.arange(4 * 280, len(data), 14), np.timedelta64(-3, "m"))
    live = follow(world, tmp_path, lines(slow), segment_by="site")
    assert "100.0% of records are late" in only_firing(live, "invalid/s0")


def test_a_segment_too_small_for_any_window_is_judged_over_several(world, tmp_path):
    data = with_sites(stream([0] * 6, per_minute=200), 50)
    x = np.stack(data["x"].to_numpy(zero_copy_only=False))
    x[::50] = records(len(x[::50]), 3, shift=3)
    source = save(data.set_column(0, "x", table(x)["x"]), tmp_path / "in.parquet")
    assert ("shift/s0", "firing", 2) in world.run(source, tmp_path / "out", "--segment-by", "site").story


@pytest.mark.parametrize(("stored", "written"), [([True, False], ["True", "False"]), ([1.0, 2.0], ["1.0", "2.0"])])
def test_a_segment_is_the_same_however_a_format_spells_it(world, tmp_path, stored, written):
    train = save(table(records(2000, 1), site=stored * 1000), tmp_path / "train.parquet")
    tu("reference", "--model", world.model, "--input", train, "--output", tmp_path / "ref", "--segment-by", "site")
    columns = dict(zip(map(str, range(WIDTH)), records(100, 2).T, strict=True))
    pyarrow.csv.write_csv(pa.table(columns | {"site": written * 50}), tmp_path / "in.csv")
    flags = ["--reference", tmp_path / "ref", "--segment-by", "site", "--window", "100"]
    output = world.run(tmp_path / "in.csv", tmp_path / "out", *flags)
    assert set(output.scores["segment"]) == {json.dumps(value).removesuffix(".0") for value in stored}


def test_an_open_window_is_no_silence_to_the_next_reference(world, tmp_path):
    save_lines(lines(stream([0, 0, 0])), tmp_path / "in" / "a.jsonl")
    old = follow_folder(world, tmp_path / "in", tmp_path / "old", 300)
    source = save(stream([None] * 3 + [0]), tmp_path / "next.parquet")
    new = world.run(source, tmp_path / "new", "--state-in", old.path, "--quantile", "0.98")
    assert [row["count"] for row in new.windows] == [100, 100] and not new.alerts


def test_a_backfill_is_judged_by_itself_and_leaves_the_present_alone(world, tmp_path):
    today = world.run(save(stream([None] * 9 + [0, 0]), tmp_path / "today.parquet"), tmp_path / "today")
    past = save(stream([0, 1.0]), tmp_path / "past.parquet")
    assert "older than --state-in" in world.monitor(past, tmp_path / "past", "--state-in", today.path).out
    assert Output(tmp_path / "past").story == [("shift", "firing", 1), ("shift", "resolved", 1)]
    before, after = (OutputFolder(str(tmp_path / name)).read_state().monitor for name in ("today", "past"))
    assert (after.closed, after.silence, after.firing()) == (before.closed, before.silence, [])


def test_a_retry_is_told_from_other_records_of_the_same_size(world, tmp_path):
    source, flags = tmp_path / "in.npy", ["--window", "100", "--alerts", tmp_path / "sink.jsonl"]
    np.save(source, records(200, 1))
    world.monitor(source, tmp_path / "out", *flags)
    os.utime(source, (0, 0))
    assert "Its results stand" in world.monitor(source, tmp_path / "out", *flags).out
    np.save(source, records(200, 1, shift=2))
    assert "the input has changed" in world.monitor(source, tmp_path / "out", *flags, status=2).err


@pytest.mark.parametrize("window", ["100", "1m"])
def test_monitors_of_one_name_share_no_alert_id(world, tmp_path, window):
    for seed in (1, 2):
        source = save(stream([3.0], seed=seed), tmp_path / f"{seed}.parquet")
        world.monitor(source, tmp_path / f"out{seed}", "--window", window, "--alerts", tmp_path / "sink.jsonl")
    assert len(tu("alerts", tmp_path / "sink.jsonl").out.splitlines()) == 2


def test_a_run_that_is_replaced_ends_the_alarm_that_it_sent(world, tmp_path):
    sink = ["--alerts", tmp_path / "sink.jsonl"]
    first = world.run(save(stream([0, 0]), tmp_path / "0.parquet"), tmp_path / "0", *sink)
    (tmp_path / "day").mkdir()
    world.monitor(tmp_path / "day", tmp_path / "1", "--state-in", first.path, *sink)
    save(stream([None, None, 0]), tmp_path / "day" / "landed.parquet")
    world.monitor(tmp_path / "day", tmp_path / "1", "--state-in", first.path, "--overwrite", *sink)
    firing, resolved = map(json.loads, (tmp_path / "sink.jsonl").read_text().splitlines())
    SCHEMA.validate(resolved)
    assert (firing["subject"], resolved["data"]["firing_id"]) == ("silence", firing["id"])


def test_the_monitor_reads_neither_its_output_nor_its_sinks(world, tmp_path):
    save_lines(lines(stream([2.0] * 3)), tmp_path / "data" / "a.jsonl")
    pattern, sinks = tmp_path / "data/**/*.jsonl", ["--alerts", tmp_path / "data/alerts.jsonl"]
    sinks += ["--flags", tmp_path / "data/flags"]
    follow_folder(world, pattern, tmp_path / "data/out", 300, *sinks)
    output = follow_folder(world, pattern, tmp_path / "data/out", 301, *sinks, seconds=2)
    assert output.alerts and len(output.scores["id"]) == 300 and not output.rows("rejected")
    again = world.run(pattern, tmp_path / "data/out", "--overwrite", *sinks)
    assert len(again.scores["id"]) == 300 and not again.rows("rejected")
    topic = "kafka://localhost:1/records"
    assert "its own events" in world.monitor(topic, tmp_path / "k", "--follow", "--alerts", topic, status=2).err


def test_a_backlog_is_judged_as_it_is_read_and_none_of_it_is_late(world, tmp_path):
    data = with_sites(stream([0] * 40), 2)
    for site in range(2):  # In order of their paths, all of one site's files would come first.
        for part in range(10):
            some = data[400 * part : 400 * (part + 1)].take(np.arange(site, 400, 2)[::-1])
            save(dated(some, [0], -400_000 * HOUR * (part == 9)), tmp_path / "in" / f"s{site}" / f"{part}.parquet")
    output = follow_folder(world, tmp_path / "in", tmp_path / "out", 1000, last_step=False)
    assert len(output.scores["id"]) < len(data) and output.windows
    output = follow_folder(world, tmp_path / "in", tmp_path / "out", len(data))
    assert sum(output.scores["late"]) == 2 and not output.alerts
    assert [row["count"] for row in output.windows[:39]] == [100] * 39
    assert output.windows[0]["start"] == f"{START.astype('datetime64[s]')}Z"


def test_a_tiny_input_without_a_valid_record_alarms_in_windows_that_count(world, tmp_path):
    (source := tmp_path / "by_column.json").write_text(json.dumps({"x": {"0": [1] * WIDTH, "1": [2] * WIDTH}}))
    assert "is not a number" in only_firing(world.run(source, tmp_path / "out", "--window", 500), "invalid")
