"""The forward pass of a plain network, against NumPy."""

import json
import os
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pyarrow import fs
from scipy.special import expit, softmax

from tu_pipelines.commands.inspect_model import describe, render
from tu_transforms.errors import InputError, ModelError
from tu_transforms.model.model import Model
from tu_transforms.model.tensorflow.export import export_mlp
from tu_transforms.records.spec import InputSpec
from tu_transforms.storage import buckets
from tu_transforms.topology.dense import DenseGraph

RNG = np.random.default_rng(0)
WEIGHTS = [RNG.normal(size=shape).astype(np.float32) for shape in [(4, 6), (6, 3)]]
BIASES = [RNG.normal(size=units).astype(np.float32) for units in (6, 3)]
X = RNG.normal(size=(9, 4)).astype(np.float32)
HIDDEN = np.maximum(X / 2 @ WEIGHTS[0] + BIASES[0], 0)
LOGITS = HIDDEN @ WEIGHTS[1] + BIASES[1]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlp")
    export_mlp(folder, WEIGHTS, BIASES, input_name="Pixels", scale=0.5)
    return folder


@pytest.fixture(scope="module")
def model(path):
    return Model.load(path)


def test_layers_are_found_in_forward_order(model):
    found = [(layer.name, layer.shape, layer.size) for layer in model.layers]
    assert found == [("dense_0", (4, 6), 9), ("dense_1", (6, 3), 8)]
    assert model.inputs == (InputSpec("Pixels", "float32", (4,)),)
    assert weakref.ref(model)() is model


def test_forward_matches_numpy(model):
    result = model.forward({"Pixels": X.astype(np.float64)})
    np.testing.assert_allclose(result.logits, LOGITS, atol=1e-5)
    np.testing.assert_allclose(result.probabilities, softmax(LOGITS, axis=1), atol=1e-5)
    np.testing.assert_array_equal(result.predicted_class, LOGITS.argmax(axis=1))
    np.testing.assert_array_equal(result.activations["dense_0"], X / 2)
    assert (result.predicted_class.dtype, result.confidence.dtype) == (np.int32, np.float32)


def test_diagrams_are_those_of_the_layer_inputs(model):
    np.testing.assert_array_equal(model.diagrams(X)["dense_0"], DenseGraph(WEIGHTS[0]).diagrams(X / 2))
    assert model.diagrams(X[:0])["dense_1"].shape == (0, 8)


def test_selection_changes_neither_embedding_nor_fingerprint(path, model):
    first = Model.load(path, layers=["dense_0"])
    result = first.forward(X)
    assert list(result.activations) == ["dense_0"]
    np.testing.assert_allclose(result.embedding, HIDDEN, atol=1e-5)
    assert first.fingerprint == model.fingerprint


def test_an_unknown_layer_lists_the_choices(path):
    with pytest.raises(ModelError, match="dense_0, dense_1"):
        Model.load(path, layers=["dense_9"])


def test_logits_get_a_softmax_and_the_same_fingerprint(tmp_path, model):
    export_mlp(tmp_path, WEIGHTS, BIASES, scale=0.5, output="logits")
    other = Model.load(tmp_path)
    np.testing.assert_allclose(other.forward(X).probabilities, softmax(LOGITS, axis=1), atol=1e-5)
    assert other.fingerprint == model.fingerprint


@pytest.mark.parametrize("output", ["sigmoid", "logits"])
def test_a_single_unit_means_two_classes(tmp_path, model, output):
    export_mlp(tmp_path, [WEIGHTS[0], WEIGHTS[1][:, :1]], [BIASES[0], BIASES[1][:1]], scale=0.5, output=output)
    binary = Model.load(tmp_path)
    np.testing.assert_allclose(binary.forward(X).probabilities[:, 1], expit(LOGITS[:, 0]), atol=1e-5)
    assert binary.classes == 2
    assert binary.fingerprint != model.fingerprint


def test_nan_passes_through_and_stays_in_its_record(model):
    result = model.forward(np.vstack([X[:1], np.full((1, 4), np.nan)]))
    assert np.isfinite(result.activations["dense_0"]).all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize("x", [X[:, :3], X[0], {"other": X}, X.astype(str), [[1, 2], [3]], np.full((1, 4), 1e300)])
def test_misfitting_arrays_are_refused(model, x):
    with pytest.raises(InputError):
        model.forward(x)


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda row: model.forward([row]).logits[0], X))
    np.testing.assert_allclose(rows, LOGITS, atol=1e-5)


def test_missing_and_damaged_folders_are_refused(path, tmp_path):
    with pytest.raises(ModelError, match="no model at"):
        Model.load(tmp_path / "absent")
    shutil.copy(path / "saved_model.pb", tmp_path)
    with pytest.raises(ModelError, match="Cannot load"):
        Model.load(tmp_path)
    (tmp_path / "saved_model.pb").write_bytes(b"\xff" * 9)
    with pytest.raises(ModelError, match="Cannot read"):
        Model.load(tmp_path)


def test_a_remote_folder_is_copied(path, model, tmp_path, monkeypatch):
    shutil.copytree(path, tmp_path / "bucket" / "m" / "7")
    monkeypatch.setattr(buckets, "file_system", lambda *_: fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    np.testing.assert_array_equal(Model.load("fake://bucket/m").forward(X).logits, model.forward(X).logits)


def test_the_description_survives_json(model):
    text = render(json.loads(json.dumps(describe(model))))
    assert "dense_1  dense  6 x 3  diagram of 8  default" in text
    assert "ms a record" in text


def in_a_new_process(*arguments):
    env = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)


def test_the_command_loads_silently(path):
    result = in_a_new_process("-m", "tu_pipelines", "inspect", path)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_library_leaves_its_process_alone(path):
    code = """if True:
        import logging, os, sys, warnings, apache_beam.ml.inference.base, numba, PIL.Image, scipy.special, tensorflow
        def state():
            levels = [logging.getLogger(name).level for name in ("", "tensorflow", "absl")]
            return dict(os.environ), levels, list(warnings.filters), list(sys.path)
        before = state()
        from tu_transforms import *
        from tu_transforms.records import preprocess
        Model.load(sys.argv[1]), preprocess.load("json:dumps")
        assert state() == before
    """
    result = in_a_new_process("-c", code, path)
    assert result.returncode == 0, result.stderr
