import contextlib
import http.server
import json
import re
import shutil
import subprocess
import threading
import time as clock
from pathlib import Path

import pytest
import requests

from tests.connectors.events import alert
from tests.live.servers import free_port, wait_for
from tu_transforms.alarms.events import FIRING, RESOLVED
from tu_transforms.connectors.addresses import parse
from tu_transforms.connectors.opening import open_sink
from tu_transforms.errors import SettingsError
from tu_transforms.runs.metrics import Status, serve

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/rules.yml"
ODD = 'é"\\\n{x}'
COLUMN = {"name": ODD, "finding": "missing", "effect": 3.0, "influence": 0.2}
STATUS = Status(
    name="shop",
    reference_id="r",
    totals={"read": 5},
    lag={"0": 3},
    watermark=1.0,
    checkpointed_at=2.0,
    verdict_age=3.0,
    verdict_period=60.0,
    reference_tu_quantiles={"0.5": 0.1},
    firing=(
        ("shift", ODD, "critical", ODD, f"column={ODD}"),
        ("shift", "", "warning", None, "group=1"),
        ("silence", None, "critical", None, None),
    ),
    windows={None: {"estimate": {"accuracy": 0.9, "recall": None}, "columns": [COLUMN], "tu_quantiles": {"0.5": 0.2}}},
    sinks_up={"alerts": False},
)


def program(name):
    return shutil.which(name) or pytest.fail("Run: apt-get install prometheus prometheus-alertmanager")


def promtool(*arguments, text=None):
    done = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def metrics():
    with serve("127.0.0.1", 0, lambda: STATUS) as port:
        return requests.get(f"http://127.0.0.1:{port}/metrics", timeout=10).text


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    with started(
        tmp_path_factory.mktemp("alertmanager"), "route: {receiver: nobody}\nreceivers: [{name: nobody}]"
    ) as url:
        yield url


@contextlib.contextmanager
def started(folder, config):
    host = f"127.0.0.1:{free_port()}"
    (folder / "config.yml").write_text(config)
    options = [f"--config.file={folder}/config.yml", f"--storage.path={folder}", f"--web.listen-address={host}"]
    process = subprocess.Popen([program("prometheus-alertmanager"), *options, "--cluster.listen-address="])

    def ready():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://{host}/-/ready", timeout=10).ok

    try:
        wait_for(ready)
        yield f"http://{host}"
    finally:
        process.kill()
        process.wait()


def test_promtool_accepts_the_metrics(metrics):
    promtool("check", "metrics", text=metrics)
    assert 'tu_records_read_total{monitor="shop"} 5.0' in metrics
    assert 'tu_alarm_firing{kind="shift",monitor="shop",segment=""} 0.0' in metrics
    assert 'tu_alarm_firing{kind="silence",monitor="shop",segment=""} 1.0' in metrics


def test_a_port_in_use_is_refused():
    with serve("127.0.0.1", 0, lambda: STATUS) as port, pytest.raises(SettingsError, match="`metrics_port`"):
        serve("127.0.0.1", port, lambda: STATUS).__enter__()


def test_promtool_accepts_and_tests_the_rules():
    promtool("check", "rules", RULES)
    promtool("test", "rules", RULES.with_name("rules_test.yml"))


def test_the_dashboard_rules_and_manual_name_what_is_served(metrics, tmp_path):
    dashboard = (ROOT / "deploy/grafana/dashboard.json").read_text()
    served = set(re.findall(r"^\w+", metrics, re.MULTILINE))
    assert set(re.findall(r"\b(?:tu|process)_\w+", dashboard + RULES.read_text())) <= served
    manual = (ROOT / "docs/running.md").read_text()
    assert not [name for name in served if name.startswith("tu_") and name not in manual]
    queries = [target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
    stats = [panel for panel in json.loads(dashboard)["panels"] if panel["type"] == "stat"]
    assert {target.get("instant") for panel in stats for target in panel["targets"]} == {True}
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(queries)]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "queries.yml")


@pytest.mark.parametrize("time", ["1970-01-01T00:01:00Z", "2020-01-01T00:01:00Z", "2999-01-01T00:00:00Z", None])
def test_alertmanager_shows_an_alarm_from_firing_to_resolution(alertmanager, time):
    def active():
        return [item["labels"]["segment"] for item in requests.get(f"{alertmanager}/api/v2/alerts", timeout=10).json()]

    firing, resolved = alert(0, segment=ODD, time=time), alert(1, RESOLVED, segment=ODD, time=time)
    with contextlib.closing(open_sink(parse(f"alertmanager+{alertmanager}"))) as sink:
        for _ in range(2):
            sink.send([firing])
            assert active() == [ODD]
            sink.remind([firing])
            assert active() == [ODD]
            sink.send([resolved])
            assert active() == []


def test_the_shipped_route_makes_one_incident_one_page(tmp_path):
    received = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.path, body["status"], body["groupLabels"]["column"]))
            self.send_response(200)
            self.end_headers()

    def event(place, segment, severity, column, type=FIRING, **data):
        found = alert(place, type, segment=segment, time=None)
        return found | {"data": found["data"] | {"severity": severity, "column": column, **data}}

    server = http.server.HTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    config = RULES.with_name("alertmanager.yml").read_text().replace(":5001", f":{server.server_port}")
    config = config.replace("group_wait: 30s", "group_wait: 1s\n  group_interval: 1s")
    warning = {"id": "", "severity": "warning", "column": "pages"}
    with started(tmp_path, config) as url, contextlib.closing(open_sink(parse(f"alertmanager+{url}"))) as sink:
        sink.send([event(0, None, "warning", "pages")])
        wait_for(lambda: received)
        sink.send([event(1, None, "critical", "trust", replaces=warning), event(2, "ES", "critical", "trust")])
        wait_for(lambda: len(received) == 3)
        sink.send([event(3, "FR", "critical", "trust"), event(4, "IT", "warning", "trust")])
        clock.sleep(3)
        sink.send([event(5, segment, "critical", "trust", RESOLVED) for segment in ("ES", "FR")])
        sink.send([event(6, "IT", "warning", "trust", RESOLVED), event(7, None, "critical", "trust", RESOLVED)])
        wait_for(lambda: len(received) >= 4)
    server.shutdown()
    chat = [("/chat", status, "pages") for status in ("firing", "resolved")]
    assert sorted(received) == [*chat, ("/pager", "firing", "trust"), ("/pager", "resolved", "trust")]
