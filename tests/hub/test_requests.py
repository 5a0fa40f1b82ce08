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

COMMIT = "ab12" * 10
WATCHED = """
import os, sys
SWITCHES = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY"}
class Watch:
    def find_spec(self, name, *rest):
        if name in SWITCHES and sys._getframe(2).f_code.co_name != "find_spec":
            print(name, "loads with", os.environ.get(SWITCHES[name]))
sys.meta_path.insert(0, Watch())
from tu_pipelines import cli
cli.main()
"""


@pytest.fixture
def hub(tmp_path):
    """Serve one model, whose only revision is the tag v1. Yield its folder, the requests, and a way to convert it."""
    folder, requests = bert(tmp_path / "own"), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(f"{self.command} {self.path}")
            path, files = self.path.partition("?")[0], {file.name: file.read_bytes() for file in folder.iterdir()}
            listed = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
            about = {"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            pages = {f"/a/b/resolve/{COMMIT}/{name}": content for name, content in files.items()}
            pages["/api/models/a/b/revision/v1"] = json.dumps(about).encode()
            pages[f"/api/models/a/b/tree/{COMMIT}"] = json.dumps(listed).encode()
            body = pages.get(path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_GET

    def convert(source):
        kept = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "cache")}
        command = [sys.executable, "-c", WATCHED, "convert", source, "--output", tmp_path / "model"]
        return subprocess.run(command, env=kept | own, capture_output=True, text=True)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield folder, requests, convert
        server.shutdown()


def test_a_revision_is_fetched_and_recorded_with_all_telemetry_off(hub, tmp_path):
    *_, convert = hub
    done = convert("a/b@v1")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "model/tu_model.json").read_text())["commit"] == COMMIT
    loads = {line for line in done.stdout.splitlines() if "loads with" in line}
    assert loads == {"onnxruntime loads with 1", "huggingface_hub loads with 1"}


def test_a_model_without_safetensors_is_only_looked_at(hub):
    folder, requests, convert = hub
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "lacks config.json or model.safetensors" in convert("a/b@v1").stderr
    assert not [one for one in requests if "POST" in one or "discussions" in one or "commits" in one or ".bin" in one]
