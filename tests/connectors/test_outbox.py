from pathlib import Path

import pytest

from tu_transforms import retry
from tu_transforms.connectors import delivery, outbox
from tu_transforms.connectors.addresses import WebhookAddress
from tu_transforms.connectors.sink import SinkError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage import files
from tu_transforms.storage.versions import json_lines

ROUTES = [delivery.Route("alerts", "/sink")]


@pytest.fixture
def received(monkeypatch):
    ids = []

    class Sink:
        def __init__(self, address):
            self.down = "down" in getattr(address, "url", "")

        def send(self, events):
            if self.down:
                raise SinkError("down")
            ids.extend(event["id"] for event in events)

        def close(self):
            pass

    monkeypatch.setattr(delivery, "open_sink", Sink)
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.001)
    return ids


def with_alerts(path, ids):
    folder = OutputFolder(str(path))
    files.write(folder.file("alerts", 0), json_lines({"id": id, "type": "", "subject": ""} for id in ids))
    return folder


def deliver(folder, earlier=None):
    box = outbox.Outbox(folder, "name", ROUTES, earlier)
    box.start()
    assert not box.close(10)


def test_a_worker_outlives_a_failure_to_read_the_alerts(tmp_path, received, monkeypatch):
    read = files.read

    def fail_once(*_):
        monkeypatch.setattr(files, "read", read)
        raise OSError("the mount is away")

    monkeypatch.setattr(files, "read", fail_once)
    deliver(with_alerts(tmp_path, "a"))
    assert files.read is read
    assert received == ["a"]


def test_a_moved_folder_sends_nothing_again(tmp_path, received):
    deliver(first := with_alerts(tmp_path / "first", "ab"))
    moved = with_alerts(Path(first.path).rename(tmp_path / "moved"), "abc")
    deliver(moved)
    deliver(with_alerts(tmp_path / "next", "d"), moved)
    assert received == list("abcd")


def test_a_webhook_that_is_up_does_not_hide_its_hosts_other_one(tmp_path, received):
    routes = [delivery.Route("alerts", WebhookAddress(f"http://127.0.0.1/{path}")) for path in ("down", "up")]
    box = outbox.Outbox(with_alerts(tmp_path, "a"), "name", routes, None)
    box.start()
    box.close(1)
    assert box.sinks_up() == {"http://127.0.0.1/...": False}
