"""What `tu convert` asks of the hub, which is a server on this machine. It needs the `torch` extra."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from tests.hub.checkpoints import bert

COMMITS = {"v1": "ab12" * 10, "pickled": "cd34" * 10}
WATCHED = """
import contextlib, os, sys
SWITCHES = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY"}
class Watch:
    def find_spec(self, name, *rest):
        if name in SWITCHES and sys._getframe(2).f_code.co_name != "find_spec":
            print(name, "loads with", os.environ.get(SWITCHES[name]))
sys.meta_path.insert(0, Watch())
from tu_pipelines import cli
for source in sys.argv[2:]:
    with contextlib.suppress(SystemExit):
        cli.main(["convert", source, "--output", sys.argv[1]])
"""


def pages_of(revision, files):
    commit = COMMITS[revision]
    about = {"id": "a/b", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
    listed = [
        {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
        for name, content in files.items()
    ]
    pages = {f"/a/b/resolve/{commit}/{name}": content for name, content in files.items()}
    pages[f"/api/models/a/b/revision/{revision}"] = json.dumps(about).encode()
    pages[f"/api/models/a/b/tree/{commit}"] = json.dumps(listed).encode()
    return {path: (commit, body) for path, body in pages.items()}


@pytest.fixture
def hub(tmp_path):
    """Serve two revisions of a model. Yield the address, and the list of requests."""
    files, requests = {file.name: file.read_bytes() for file in bert(tmp_path / "own").iterdir()}, []
    pages = pages_of("v1", files) | pages_of(
        "pickled", {"config.json": files["config.json"], "pytorch_model.bin": b"."}
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(f"{self.command} {self.path}")
            commit, body = pages.get(self.path.partition("?")[0], ("", b""))
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_the_hub_is_asked_only_for_the_safe_files_of_a_revision_with_all_telemetry_off(hub, tmp_path):
    address, requests = hub
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    environment |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache")}
    command = [sys.executable, "-c", WATCHED, tmp_path / "model", "a/b@v1", "a/b@pickled"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stderr.startswith("Error: a/b@pickled lacks config.json or model.safetensors")
    assert json.loads((tmp_path / "model/tu_model.json").read_text())["commit"] == COMMITS["v1"]
    assert not [one for one in requests if "POST" in one or "discussions" in one or "commits" in one or ".bin" in one]
    loads = {line for line in done.stdout.splitlines() if "loads with" in line}
    assert loads == {"onnxruntime loads with 1", "huggingface_hub loads with 1"}
