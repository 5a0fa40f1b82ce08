"""`Monitor`, as a notebook or a service uses it."""

import concurrent.futures
import http.server
import json
import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

from tests.support import Output, assert_close, network, records, story, stream
from tu_transforms import Model, Monitor, Reference, Scorer, TuDriftError, read_alerts


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_window_is_judged_when_the_next_begins_and_the_last_at_the_close(world):
    monitor = Monitor(Model.load(world.model), Reference.read(world.reference), name="tu-drift")
    result = monitor.observe(stream([0, 2.0, 0]).to_pandas())
    assert (len(result.scores), result.rejected) == (300, [])
    assert [row["shifted"] for row in result.windows] == [False, True]
    assert story(result.alerts) == [("shift", "firing", 1)]
    assert [row["count"] for row in monitor.close().windows] == [100]
    assert monitor.close().windows == []
    assert "shift" in monitor.report().html
    with pytest.raises(TuDriftError, match="closed"):
        monitor.observe(stream([0]))


def test_the_models_outputs_come_back_in_the_order_of_the_records(world):
    x = records(5, 0)
    expected = x
    for depth, (kernel, bias) in enumerate(zip(*network(), strict=True)):
        expected = np.maximum(expected @ kernel + bias, 0 if depth < 2 else -np.inf)
    expected = np.exp(expected) / np.exp(expected).sum(axis=1, keepdims=True)
    x[3, 0] = expected[3] = np.nan
    monitor = Monitor(**world.named, window=100)
    monitor.observe(records(7, 1))
    result = monitor.observe(x)
    np.testing.assert_allclose(result.outputs, expected, atol=1e-5)
    assert result.scores["id"].to_pylist() == ["input#7", "input#8", "input#9", "input#11"]
    assert [row["id"] for row in result.rejected] == ["input#10"]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ([{"x": "junk"}, 7], "not a number"),
        (pa.table({"y": ["a", "b"]}), "has no column"),
        (np.ones((2, 5)), "12"),
        (stream([0])[:2].rename_columns(["x", "id", "when"]), "time_column"),
    ],
)
def test_bad_records_are_rejected_and_never_raise(world, given, said):
    monitor = Monitor(**world.paths)
    result = monitor.observe(given)
    assert (len(result.scores), len(result.rejected), result.outputs.shape) == (0, 2, (2, 3))
    assert said in result.rejected[0]["reason"]
    assert len(monitor.observe([]).scores) == 0
    assert [alert["subject"] for alert in monitor.close().alerts] == ["invalid"]


def test_records_without_a_time_are_dated_by_their_arrival(world):
    before = time.time()
    (dated,) = Monitor(**world.paths).observe(records(1, 0)).scores["timestamp"].to_pylist()
    assert before - 1 <= dated.timestamp() <= time.time()


def test_threads_share_a_monitor_and_lose_nothing(world):
    data = stream([0, 0, 2.0, 0, 0])
    alone = Monitor(**world.paths, allowed_lateness="1h")
    alone.observe(data)
    shared = Monitor(**world.paths, allowed_lateness="1h")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(shared.observe, data.to_batches(7)))
    positions = [position for result in results for position in result.scores["position"].to_pylist()]
    assert sorted(positions) == list(range(500))
    assert_close(shared.close().windows, alone.close().windows)


def test_a_slow_call_holds_its_window_open(world, monkeypatch):
    data, monitor = stream([0, 0, 0]), Monitor(**world.paths)
    monitor.observe(data[:50])
    entered, go_on, batches = threading.Event(), threading.Event(), Scorer.batches

    def slowly(*arguments, **options):
        if not entered.is_set():
            entered.set()
            go_on.wait(60)
        return batches(*arguments, **options)

    monkeypatch.setattr(Scorer, "batches", slowly)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        slow = pool.submit(monitor.observe, data[50:100])
        entered.wait(60)
        assert monitor.observe(data[100:]).windows == []
        go_on.set()
        assert [row["count"] for row in slow.result().windows] == [100, 100]


def test_a_service_resumes_its_open_window_and_its_alarm(world, tmp_path):
    data, settings = stream([0, 2.0, 2.0, 0, 0]), {"output": tmp_path / "out", "alerts": tmp_path / "sent.jsonl"}
    monitor = Monitor(**world.named, **settings)
    monitor.observe(data[:250])
    with pytest.raises(TuDriftError, match="Another monitor"):
        Monitor(**world.paths, **settings)
    del monitor
    until(lambda: Output(tmp_path / "out").alerts)
    monitor = Monitor(**world.named, **settings)
    assert monitor.observe(data[250:]).scores["position"][0].as_py() == 250
    monitor.close()
    output = Output(tmp_path / "out")
    assert ([row["count"] for row in output.windows], len(output.scores["id"])) == ([100] * 5, 500)
    assert output.story == [("shift", "firing", 1), ("shift", "resolved", 4)]
    assert [alert.event for alert in read_alerts(tmp_path / "sent.jsonl")] == output.alerts
    assert "shift" in monitor.report().html


def test_a_restart_within_a_window_that_was_closed_early_makes_nothing_late(world, tmp_path):
    for _ in range(2):
        monitor = Monitor(**world.paths, window="3650d", output=tmp_path)
        assert not any(monitor.observe(records(100, 0)).scores["late"].to_pylist())
        assert not monitor.close().alerts


def test_a_sink_that_hangs_holds_up_no_call(world):
    received, answers = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            answers.wait(60)
            self.send_response(204)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        data = stream([2.0, 0, 0, 0])
        monitor = Monitor(**world.paths, alerts=f"http://127.0.0.1:{server.server_port}")
        alerts = monitor.observe(data[:200]).alerts
        until(lambda: received)
        alerts += monitor.observe(data[200:]).alerts
        assert (len(alerts), len(received)) == (2, 1)
        answers.set()
        monitor.close()
        server.shutdown()
    assert received == alerts


def test_a_service_without_requests_raises_silence(world, tmp_path):
    monitor = Monitor(**world.paths, window="1s", idle_timeout="1s", alerts=tmp_path / "sent.jsonl")
    monitor.observe(records(100, 0))
    until((tmp_path / "sent.jsonl").exists)
    assert [alert["subject"] for alert in monitor.close().alerts] == ["silence"]


@pytest.mark.parametrize(
    ("settings", "said"), [({"window": "soon"}, "`window=soon`"), ({"flags": "flags.jsonl"}, "Add `output`")]
)
def test_an_error_names_the_argument(world, settings, said):
    with pytest.raises(TuDriftError, match=said):
        Monitor(**world.paths, **settings)


def test_another_process_unpickles_a_scorer_and_saves_at_its_exit_without_beam(world, tmp_path):
    (tmp_path / "scorer").write_bytes(pickle.dumps(Scorer(**world.paths, quantile=0.5)))
    program = f"""
import pickle, sys, numpy
from tu_transforms import Monitor
print(pickle.load(open("scorer", "rb")).score(numpy.ones((1, 12)))["score"][0])
monitor = Monitor({str(world.model)!r}, {str(world.reference)!r}, output="out", alerts="sent.jsonl")
monitor.observe(numpy.ones((3, 12)))
monitor.report()
monitor.observe(numpy.ones((2, 12)))
assert "apache_beam" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert float(printed) == pytest.approx(Scorer(**world.paths).score(np.ones((1, 12)))["score"][0].as_py())
    assert len(Output(tmp_path / "out").scores["id"]) == 5
