"""One script of outages gives the same alerts on one machine and on Flink."""

import contextlib
import http.server
import json
import threading

from tests.deploy.cluster import Flink
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tests.support import as_json, assert_close, story, stream

MINUTES = [0, 0, 0, 0, 0, None, None, 0, 0, 2.0, 2.0, 0, 0, 0]


@contextlib.contextmanager
def receiver():
    """Yield a webhook that keeps the ids that it is sent by path, and answers 503 while it `is_down`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_down = server.is_down
            (server.refused if is_down else server.taken).setdefault(self.path, []).append(event["id"])
            self.send_response(503 if is_down else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.is_down, server.taken, server.refused = False, {}, {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_outages_give_the_same_alerts_on_one_machine_and_on_flink(world, tmp_path):
    lines = as_json(stream(MINUTES))
    with contextlib.ExitStack() as stack:
        kafka = stack.enter_context(Kafka(tmp_path / "kafka"))
        flink = stack.enter_context(Flink(tmp_path / "flink", JAVA_TIER="1"))
        sink = stack.enter_context(receiver())
        topics = kafka.topic(), kafka.topic()

        def produce(start, stop):
            for place, topic in enumerate(topics):
                kafka.produce(topic, lines[start + place : stop : 2])

        def until(condition, seconds=120):
            for name, monitor in monitors.items():
                monitor.until(lambda name=name, monitor=monitor: condition(f"/{name}", monitor.output), seconds)

        produce(0, 350)
        monitors = {}
        for name, runner in {"here": [], "there": [*flink.flags, "--checkpointing_interval", "2000"]}.items():
            flags = ["--input", kafka.address(topics[1]), "--name", "shop", "--idle-timeout", "40s", *runner]
            flags += ["--alerts", f"http://127.0.0.1:{sink.server_port}/{name}"]
            monitors[name] = Monitor(world.flags, kafka.address(topics[0]), tmp_path / name, *flags)
        there = monitors["there"].start(wait=False)
        stack.callback(there.kill)
        stack.callback(flink.cancel)
        there.until(lambda: there.output.windows, 240)
        stack.callback(monitors["here"].start(wait=False).kill)
        until(lambda _, output: len(output.windows) == 3)

        kafka.kill()
        until(lambda path, _: path in sink.taken, 180)
        sink.is_down = True
        kafka.start()
        produce(350, 400)  # Both topics are idle by now, and the first to wake must not leave this window alone.
        produce(400, len(lines))
        until(lambda path, output: len(output.windows) == 11 and path in sink.refused)
        sink.is_down = False
        until(lambda path, output: set(sink.taken[path]) == {alert["id"] for alert in output.alerts})

        here, there = (monitor.output for monitor in monitors.values())
        assert [told[:2] for told in story(here.alerts)] == [
            (subject, change) for subject in ("silence", "silence", "shift") for change in ("firing", "resolved")
        ]
        assert_close([there.windows, there.alerts], [here.windows, here.alerts])
        assert sink.taken["/there"] == sink.taken["/here"] == [alert["id"] for alert in here.alerts]
