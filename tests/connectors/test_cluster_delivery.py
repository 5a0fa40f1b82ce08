"""The outbox over the files of a cluster's job, which are named by their time or written side by side."""

import json

import pyarrow as pa
import pytest

from tests.connectors.events import alert
from tests.live.servers import wait_for
from tu_transforms.alarms.alerts import without_evidence
from tu_transforms.alarms.events import RESOLVED
from tu_transforms.connectors import delivery, outbox
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.outbox import Courier, Outbox, deliver, take_over
from tu_transforms.output.folder import OutputFolder
from tu_transforms.scoring.scores import to_parquet
from tu_transforms.storage import files
from tu_transforms.storage.versions import json_lines

FIRING = alert(0)
FIRING["data"]["window"] = None
ENDING = alert(1, type=RESOLVED)
ENDING["data"]["firing_id"] = FIRING["id"]
FIRST, SECOND = "2025-03-01T000100Z", "2025-03-01T000100.500000Z"


@pytest.fixture
def folder(tmp_path):
    return OutputFolder(str(tmp_path / "out"))


@pytest.fixture
def sink(tmp_path):
    return tmp_path / "sink" / "events.jsonl"


def received(sink, field="id"):
    return [json.loads(line)[field] for line in sink.read_text().splitlines()] if sink.exists() else []


def write_alert(folder, window, event):
    files.write(folder.named("alerts", window), json_lines([event]))


def write_flag(folder, name):
    row = {"id": name, "timestamp": None, "source": name, "position": 0, "score": 1.0, "ood": True}
    files.write(folder.named("scores", name), to_parquet(pa.Table.from_pylist([row])))


@pytest.mark.parametrize(
    "names",
    [
        ["000000002", "000000000", "000000004", "000000003", "000000001"],
        ["60-001-000000001", "55-000-000000000", "60-001-000000000", "50-002-000000000", "55-000-000000001"],
    ],
    ids=["kafka", "pubsub"],
)
def test_files_of_scores_are_sent_once_in_whatever_order_they_appear(folder, sink, names):
    routes = [Route("scores", str(sink))]
    for name in names:
        write_flag(folder, name)
        deliver(folder.path, "shop", routes, None)
    assert received(sink, "subject") == names
    cursor = folder.read_deliveries().cursors[routes[0].key]["."]
    assert len(cursor) == len({name.rpartition("-")[0] for name in names})


def test_windows_that_are_written_again_after_a_failure_are_not_sent_again(folder, sink):
    for _ in range(2):
        for window, event in ((FIRST, FIRING), (SECOND, ENDING)):
            write_alert(folder, window, event)
            deliver(folder.path, "shop", [Route("alerts", str(sink))], None)
    assert received(sink) == [FIRING["id"], ENDING["id"]]


def test_an_alert_that_is_ahead_of_the_saved_alarms_is_not_withdrawn(folder, sink):
    folder.write_judged({"closed": 1}, FIRST, [])
    write_alert(folder, SECOND, FIRING)
    deliver(folder.path, "shop", [Route("alerts", str(sink))], None)
    assert received(sink) == [FIRING["id"]]


def test_a_sink_that_is_added_to_a_job_gets_what_fires(folder, sink):
    write_alert(folder, FIRST, alert(7, segment="over"))
    folder.write_judged({"closed": 2}, SECOND, [without_evidence(FIRING)])
    box = Outbox(folder, "shop", [Route("alerts", str(sink))], None, from_now=True)
    box.start()
    assert not box.close(10)
    assert received(sink) == [FIRING["id"]]


def test_one_of_two_couriers_delivers_in_order_when_the_sink_is_back_and_the_other_takes_over(
    folder, sink, monkeypatch, caplog
):
    for module in (outbox, delivery):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(outbox, "_LAST_SECONDS", 1)
    sink.parent.write_text("A file in the folder's place keeps the sink from writing.")
    routes = [Route("alerts", str(sink))]
    take_over(folder, routes, None)
    write_alert(folder, FIRST, FIRING)
    first, second = (Courier(folder, "shop", routes) for _ in range(2))
    first.start()
    wait_for(lambda: "will keep trying" in caplog.text)
    second.start()
    write_alert(folder, SECOND, ENDING)
    sink.parent.unlink()
    wait_for(lambda: len(received(sink)) >= 2)
    first.close()
    write_alert(folder, "2025-03-01T000200Z", last := alert(2, type=RESOLVED))
    second.close()
    assert received(sink) == [FIRING["id"], ENDING["id"], last["id"]]


@pytest.mark.parametrize("heir", ["a job", "one machine"])
def test_what_a_job_without_cursors_left_owed_comes_first_and_once(folder, sink, tmp_path, heir):
    earlier, routes = OutputFolder(str(tmp_path / "earlier")), [Route("alerts", str(sink))]
    owed = [alert(place, type=RESOLVED) for place in range(3)]
    write_alert(earlier, FIRST, alert(9))
    for name, events in (("01740787260000000000-fa12bc34", owed[:2]), ("01740787320000000000-0a12bc3d", owed[2:])):
        files.write(f"{earlier.path}/_owed/{routes[0].key}/{name}.jsonl", json_lines(events))
    if heir == "a job":
        take_over(folder, routes, earlier)
    write_alert(folder, SECOND, FIRING)
    for _ in range(2):
        deliver(folder.path, "shop", routes, None if heir == "a job" else earlier)
    assert received(sink) == [event["id"] for event in (*owed, FIRING)]
    assert len(files.walk(f"{earlier.path}/_owed")) == 2
