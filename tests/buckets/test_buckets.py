import contextlib
import http.server
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import pytest
import requests
from botocore.config import Config

from tests.live.servers import free_port, wait_for
from tests.support import Output, as_json, assert_close, save, stream, tu
from tu_transforms import Reference
from tu_transforms.errors import StorageError
from tu_transforms.storage import files, lock

MINUTES = [0, 1.0, 1.0, 0, 0, 0]


def copy(source, target):
    for entry in files.walk(str(source)):
        files.write(str(target) + entry.path[len(str(source)) :], files.read(entry.path))
    return target


def assert_same(there, here):
    assert there.scores["id"] == here.scores["id"]
    assert there.scores["ood"] == here.scores["ood"]
    assert_close([there.windows, there.alerts], [here.windows[: len(there.windows)], here.alerts])


def test_a_reference_a_bounded_run_and_its_report_equal_those_on_disk(world, bucket, tmp_path):
    source, model = save(stream(MINUTES), tmp_path / "in.parquet"), copy(world.model, f"{bucket}/model")
    for path in (world.train, world.calibration, source):
        files.write(f"{bucket}/{path.name}", path.read_bytes())
    inputs = ["--input", f"{bucket}/train*", "--calibration", f"{bucket}/calibration.parquet"]
    tu("reference", "--model", model, *inputs, "--output", f"{bucket}/reference")
    assert Reference.read(f"{bucket}/reference").id == Reference.read(world.reference).id
    pair = ["--model", model, "--reference", f"{bucket}/reference", "--name", "tu-drift"]
    tu("monitor", *pair, "--input", f"{bucket}/in.parquet", "--output", f"{bucket}/out", "--alerts", f"{bucket}/sent")
    there, here = Output(copy(f"{bucket}/out", tmp_path / "there")), world.run(source, tmp_path / "here")
    assert len(there.windows) == len(MINUTES)
    assert_same(there, here)
    assert [json.loads(line) for line in tu("alerts", f"{bucket}/sent").out.splitlines()] == there.alerts
    tu("report", f"{bucket}/out", "--output", f"{bucket}/report.html")
    assert here.alerts[0]["data"]["reference_id"] in files.read(f"{bucket}/report.html").decode()


def test_following_survives_a_kill(world, bucket, tmp_path):
    data = stream(MINUTES)
    lines, here = as_json(data), world.run(save(data, tmp_path / "in.parquet"), tmp_path / "here")
    # A killed monitor's lease has to run out before the next may start. This one is short.
    program = "from tu_transforms.storage import lock; lock.LEASE_SECONDS = 3; from tu_pipelines import cli; cli.main()"
    places = ["--input", f"{bucket}/in", "--output", f"{bucket}/out", "--follow", "--idle-timeout", "1h"]

    def read():
        with contextlib.suppress(StorageError):
            return json.loads(files.read(f"{bucket}/out/_state.json"))["totals"].get("read")

    for start, stop in ((0, 250), (250, 600)):
        files.write(f"{bucket}/in/{start:03}.jsonl", "\n".join(lines[start:stop]).encode() + b"\n")
        with subprocess.Popen([sys.executable, "-c", program, "monitor", *world.flags, *places]) as process:
            try:
                wait_for(lambda: process.poll() or read() == stop, 120)  # noqa: B023
                assert process.poll() is None
                process.terminate() if start else process.kill()
                process.wait(60)
            finally:
                process.kill()
        time.sleep(0 if start else 4)
    there = Output(copy(f"{bucket}/out", tmp_path / "there"))
    assert len(there.windows) == len(MINUTES) - 1
    assert_same(there, here)


def test_a_glob_finds_the_same_files_as_on_disk(bucket, tmp_path):
    names = ["a.csv", "logs/2025-03-01/x.csv", "logs/2025-03-02/deep/y.csv", "logs/2025-03-02/_temporary/z.csv"]
    for name in [*names, "logs/2025-04-01.csv", "logs/.hidden.csv", "logs2/b.txt"]:
        for root in (bucket, tmp_path):
            files.write(f"{root}/{name}", b"1")
    for pattern in ("logs", "logs/", "logs/2025-03-*", "**/*.csv", "*", "logs/*/*", "l?gs/**", "logs[2]/*", "a.csv"):
        found = [[entry.path[len(str(r)) :] for entry in files.match(f"{r}/{pattern}")] for r in (bucket, tmp_path)]
        assert found[0] == found[1] != [], pattern


def test_a_files_time_is_right_in_any_zone(bucket, monkeypatch):
    files.write(f"{bucket}/a", b"1")
    for zone in ("Australia/Sydney", "Europe/Berlin", "UTC"):  # One of the first two has summer time.
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            assert abs(files.match(f"{bucket}/a")[0].modified - time.time()) < 60
    time.tzset()


@pytest.mark.parametrize("place", ["{root}-missing/in.csv", "{root}/nothing/in.csv"])
def test_a_wrong_place_gets_a_message(world, store, tmp_path, place):
    place = place.format(root=store.root)
    assert str(Path(place).name) in world.monitor(place, tmp_path / "out", status=2).err


