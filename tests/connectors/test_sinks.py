import base64
import contextlib
import http.server
import json
import logging
import socket
import threading

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_http_event

from tests.connectors.events import alert, flag
from tu_transforms.connectors.addresses import parse
from tu_transforms.connectors.files import sink as file_sinks
from tu_transforms.connectors.opening import open_sink
from tu_transforms.connectors.sink import SinkError
from tu_transforms.errors import SettingsError
from tu_transforms.storage.versions import json_lines


def sink(address, config=None):
    return contextlib.closing(open_sink(parse(address, config)))


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status, server.host = [], 204, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_cloudevents_sdk_reads_what_a_webhook_gets(hook):
    sent = [alert(segment="Zürich\r\n東"), alert(1, time=None), flag()]
    with sink(f"http://me:p%40ss@{hook.host}/in?key=1") as webhook:
        webhook.send(sent)
    for event, (path, headers, body) in zip(sent, hook.posts, strict=True):
        read = from_http_event(HTTPMessage(headers, body))
        assert (read.get_id(), read.get_subject(), read.get_data()) == (event["id"], event["subject"], event["data"])
        assert (path, headers["Authorization"]) == ("/in?key=1", f"Basic {base64.b64encode(b'me:p@ss').decode()}")


@pytest.mark.parametrize("status", [302, 307, 401, 500])
def test_a_refusal_is_an_error_without_secrets(hook, status, caplog):
    caplog.set_level(logging.DEBUG)
    hook.status = status
    with sink(f"http://me:hush@{hook.host}/hush?hush") as webhook, pytest.raises(SinkError, match=str(status)) as error:
        webhook.send([alert()])
    assert len(hook.posts) == 1
    assert "hush" not in str(error.value) + caplog.text


def test_a_webhook_that_is_down_opens_and_fails_without_secrets():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with sink(f"http://127.0.0.1:{deaf.getsockname()[1]}/hush") as webhook, pytest.raises(SinkError) as error:
            webhook.send([alert()])
    assert "hush" not in str(error.value)


@pytest.mark.parametrize("url", ["alertmanager+http://{}", "alertmanager+http://{}/", "http://{}/api/v2/alerts"])
def test_alertmanager_is_recognised_and_reminded(hook, url):
    with sink(url.format(hook.host)) as manager:
        manager.send([alert(), flag()])
        manager.remind([alert()])
    assert [path for path, _, _ in hook.posts] == ["/api/v2/alerts"] * 2
    assert json.loads(hook.posts[1][2])[0]["labels"]["monitor"] == "shop"


@pytest.mark.parametrize("address", ["http://me:hush@127.0.0.1:port/hush", "http:///hush", "gs://bucket/a.jsonl"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(SettingsError) as error:
        sink(address)
    assert "hush" not in str(error.value)


def test_a_subscription_is_no_sink():
    with pytest.raises(SettingsError, match="topics"):
        sink("pubsub://p/subscriptions/s")


def test_bad_kafka_properties_are_refused_without_secrets(tmp_path):
    (tmp_path / "client").write_text("sasl.password=hush\nsecurity.protocol=hush\n")
    with pytest.raises(SettingsError, match=r"security\.protocol") as error:
        sink("kafka://127.0.0.1:1/t", str(tmp_path / "client"))
    assert "hush" not in str(error.value)


@pytest.mark.parametrize(
    ("tail", "kept"), [(b"", b""), (b'{"spec', b""), (json_lines([alert()])[:99], b""), (b"a note", b"a note\n")]
)
def test_a_file_is_mended_and_appended_to(tmp_path, tail, kept):
    path = tmp_path / "alerts.jsonl"
    path.write_bytes(json_lines([alert(0)]) + tail)
    with sink(path) as file:
        file.send([alert(1)])
    assert path.read_bytes() == json_lines([alert(0)]) + kept + json_lines([alert(1)])


def test_writers_share_a_folder_in_few_files(tmp_path, monkeypatch):
    monkeypatch.setattr(file_sinks, "_BYTES_A_FILE", 6 * len(json_lines([alert(10)])))
    with sink(tmp_path) as one, sink(tmp_path) as other:
        for place in range(10, 30):
            (one if place % 2 else other).send([alert(place)])
    paths = list(tmp_path.iterdir())
    assert len(paths) == 4
    lines = [line for path in paths for line in path.read_bytes().splitlines()]
    assert sorted(lines) == sorted(json_lines(map(alert, range(10, 30))).splitlines())


@pytest.mark.parametrize("name", ["folder", "file.jsonl"])
def test_a_path_that_cannot_be_written_recovers(tmp_path, name):
    (tmp_path / "in").touch()
    with sink(tmp_path / "in" / name) as target:
        with pytest.raises(SinkError):
            target.send([alert()])
        (tmp_path / "in").unlink()
        target.send([alert()])
    assert [path.read_bytes() for path in tmp_path.rglob("*.jsonl")] == [json_lines([alert()])]
