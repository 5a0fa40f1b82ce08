import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from tests.support import Output, as_json, assert_close, records, save, stream, table, tu

MINUTES = [0, 0, 1.0, 1.0, 0, 0, 0]


@pytest.fixture(scope="module")
def plain(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return world.run(save(stream(MINUTES), folder / "in.parquet"), folder / "out")


def test_the_alarm_fires_in_the_first_shifted_window_and_resolves(plain):
    assert [row["shifted"] for row in plain.windows] == [bool(shift) for shift in MINUTES]
    assert [(subject, change) for subject, change, _ in plain.story] == [("shift", "firing"), ("shift", "resolved")]
    assert plain.story[0][2] == 2
    assert (plain.path / "_SUCCESS").exists()


def test_a_window_row_sums_up_its_scores(plain):
    scores, row = plain.scores, plain.windows[2]
    inside = np.array([time.minute == 2 for time in scores["timestamp"]])
    assert (row["start"], row["end"], row["count"]) == ("2025-03-01T00:02:00Z", "2025-03-01T00:03:00Z", 100)
    assert row["ood_count"] == np.array(scores["ood"])[inside].sum() > 30
    for level, value in row["tu_quantiles"].items():
        assert value == pytest.approx(np.quantile(np.array(scores["tu"])[inside], float(level)), rel=0.006)


@pytest.mark.parametrize("form", ["shuffled files", "workers", "jsonl", "csv", "npz"])
def test_results_do_not_depend_on_how_records_arrive(world, plain, tmp_path, form):
    data, source, flags = stream(MINUTES), tmp_path / f"in.{form}", []
    x = np.array(data["x"].to_pylist(), np.float32)
    if form == "jsonl":
        source.write_text("\n".join(as_json(data)))
    elif form == "csv":
        frame = data.drop_columns("x").to_pandas()
        frame[[f"f{index}" for index in range(x.shape[1])]] = x
        frame.to_csv(source)
    elif form == "npz":
        np.savez(source, x=x, id=np.array(data["id"].to_pylist()), timestamp=data["timestamp"].to_numpy())
    else:
        for index, rows in enumerate(np.split(np.random.default_rng(0).permutation(len(data)), [1, 40, 333])):
            save(data.take(rows), source / f"{index}.parquet")
        flags = ["--direct_num_workers=3", "--direct_running_mode=multi_threading"] * (form == "workers")
    output = world.run(source, tmp_path / "out [1]", "--runner", "DirectRunner", *flags)
    assert_close(output.windows, plain.windows)
    assert [alert["id"] for alert in output.alerts] == [alert["id"] for alert in plain.alerts]
    assert output.scores["id"] == plain.scores["id"]
    np.testing.assert_allclose(output.scores["tu"], plain.scores["tu"], rtol=1e-4)


def test_invalid_records_are_rejected_and_their_neighbours_scored(world, tmp_path):
    lines = as_json(stream([0]))
    bad = {3: {"x": [1.0]}, 10: {"x": [float("nan")] * 12}, 20: {"timestamp": "soon"}, 30: {"x": [3e38] * 12}}
    for row, change in bad.items():
        lines[row] = json.dumps(json.loads(lines[row]) | change)
    lines[-1] = lines[-1][:25]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    said = world.monitor(tmp_path / "in.jsonl", tmp_path / "out").out
    output = Output(tmp_path / "out")
    rejected = output.rows("rejected")
    causes = {row["position"]: row["cause"] for row in rejected}
    assert causes == {3: "shape", 10: "value", 20: "time", 30: "model", 99: "malformed"}
    assert all(row["raw"] == lines[row["position"]] for row in rejected)
    assert sorted([*output.scores["position"], *causes]) == list(range(100))
    assert (output.windows[0]["count"], output.windows[0]["invalid"]) == (95, 5)
    assert "100 read, 95 scored" in said


def test_count_windows_follow_the_sorted_paths(world, tmp_path):
    save(table(records(130, 1)), tmp_path / "in" / "a.parquet")
    (tmp_path / "in" / "b.jsonl").write_text("\n".join(as_json(table(records(70, 2)))))
    save(table(records(150, 3, shift=1)), tmp_path / "in" / "c.parquet")
    output = world.run(tmp_path / "in", tmp_path / "out", "--window", "100")
    found = [(row["start"], row["first"], row["last"], row["shifted"]) for row in output.windows]
    assert found == [(None, 0, 99, False), (None, 100, 199, False), (None, 200, 299, True), (None, 300, 349, True)]
    assert len(set(output.scores["id"])) == 350


def test_a_used_folder_is_replaced_only_on_request(world, tmp_path):
    source = save(stream([1.0]), tmp_path / "in.parquet")
    world.monitor(source, tmp_path / "out", "--fail-on-alarm", status=3)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    assert "--overwrite" in world.monitor(source, tmp_path / "out", status=2).err
    world.monitor(tmp_path / "absent", tmp_path / "out", "--overwrite", status=2)
    assert Output(tmp_path / "out").alerts
    output = world.run(save(stream([0]), source), tmp_path / "out", "--overwrite", "--fail-on-alarm")
    assert (len(output.scores["id"]), output.alerts) == (100, [])
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("data", "flags", "said"),
    [
        (table(records(5, 0)), [], "--time-column"),
        (pa.table({"x": [[1.0, 2.0]], "timestamp": [5]}), [], "has shape (2,)"),
        (pa.table({"other": ["a"], "timestamp": [5]}), [], "no column 'x'"),
        (stream([0]), ["--windw", "5m"], "--windw"),
        (stream([0]), ["--window", "soon"], "--window soon"),
        (stream([0]), ["--quantile", "99"], "--quantile"),
        (stream([0]), ["--runner", "Nobody"], "Nobody"),
    ],
)
def test_unusable_input_stops_the_run_with_its_cause(world, tmp_path, data, flags, said):
    assert said in world.monitor(save(data, tmp_path / "in.parquet"), tmp_path / "out", *flags, status=2).err


def test_an_empty_input_is_a_finished_run(world, tmp_path):
    output = world.run(save(stream([0]).slice(0, 0), tmp_path / "in.parquet"), tmp_path / "out")
    assert (output.scores["id"], output.windows) == ([], [])


def test_inspect_lists_the_layers(world):
    layers = json.loads(tu("inspect", world.model, "--json").out)["layers"]
    assert [layer["shape"] for layer in layers] == [[12, 24], [24, 16], [16, 3]]


def test_inspect_counts_a_references_classes(world):
    classes = json.loads(tu("inspect", world.reference, "--json").out)["classes"]
    assert [sum(row[key] for row in classes) for key in ("fit", "calibration")] == [3000, 2000]


def test_help_imports_nothing_heavy():
    code = "import sys, tu_pipelines.cli; print({'tensorflow', 'apache_beam', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_retry_with_another_time_zone_is_not_taken_for_the_finished_run(world, tmp_path):
    source, flags = save(stream([0]), tmp_path / "in.parquet"), ["--alerts", tmp_path / "sent.jsonl"]
    world.monitor(source, tmp_path / "out", *flags)
    assert "finished before" in world.monitor(source, tmp_path / "out", *flags).out
    assert "not empty" in world.monitor(source, tmp_path / "out", *flags, "--timezone", "Asia/Tokyo", status=2).err


def test_a_bounded_run_refuses_the_flags_of_a_stream(world, tmp_path):
    assert "need --follow" in world.monitor(world.train, tmp_path, "--start", "latest", status=2).err
