"""Alerts reach a real webhook whatever is deleted, added, refused or delayed."""

import http.server
import json
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from tests.support import records, save, stream, table
from tu_transforms.connectors import addresses, delivery
from tu_transforms.connectors.outbox import Outbox
from tu_transforms.errors import SettingsError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage import files
from tu_transforms.storage.versions import json_lines


@pytest.fixture
def hook():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, headers = server.answer(body)
            server.seen.append((self.path, body, status, self.headers, time.monotonic()))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answer, server.url = [], lambda body: (200, {}), f"http://127.0.0.1:{server.server_port}"
        server.taken = lambda at: [body["id"] for path, body, status, *_ in server.seen if (path, status) == (at, 200)]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def story(world, tmp_path_factory):
    """A run whose alarm starts, ends and starts again."""
    path = tmp_path_factory.mktemp("story")
    x = records(400, 100)
    x[np.r_[:100, 300:400], 0] += 25
    return world.run(save(table(x, timestamp=stream([0] * 4)["timestamp"]), path / "in.parquet"), path / "out")


@pytest.fixture
def folder(story, tmp_path):
    """That run's state, with each alert in a file of its own."""
    made = OutputFolder(str(tmp_path))
    made.write_state(OutputFolder(str(story.path)).read_state())
    for number, alert in enumerate(story.alerts):
        files.write(made.file("alerts", number), json_lines([alert]))
    return made


@pytest.fixture
def ids(story):
    return [alert["id"] for alert in story.alerts]


def deliver(folder, *urls, patience=10, **options):
    outbox = Outbox(folder, "name", [delivery.Route("alerts", addresses.parse(url)) for url in urls], None, **options)
    outbox.start()
    return outbox.close(patience)


def test_alerts_follow_a_file_that_was_deleted_after_delivery(folder, hook, ids):
    hook.answer = lambda body: (200 if body["id"] == ids[0] else 503, {})
    assert deliver(folder, hook.url, patience=0.5)
    Path(folder.file("alerts", 0)).unlink()
    hook.answer = lambda body: (200, {})
    assert not deliver(folder, hook.url)
    assert hook.taken("/") == ids


@pytest.mark.parametrize("deleted", [[1], [1, 2]])
def test_alerts_that_were_deleted_unsent_are_made_up_for(folder, hook, ids, deleted):
    for number in deleted:
        Path(folder.file("alerts", number)).unlink()
    assert not deliver(folder, hook.url)
    first, ending, last = (body for _, body, *_ in hook.seen)
    assert [first["id"], ending["data"]["firing_id"], last["id"]] == [ids[0], ids[0], ids[2]]


def test_a_new_sink_gets_what_fires_and_a_rotated_one_what_was_owed(folder, hook, ids):
    hook.answer = lambda body: (200 if body["id"] == ids[0] else 401, {})
    assert deliver(folder, f"{hook.url}/old", patience=0.5)
    hook.answer = lambda body: (200, {})
    deliver(folder, f"{hook.url}/rotated", from_now=True)
    deliver(folder, f"{hook.url}/rotated", f"{hook.url}/added", from_now=True)
    assert (hook.taken("/rotated"), hook.taken("/added")) == (ids[1:], ids[2:])


def test_an_alert_that_is_refused_for_good_holds_up_no_later_alarm(folder, hook, ids, monkeypatch, caplog):
    monkeypatch.setattr(delivery, "_REFUSED_SECONDS", 0.3)
    hook.answer = lambda body: (400 if body["id"] == ids[0] else 200, {})
    deliver(folder, hook.url)
    assert hook.taken("/") == ids[2:] and f"refuses the alert {ids[0]}" in caplog.text


def test_a_sink_that_refuses_everything_is_down_and_later_gets_it_all(folder, hook, ids, monkeypatch):
    monkeypatch.setattr(delivery, "_REFUSED_SECONDS", 0)
    hook.answer = lambda body: (400, {})
    assert deliver(folder, hook.url)
    hook.answer = lambda body: (200, {})
    assert not deliver(folder, hook.url) and hook.taken("/") == ids


def test_retry_after_is_kept_and_a_gone_address_is_left_alone(folder, hook, ids):
    hook.answer = lambda body: (200, {}) if hook.seen else (429, {"Retry-After": "1"})
    assert not deliver(folder, hook.url)
    assert hook.seen[1][-1] - hook.seen[0][-1] >= 1 and hook.taken("/") == ids
    hook.seen.clear()
    hook.answer = lambda body: (410, {})
    assert deliver(folder, f"{hook.url}/gone", patience=1) and len(hook.seen) == 1


def test_a_bearer_token_comes_from_the_environment_and_goes_to_its_own_webhook(folder, hook, monkeypatch):
    monkeypatch.setenv("PAGER", "s3cret\n")
    deliver(folder, f"{hook.url}/a#bearer=PAGER", f"{hook.url}/b")
    assert {(path, headers["Authorization"]) for path, _, _, headers, _ in hook.seen} == {
        ("/a", "Bearer s3cret"),
        ("/b", None),
    }
    with pytest.raises(SettingsError, match="name an environment variable") as refused:
        deliver(folder, f"{hook.url}#bearer=s3cret")
    assert "s3cret" not in str(refused.value)


def test_each_run_repeats_an_alarm_to_alertmanager_and_it_expires_without_that(world, story, hook, tmp_path):
    x = records(100, 101)
    x[:, 0] += 25
    source = save(table(x, timestamp=stream([None] * 4 + [0])["timestamp"]), tmp_path / "in.parquet")
    world.monitor(source, tmp_path / "out", "--state-in", story.path, "--alerts", f"alertmanager+{hook.url}")
    (alert,) = hook.seen[-1][1]
    assert alert["annotations"]["id"] == story.alerts[-1]["id"]
    assert (datetime.fromisoformat(alert["endsAt"]) - datetime.now(UTC)).days == 1
