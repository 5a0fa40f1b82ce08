import contextlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import requests

from tests.connectors.events import alert
from tests.live.servers import free_port, wait_for
from tu_transforms.alarms.events import RESOLVED
from tu_transforms.connectors.addresses import parse
from tu_transforms.connectors.opening import open_sink
from tu_transforms.errors import SettingsError
from tu_transforms.local.metrics import Status, serve

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/rules.yml"
ODD = 'é"\\\n{x}'
STATUS = Status(
    name="shop",
    reference_id="r",
    totals={"read": 5},
    lag={"0": 3},
    watermark=1.0,
    checkpointed_at=2.0,
    verdict_age=3.0,
    verdict_period=60.0,
    tu_quantiles={"0.5": 0.2},
    reference_tu_quantiles={"0.5": 0.1},
    firing=(("shift", ODD), ("shift", ""), ("silence", None)),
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
    folder, host = tmp_path_factory.mktemp("alertmanager"), f"127.0.0.1:{free_port()}"
    (folder / "config.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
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
    manual = (ROOT / "docs/alerts.md").read_text()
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
