import json

from tests.connectors.events import alert
from tests.live.servers import wait_for
from tu_transforms.connectors import addresses, backlog
from tu_transforms.connectors.delivery import Route
from tu_transforms.output.folder import OutputFolder


def test_what_a_sink_misses_waits_in_the_output_and_arrives_in_order_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "_RETRY_SECONDS", 0.05)
    (tmp_path / "sink").write_text("A file in the folder's place keeps the sink from writing.")
    target, folder = tmp_path / "sink" / "alerts.jsonl", OutputFolder(str(tmp_path / "out"))
    route, events = Route("alerts", addresses.parse(str(target))), [alert(place) for place in range(3)]
    first = backlog.Backlog(route, folder)
    first.send(events[:1], [])
    first.send(events[1:2], [])
    first.close()
    (tmp_path / "sink").unlink()
    second = backlog.Backlog(route, folder)
    second.send(events[2:], [])
    wait_for(lambda: not list((tmp_path / "out").rglob("*.jsonl")))
    second.close()
    assert [json.loads(line) for line in target.read_text().splitlines()] == events
