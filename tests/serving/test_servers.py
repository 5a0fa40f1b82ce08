"""What two real servers were sent and have answered gives the scores of the same records in Parquet."""

import contextlib
import json
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import requests
import skl2onnx
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.live.servers import free_port, wait_for
from tests.serving.logs import columns, matrix, names, objects, split, tensor
from tests.support import CENTRES, World, records, tu
from tu_transforms.records.layout import Layout
from tu_transforms.records.parts import Part
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.unpacking import Unpacker

BIN = Path(__file__).parents[2] / ".cache" / "servers" / "bin"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "PYTHONWARNINGS": "ignore"}
SAVE_FOR_MLFLOW = """
import pickle, mlflow.sklearn, pandas
from mlflow.models import infer_signature
with open("model.pkl", "rb") as file:
    model = pickle.load(file)
signature = infer_signature(pandas.DataFrame(0.0, [0], model.feature_names_in_))
mlflow.sklearn.save_model(model, "mlflow", signature=signature, pip_requirements=[], serialization_format="pickle")
"""
KINDS = np.array(["ash", "birch", "cedar"])


def frame(x):
    return pd.DataFrame(x.astype(np.float64), columns=names(x))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Return a scikit-learn pipeline, and the world of its export."""
    folder, x = tmp_path_factory.mktemp("trained"), records(2000, 1)
    labels = KINDS[np.linalg.norm(x[:, None] - CENTRES, axis=2).argmin(1)]
    network = MLPClassifier((16,), learning_rate_init=0.02, random_state=0)
    pipeline = make_pipeline(StandardScaler(), network).fit(frame(x), labels)
    world = World(folder / "model.onnx", folder / "reference", folder / "train.parquet", None)
    world.model.write_bytes(skl2onnx.to_onnx(pipeline, x[:1]).SerializeToString())
    frame(x).to_parquet(world.train)
    tu("reference", "--model", world.model, "--input", world.train, "--output", world.reference)
    return pipeline, world


@contextlib.contextmanager
def serving(command, folder, ready):
    environment = os.environ | QUIET | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}

    def is_ready():
        assert server.poll() is None, "the server has ended"
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(ready, timeout=10).ok

    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            wait_for(is_ready, 90)
            yield
        finally:
            server.terminate()


def logged(url, bodies, x, path):
    """Send the records in requests of several sizes and forms, and log each beside its response, as a proxy does."""
    with path.open("w") as log:
        for number, rows in enumerate(np.split(x, np.cumsum([1, 2, 3, 12, 7] * 8)[:-1])):
            body = json.dumps(bodies[number % len(bodies)](rows.tolist()))
            response = requests.post(url, body, headers={"Content-Type": "application/json"}, timeout=30)
            assert response.ok, response.text
            print(json.dumps({"request_id": f"q{number}", "request": body, "response": response.text}), file=log)
    return path


def assert_like_parquet(world, log, x, folder):
    frame(x).to_parquet(folder / "live.parquet")
    table = world.run(folder / "live.parquet", folder / "table", "--window", 50)
    found = world.run(log, folder / "log", "--window", 50)
    one, other = (pq.read_table(run.path / "scores").sort_by("position").to_pydict() for run in (table, found))
    assert len(set(other["id"])) == len(x) and other["id"][:3] == ["q0", "q1/0", "q1/1"]
    assert one["predicted_class"] == other["predicted_class"]
    np.testing.assert_allclose([other["tu"], other["score"]], [one["tu"], one["score"]], rtol=1e-5, atol=1e-6)
    assert [row["count"] for row in found.windows] == [row["count"] for row in table.windows] == [50] * 4


def served(log, x):
    unpack = Unpacker([InputSpec("X", "float32", x.shape[1:])], Layout(features=tuple(names(x))))
    return [answer for chunk in unpack.all(Part(str(log)).chunks()) for answer in chunk.served]


def test_mlflow(trained, tmp_path):
    (pipeline, world), x, port = trained, records(200, 5), free_port()
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(pipeline))
    subprocess.run([BIN / "python", "-c", SAVE_FOR_MLFLOW], cwd=tmp_path, env=os.environ | QUIET, check=True)
    bodies = [
        lambda rows: {"dataframe_split": split(rows)},
        lambda rows: {"dataframe_records": objects(rows)},
        lambda rows: {"instances": objects(rows)},
        lambda rows: {"inputs": columns(rows)},
    ]
    command = [BIN / "mlflow", "models", "serve", "-m", "mlflow", "--env-manager", "local"]
    with serving([*command, "--host", "127.0.0.1", "--port", str(port)], tmp_path, f"http://127.0.0.1:{port}/ping"):
        log = logged(f"http://127.0.0.1:{port}/invocations", bodies, x, tmp_path / "log.jsonl")
    assert_like_parquet(world, log, x, tmp_path)
    assert served(log, x) == pipeline.predict(frame(x)).tolist()


def test_mlserver(trained, tmp_path):
    (pipeline, world), x, port = trained, records(200, 6), free_port()
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(pipeline))
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    (tmp_path / "settings.json").write_text(json.dumps({"host": "127.0.0.1", "parallel_workers": 0, **ports}))
    model = {"name": "m", "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "model.pkl"}}
    (tmp_path / "model-settings.json").write_text(json.dumps(model))
    both = {"outputs": [{"name": "predict"}, {"name": "predict_proba"}]}
    bodies = [
        lambda rows: both | {"inputs": [matrix(rows)]},
        lambda rows: both | {"inputs": [matrix(rows) | {"data": rows}]},
        lambda rows: (
            both
            | {"parameters": {"content_type": "pd"}}
            | {"inputs": [tensor(name, data, [len(rows), 1]) for name, data in columns(rows).items()]}
        ),
    ]
    url = f"http://127.0.0.1:{port}/v2/models/m"
    with serving([BIN / "mlserver", "start", "."], tmp_path, f"{url}/ready"):
        log = logged(f"{url}/infer", bodies, x, tmp_path / "log.jsonl")
    assert_like_parquet(world, log, x, tmp_path)
    answers = served(log, x)
    assert [answer["predict"] for answer in answers] == pipeline.predict(frame(x)).tolist()
    np.testing.assert_allclose([one["predict_proba"] for one in answers], pipeline.predict_proba(frame(x)), atol=1e-5)
