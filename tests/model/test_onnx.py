"""ONNX files against TensorFlow, SciPy, and the libraries that exported them."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.model.onnx_models import graph, mlp
from tests.oracle import scipy_diagram
from tests.support import Output, World, assert_close, network, records, save, stream, tu
from tu_transforms import Model
from tu_transforms.errors import RecordError

RANDOM = np.random.default_rng(0)
X = records(7, 0)


@pytest.mark.parametrize(
    "options",
    [{}, {"batch": 1}, {"batch": 4}, {"save_as_external_data": True, "location": "w.data", "size_threshold": 0}],
)
def test_a_network_has_the_diagrams_of_its_savedmodel_and_of_scipy(world, tmp_path, options):
    ours, theirs = Model.load(mlp(tmp_path / "m.onnx", *network(), **options)), Model.load(world.model)
    found, (weights, biases), x = ours.diagrams(X), network(), X
    assert list(found) == ["dense_0", "dense_1", "dense_2"]
    for (name, diagrams), kernel, bias in zip(found.items(), weights, biases, strict=True):
        np.testing.assert_allclose(diagrams, theirs.diagrams(X)[name], atol=1e-5)
        np.testing.assert_allclose(diagrams, [scipy_diagram(kernel, row) for row in x], atol=1e-5)
        x = np.maximum(x @ kernel + bias, 0)
    np.testing.assert_allclose(ours.forward(X).probabilities, theirs.forward(X).probabilities, atol=1e-5)


@pytest.mark.parametrize(("limit", "passes"), [("_LAYER_VALUES", [4, 3]), ("_INPUT_VALUES", [1] * 7)])
def test_records_too_large_for_one_pass_are_split_and_keep_their_order(tmp_path, monkeypatch, limit, passes):
    expected = Model.load(path := mlp(tmp_path / "m.onnx", *network())).forward(X).probabilities
    monkeypatch.setattr(f"tu_transforms.model.model.{limit}", 1)
    model, seen = Model.load(path), []
    tap = model._tap
    model._tap = lambda arrays: seen.append(len(arrays[0])) or tap(arrays)
    np.testing.assert_allclose(model.forward(X).probabilities, expected, atol=1e-6)
    assert seen == passes


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"auto_pad": "SAME_UPPER", "strides": [2, 2]}, {"padding": "same", "strides": 2}),
        ({"pads": [2, 1, 2, 1], "dilations": [2, 2], "group": 2}, {"padding": "same", "dilation_rate": 2, "groups": 2}),
    ],
)
def test_a_convolution_has_the_diagrams_and_the_inner_vector_of_keras(tmp_path, ours, theirs):
    import keras

    convolution = keras.layers.Conv2D(4, (3, 2), name="conv", bias_initializer="random_normal", **theirs)
    layers = [convolution, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, name="last")]
    keras.Sequential([keras.Input((8, 9, 6)), *layers]).save(tmp_path / "m.keras")
    (kernel, bias), last = convolution.get_weights(), layers[-1].get_weights()[0]
    nodes = [("Conv", ["x", "conv.weight", "b"], "c", ours), ("GlobalAveragePool", ["c"], "p"), ("Flatten", ["p"], "f")]
    weights = {"conv.weight": kernel.transpose(3, 2, 0, 1), "b": bias, "last.weight": last}
    graph(tmp_path / "m.onnx", [*nodes, ("MatMul", ["f", "last.weight"], "y")], weights, ["n", 6, 8, 9])
    x = RANDOM.normal(size=(3, 8, 9, 6)).astype(np.float32)
    one, other = (Model.load(tmp_path / name, ["conv", "last"]) for name in ("m.onnx", "m.keras"))
    for name, diagrams in one.diagrams(x.transpose(0, 3, 1, 2)).items():
        np.testing.assert_allclose(diagrams, other.diagrams(x)[name], atol=1e-5)
    pooled = np.hstack([x.mean(axis=(1, 2)), x.max(axis=(1, 2))])
    for found in (one.forward(x.transpose(0, 3, 1, 2)), other.forward(x)):
        np.testing.assert_allclose(found.inner, pooled / np.linalg.norm(pooled, axis=1, keepdims=True), atol=1e-5)


def test_padding_is_left_out_of_the_inner_vector(tmp_path):
    weights = {name: RANDOM.normal(size=shape) for name, shape in (("words", (5, 8)), ("w", (8, 8)), ("v", (8, 2)))}
    nodes = [("Gather", ["words", "x"], "e"), ("MatMul", ["e", "w"], "h"), ("Gather", ["h", "first"], "c", {"axis": 1})]
    mask = helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["n", "length"])
    nodes, weights = [*nodes, ("MatMul", ["c", "v"], "y")], weights | {"first": 0}
    model = Model.load(
        graph(tmp_path / "m.onnx", nodes, weights, ["n", "length"], dtype=TensorProto.INT64, more_inputs=[mask])
    )
    plain = model.forward({"x": [[1, 2, 3]], "attention_mask": [[1, 1, 1]]})
    padded = model.forward({"x": [[1, 2, 3, 0, 0]], "attention_mask": [[1, 1, 1, 0, 0]]})
    np.testing.assert_allclose(padded.inner, plain.inner, atol=1e-6)
    with pytest.raises(RecordError, match="out of data bounds"):
        model.forward({"x": [[9]], "attention_mask": [[1]]})


def fitted(estimator, x, y):
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(x, y)


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("names", [["no", "yes"], ["owl", "cat", "émeu"], [3, 1, 7]])
def test_a_scikit_learn_pipeline_keeps_its_probabilities_and_its_labels(tmp_path, names, zipmap):
    import pandas
    import skl2onnx
    from sklearn import compose, neural_network, pipeline, preprocessing

    rows = pandas.DataFrame(
        {"size": records(400, 1)[:, 0], "colour": RANDOM.choice(["red", "blå"], 400).astype(object)}
    )
    labels = np.array(names)[(rows["size"].rank() * len(names) // 401).astype(int)]
    steps = (preprocessing.StandardScaler(), ["size"]), (preprocessing.OneHotEncoder(sparse_output=False), ["colour"])
    last = neural_network.MLPClassifier((8,), learning_rate_init=0.05, max_iter=30, random_state=0)
    whole = fitted(pipeline.make_pipeline(compose.make_column_transformer(*steps), last), rows, labels)
    types = skl2onnx.common.data_types
    inputs = [("size", types.FloatTensorType([None, 1])), ("colour", types.StringTensorType([None, 1]))]
    exported = skl2onnx.convert_sklearn(whole, initial_types=inputs, options={id(last): {"zipmap": zipmap}})
    (path := tmp_path / "m.onnx").write_bytes(exported.SerializeToString())
    model = Model.load(path)
    assert model.class_names == tuple(map(str, sorted(names)))
    found = model.forward({"size": rows["size"], "colour": [text.encode() for text in rows["colour"]]})
    np.testing.assert_allclose(found.probabilities, whole.predict_proba(rows), atol=1e-5)
    rows.assign(label=labels).to_csv(tmp_path / "rows.csv", index=False)
    files = ["--input", tmp_path / "rows.csv", "--calibration", tmp_path / "rows.csv"]
    assert (
        f"{whole.score(rows, labels):.1%} on 400"
        in tu("reference", "--model", path, *files, "--output", tmp_path / "r").out
    )
    rows[labels == names[0]].to_csv(tmp_path / "live.csv", index=False)
    output = World(path, tmp_path / "r", None, None).run(tmp_path / "live.csv", tmp_path / "out", "--window", 100)
    assert any(f"class '{name}' is" in output.alerts[0]["data"]["message"] for name in names)


def test_what_cannot_be_checked_is_refused_by_name(tmp_path):
    import skl2onnx
    from sklearn.tree import DecisionTreeClassifier

    (tmp_path / "tree.onnx").write_bytes(
        skl2onnx.to_onnx(DecisionTreeClassifier().fit(X, X[:, 0] > 0), X).SerializeToString()
    )
    nodes = [("DequantizeLinear", ["q", "scale"], "w"), ("MatMul", ["x", "w"], "y")]
    graph(tmp_path / "int8.onnx", nodes, {"q": np.ones((4, 2), np.int8), "scale": 0.1}, ["n", 4])
    mlp(tmp_path / "parted.onnx", *network(), save_as_external_data=True, location="w.data")
    (tmp_path / "w.data").unlink()
    (tmp_path / "torn.onnx").write_bytes((tmp_path / "tree.onnx").read_bytes()[:99])
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub/model.safetensors").touch()
    expected = {"tree.onnx": "TreeEnsembleClassifier", "int8.onnx": "is quantised", "parted.onnx": "'w.data'"}
    expected |= {"torn.onnx": "Cannot load", "m.pt": "torch.onnx.export", "m.joblib": "skl2onnx", "hub": "tu convert"}
    for name, words in expected.items():
        assert words in tu("inspect", tmp_path / name, status=2).err


def test_it_is_monitored_as_the_savedmodel_is_and_without_tensorflow(world, tmp_path):
    source, model = save(stream([0, 2.0, 0, 0]), tmp_path / "in.parquet"), mlp(tmp_path / "m.onnx", *network())
    slow_to_import = "import sys; sys.modules['tensorflow'] = sys.modules['scipy.optimize'] = None"
    script = f"{slow_to_import}; from tu_pipelines import cli; cli.main()"
    flags = ["--model", model, "--input", source, "--reference", world.reference, "--output", tmp_path / "onnx"]
    subprocess.run([sys.executable, "-c", script, "monitor", *flags], check=True)
    assert_close(Output(tmp_path / "onnx").windows, world.run(source, tmp_path / "tensorflow").windows)
