"""What a monitor does when its output, its segments or its input are out of the ordinary."""

import json
import os
import shutil
import threading

import pytest

from tests.labels import shop
from tests.labels.shop import minute
from tests.live.servers import wait_for
from tests.monitor.log import Log, follow, restarted
from tests.support import Output
from tu_pipelines.monitor import summary
from tu_pipelines.monitor.follow import Follower
from tu_transforms import Monitor, Reference, retry
from tu_transforms.errors import SettingsError, StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.runs import outage
from tu_transforms.storage.lock import FolderInUse


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return shop.saved(tmp_path_factory.mktemp("shop"))


def messages(table):
    return table.to_json(orient="records", lines=True, date_format="iso").encode().splitlines()


def test_a_deleted_output_is_noticed_locked_again_and_not_counted_as_there(tmp_path, caplog, capsys):
    monitor = shop.monitor(output=tmp_path / "out")
    monitor.observe(minute(0))
    monitor.save()
    shutil.rmtree(tmp_path / "out")
    monitor.observe(minute(1, 200))
    monitor.save()
    assert "was deleted while the monitor ran" in caplog.text
    with pytest.raises(FolderInUse):
        shop.monitor(output=tmp_path / "out")
    monitor.close()
    assert len(Output(tmp_path / "out").scores["id"]) == 200
    summary.show(OutputFolder(str(tmp_path / "out")), "warning")
    assert "lacks the first 300 of the records" in capsys.readouterr().out


def test_a_monitor_stops_if_another_has_taken_its_deleted_output(tmp_path):
    monitor = shop.monitor(output=tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    other = shop.monitor(output=tmp_path / "out")
    with pytest.raises(FolderInUse):
        monitor.close()
    with pytest.raises(FolderInUse):
        shop.monitor(output=tmp_path / "out")
    other.close()


@pytest.mark.parametrize("recovers", [True, False])
def test_sinks_hear_of_an_output_that_cannot_be_written_and_a_stop_does_not_wait_for_it(
    files, tmp_path, monkeypatch, recovers
):
    sink, stop, is_full = tmp_path / "sent.jsonl", threading.Event(), threading.Event()
    replace, errors = os.replace, []

    def unless_full(source, target):
        if is_full.is_set():
            raise OSError(28, "No space left on device")
        replace(source, target)

    def run():
        try:
            follower.run(stop)
        except StorageError as error:
            errors.append(error)

    def sent():
        lines = sink.read_text().splitlines() if sink.exists() else []
        return [(alert["subject"], alert["type"].rpartition(".")[2]) for alert in map(json.loads, lines)]

    monkeypatch.setattr(os, "replace", unless_full)
    monkeypatch.setattr(outage, "_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(retry, "PATIENCE_SECONDS", 0.01)
    monitor, _ = restarted(files, tmp_path / "out", alerts=[sink], idle_timeout="1h")
    follower = Follower(monitor, {"log": Log(messages(minute(0)), None)})
    is_full.set()
    thread = threading.Thread(target=run)
    thread.start()
    wait_for(lambda: sent() == [("silence/output", "firing")])
    assert "No space left" in sink.read_text()
    if recovers:
        is_full.clear()
        wait_for(lambda: sent() == [("silence/output", "firing"), ("silence/output", "resolved")])
    stop.set()
    thread.join(20)
    assert not thread.is_alive() and len(errors) == (not recovers)
    is_full.clear()
    monitor.stop()
    assert len(Output(tmp_path / "out").scores["id"]) == 300


def test_a_segment_column_of_distinct_values_is_refused(files, tmp_path):
    minute(0, 3000).to_parquet(tmp_path / "live.parquet")
    said = files.monitor(tmp_path / "live.parquet", tmp_path / "out", "--segment-by", "id", status=2).err
    assert "The column 'id' has 3,000 different values" in said and not (tmp_path / "out").exists()
    with pytest.raises(SettingsError, match="The column 'id'"):
        follow(files, tmp_path / "followed", messages(minute(0, 3000)), segment_by="id")


def test_the_output_names_the_segments_that_are_pooled(files, tmp_path):
    live = minute(0, 3000).assign(site=[f"s{number % 1000}" for number in range(3000)])
    live.to_parquet(tmp_path / "live.parquet")
    said = files.monitor(tmp_path / "live.parquet", tmp_path / "out", "--segment-by", "site").out
    rows = {row["segment"]: row for row in Output(tmp_path / "out").windows}
    assert "left_out" in said and len(rows["(other)"]["left_out"]) == 900
    assert {*rows, *rows["(other)"]["left_out"]} == {None, "(other)", *live["site"]}
    monitor = shop.monitor(segment_by="site")
    for start in range(0, 3000, 170):
        monitor.observe(live.iloc[start : start + 170])
    assert [row["left_out"] for row in monitor.close().windows if "left_out" in row] == [rows["(other)"]["left_out"]]


def test_the_output_names_the_columns_that_are_not_watched(files, tmp_path):
    reference = Reference.read(files.reference)
    reference.manifest["unwatched"] = ["spare"]
    monitor = Monitor(files.model, reference, output=tmp_path / "out")
    monitor.close()
    assert Output(tmp_path / "out").state["run"]["left_out"] == ["spare"] and "spare" in monitor.report().html


def test_messages_name_their_cause(files, tmp_path):
    minute(0, 8).assign(a="soon").to_csv(tmp_path / "bad.csv", index=False)
    said = files.monitor(tmp_path / "bad.csv", tmp_path / "out").out
    assert "Most records are rejected. The first: a: " in said and "longer --window" not in said

    (rejected,) = shop.monitor().observe(minute(0, 1).assign(timestamp="9999-12-31T23:59:59Z")).rejected
    assert "after 9899" in rejected["reason"] and "ISO" not in rejected["reason"]

    Reference.fit(files.model, shop.records(500, 7), output=tmp_path / "other")
    said = files.monitor(tmp_path / "bad.csv", tmp_path / "out", "--reference", tmp_path / "other", status=2).err
    assert "another reference" in said


def test_a_line_break_in_a_name_stays_out_of_the_message(files):
    named = {"a": "unit\nprice"}
    reference = Reference.fit(files.model, shop.records(2000, 1).rename(columns=named))
    monitor = Monitor(files.model, reference)
    monitor.observe(minute(0).assign(a=lambda live: live["a"] * 100).rename(columns=named))
    (alert,) = monitor.close().alerts
    assert "`unit\\nprice`" in alert["data"]["message"] and alert["data"]["column"] == "unit\nprice"