def test_files_are_written_moved_and_removed(bucket):
    large = bytes(range(256)) * (33 << 12)
    for name, content in (("empty", b""), ("a [1] é+%20.gz", b"1"), ("large", large)):
        files.write(f"{bucket}/draft/{name}", content)
        files.write(f"{bucket}/final/{name}", b"old")
        files.move(f"{bucket}/draft/{name}", f"{bucket}/final/{name}")
        assert files.read(f"{bucket}/final/{name}") == content
        assert files.walk(f"{bucket}/final/{name}") == []
        assert [entry.size for entry in files.match(f"{bucket}/final/{name}")] == [len(content)]
    assert files.walk(f"{bucket}/draft") == [] and not files.exists(f"{bucket}/final")
    files.remove(f"{bucket}/final")
    assert files.walk(bucket) == []


def test_a_listing_goes_past_its_first_page(bucket):
    paths = [f"{bucket}/{number:04}" for number in range(1010)]
    for path in paths:
        files.write(path, b"1")
    assert [entry.path for entry in files.match(bucket)] == paths


def test_the_library_needs_no_beam(bucket):
    program = (
        f"from tu_transforms.storage import files; files.write('{bucket}/a', b'1'); import sys; print(*sys.modules)"
    )
    assert "apache_beam" not in subprocess.check_output([sys.executable, "-c", program], text=True)
    assert files.read(f"{bucket}/a") == b"1"


WORKER = """
import sys
from apache_beam.runners.worker import sdk_worker_main
from tu_transforms.storage import files

sdk_worker_main.create_harness({"PIPELINE_OPTIONS": sys.argv[1], "CONTROL_API_SERVICE_DESCRIPTOR": ""}, dry_run=True)
files.write(sys.argv[2], b"1")
"""


def test_beams_options_apply_to_the_command_and_on_a_worker(world, store, bucket, tmp_path):
    if not bucket.startswith("s3://"):
        pytest.skip("Beam has no option for the address of GCS.")
    options = {"s3_endpoint_url": f"http://127.0.0.1:{store.port}"}
    misled = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    subprocess.run([sys.executable, "-c", WORKER, json.dumps(options), f"{bucket}/a"], env=misled, check=True)
    assert files.read(f"{bucket}/a") == b"1"
    command = [sys.executable, "-c", "from tu_pipelines import cli; cli.main()", "monitor", *world.flags]
    command += ["--input", str(save(stream(MINUTES), tmp_path / "in.parquet")), "--output", f"{bucket}/out"]
    subprocess.run([*command, "--s3_endpoint_url", options["s3_endpoint_url"]], env=misled, check=True)
    assert len(Output(copy(f"{bucket}/out", tmp_path / "there")).windows) == len(MINUTES)


def test_of_monitors_that_start_together_one_gets_the_lease_however_slow_a_write_is(bucket, monkeypatch):
    write, delays, holders = files.write, iter([0, 0, 0, 1.5]), []
    everyone = threading.Barrier(4)

    def slow_write(*arguments):
        time.sleep(next(delays, 0))
        write(*arguments)

    def start(number):
        everyone.wait()
        with contextlib.ExitStack() as held:
            with contextlib.suppress(lock.FolderInUse):
                held.enter_context(lock.locked(bucket))
                holders.append(number)
            everyone.wait(30)

    monkeypatch.setattr(files, "write", slow_write)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    assert len(holders) == 1
    assert files.walk(bucket) == []


HOLDER = """
import sys
from tu_transforms.storage import lock

lock.LEASE_SECONDS = 2
with lock.locked(sys.argv[1]) as check:
    input("held\\n")
    check()
"""


def test_a_monitor_that_was_frozen_past_its_lease_stops_even_if_its_successor_has_ended(bucket, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 2)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, bucket], text=True, **pipes) as holder:
        assert holder.stdout.readline() == "held\n"
        holder.send_signal(signal.SIGSTOP)
        try:
            time.sleep(3)
            with lock.locked(bucket) as check:
                check()
        finally:
            holder.send_signal(signal.SIGCONT)
        assert "Another monitor is writing" in holder.communicate("\n", 30)[1]


def test_a_listing_goes_past_a_page_that_is_empty(bucket):
    """S3 gives such a page where many files were deleted. A relay puts one before the server's own."""
    if not bucket.startswith("s3://"):
        pytest.skip("The page is in S3's format.")
    page = b"<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>on</NextContinuationToken>"
    place = {"Bucket": "bucket", "Prefix": bucket.rpartition("/")[2] + "/"}
    listing = boto3.client("s3", config=Config(signature_version="s3v4")).generate_presigned_url(
        "list_objects_v2", place
    )

    class Relay(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = page + b"</ListBucketResult>"
            if "continuation-token=on" in self.path:
                body = requests.get(listing, timeout=30).content
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    files.write(f"{bucket}/a.csv", b"1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        program = f"from tu_transforms.storage import files; print(*[e.path for e in files.match('{bucket}')])"
        relayed = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_port}"}
        printed = subprocess.check_output([sys.executable, "-c", program], env=relayed, text=True, timeout=60)
        relay.shutdown()
    assert printed.split() == [f"{bucket}/a.csv"]


def test_a_file_that_is_being_replaced_is_read_whole(bucket):
    def rewrite():
        for size in range(1, 100):
            files.write(f"{bucket}/a", b"[" + b" " * size + b"]")

    files.write(f"{bucket}/a", b"[]")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(rewrite)
        while not writing.done():
            assert json.loads(files.read(f"{bucket}/a")) == []
        writing.result()
