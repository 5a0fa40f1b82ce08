"""Monitors that are given no name."""

import json
import shutil

from tests.formats.steps import follow_folder, save_lines
from tests.support import Output, as_json, save, stream, tu
from tu_transforms import Monitor


def night(world, minutes, output, *flags):
    source = save(stream(minutes), output.parent.parent / f"{output.parent.name}-{output.name}.parquet")
    tu("monitor", *world.flags[:4], "--input", source, "--output", output, *flags)
    return json.loads((output / "_state.json").read_text())["run"]["name"]


def test_two_monitors_of_one_model_are_told_apart_by_sinks_and_by_the_report(world, tmp_path):
    outputs, sink = [tmp_path / site / "out" for site in ("north", "south")], tmp_path / "sent.jsonl"
    names = [night(world, [0, 1.0, 1.0], output, "--alerts", sink) for output in outputs]
    assert [json.loads(line)["source"] for line in sink.read_text().splitlines()] == names
    assert names[0] != names[1]
    tu("report", *outputs, "--output", tmp_path / "both.html")
    assert "<h1>2 monitors:" in (tmp_path / "both.html").read_text()
    assert "different streams" in tu("groups", *outputs, status=2).err


def test_a_name_lasts_through_nights_a_new_model_a_move_and_a_backfill(world, retrained, tmp_path):
    name = night(world, [None, 1.0, 1.0], tmp_path / "out/b", "--state-in", tmp_path / "out")
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    assert night(retrained, [None] * 3 + [0] * 3, moved / "c", "--state-in", moved) == name
    assert night(world, [0], moved / "a", "--state-in", moved) == name
    (firing,), (resolved,) = Output(moved / "b").alerts, Output(moved / "c").alerts
    assert (resolved["source"], resolved["data"]["firing_id"]) == (firing["source"], firing["id"])
    assert resolved["data"]["reason"] == "recovered"


def test_nights_that_share_no_state_still_make_one_report(world, tmp_path):
    days = {"2025-03-01": [0], "2025-03-02": [None, 0], "extra": [None, None, 0]}
    first, second, _ = (night(world, minutes, tmp_path / "out" / day) for day, minutes in days.items())
    assert first == second
    tu("report", tmp_path / "out", "--output", tmp_path / "report.html")


def test_a_restart_keeps_the_name_that_earlier_releases_gave_every_monitor(world, tmp_path):
    lines = [line.encode() for line in as_json(stream([0, 1.0, 1.0, 0]))]
    output = follow_folder(world, save_lines(lines, tmp_path / "in/a.jsonl"), tmp_path / "out", len(lines))
    monitor = Monitor(**world.paths, output=output.path)
    monitor.observe(stream([None] * 4 + [0] * 3))
    monitor.close()
    assert [(alert["source"], alert["type"][9:]) for alert in output.alerts] == [
        ("tu-drift", "firing"),
        ("tu-drift", "resolved"),
    ]


def test_monitors_without_an_output_differ_by_their_references_and_at_a_shared_sink(world, retrained, tmp_path):
    def name(world, **settings):
        monitor = Monitor(**world.paths, **settings)
        alerts = monitor.observe(stream([0, 1.0, 1.0, 1.0])).alerts
        monitor.close()
        return alerts[0]["source"]

    assert name(world) == name(world) != name(retrained)
    assert name(world, alerts=tmp_path / "sent.jsonl") != name(world, alerts=tmp_path / "sent.jsonl")
