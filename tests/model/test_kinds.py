"""Convolutions, positions, Keras files, tf.Example and the choices that a user makes."""

import importlib.util
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from pyarrow import fs

from tu_pipelines.commands.inspect_model import describe, render
from tu_transforms.errors import ModelError
from tu_transforms.fitting import identity
from tu_transforms.model.layers import Geometry
from tu_transforms.model.model import Model
from tu_transforms.model.tensorflow.export import export_mlp
from tu_transforms.records.examples import serialize
from tu_transforms.records.spec import InputSpec
from tu_transforms.storage import buckets

RNG = np.random.default_rng(2)
W = RNG.normal(size=(4, 3)).astype(np.float32)
X = RNG.random((5, 4)).astype(np.float32)


def export(folder, network, shape, dtype="float32", module=None):
    serve = tf.function(lambda x: network(x), input_signature=[tf.TensorSpec(shape, dtype)], autograph=False)
    tf.saved_model.save(module or tf.Module(), str(folder), signatures=serve)
    return folder


def everything(model):
    assert not model.unusable_layers
    return model.with_layers([layer.name for layer in model.available_layers])


@pytest.mark.parametrize(("package", "name"), [("keras", "m.keras"), ("tf_keras", "m.h5")])
def test_convolutions_in_keras_files(tmp_path, package, name):
    keras = pytest.importorskip(package)
    layers = keras.layers
    network = keras.Sequential(
        [
            keras.Input((13, 12, 2)),
            layers.Conv2D(4, (3, 2), strides=2, padding="same", name="strided"),
            layers.Conv2D(6, 3, groups=2, padding="same", activation="relu", name="grouped"),
            layers.DepthwiseConv2D(2, depth_multiplier=2, dilation_rate=2, name="depthwise"),
            layers.SeparableConv2D(3, 3, dilation_rate=2, padding="same", name="separable"),
            layers.ZeroPadding2D(1),
            layers.Conv2D(2, 3, name="padded"),
            layers.Reshape((20, 2)),
            layers.Conv1D(3, 3, dilation_rate=3, padding="causal", name="causal"),
            layers.SeparableConv1D(3, 2, dilation_rate=2, name="sequence"),
            layers.Conv1D(3, 2, strides=2, padding="same", name="last"),
            layers.Flatten(),
            layers.Dense(3, activation="softmax", name="head"),
        ]
    )
    network.save(tmp_path / name)
    model = Model.load(tmp_path / name)
    assert [layer.name for layer in model.layers] == ["head"]
    whole = everything(model)
    found = {layer.name: layer for layer in whole.layers}
    assert found["strided"].geometry == Geometry((2, 2), ((1, 1), (0, 0)))
    assert (found["grouped"].geometry.groups, found["depthwise"].geometry.groups) == (2, 6)
    assert found["causal"].geometry == Geometry(padding=((0, 0), (6, 0)), dilations=(1, 3))
    assert (found["causal"].input_shape, found["padded"].input_shape) == ((1, 20, 2), (7, 6, 3))
    x = RNG.random((4, 13, 12, 2), np.float32)
    np.testing.assert_allclose(model.forward(x).probabilities, network(x), atol=1e-5)
    assert {name: len(rows[0]) for name, rows in whole.diagrams(x).items()} == {n: found[n].size for n in found}
    assert whole.fingerprint == model.fingerprint


@pytest.mark.parametrize(
    ("package", "name"), [("keras", "m.h5"), ("tf_keras", "m.keras"), ("keras", "export"), ("tf_keras", "saved")]
)
def test_keras_attention_with_several_inputs(tmp_path, package, name):
    keras = pytest.importorskip(package)
    steps, extra = keras.Input((3, 4), name="steps"), keras.Input((4,), name="extra")
    attended = keras.layers.MultiHeadAttention(2, 3)(steps, steps)
    joined = keras.layers.Concatenate()([keras.layers.Flatten()(attended), extra])
    network = keras.Model([steps, extra], keras.layers.Dense(2, name="head")(joined))
    (network.export if name == "export" else network.save)(str(tmp_path / name))
    model = everything(Model.load(tmp_path / name))
    x = RNG.random((5, 3, 4), np.float32)
    np.testing.assert_allclose(model.forward({"steps": x, "extra": X}).logits, network([x, X]), atol=1e-5)
    assert [layer.shape for layer in model.layers] == [(4, 6)] * 3 + [(6, 4), (16, 2)]
    assert model.layers[-1].name == "head"


@pytest.mark.parametrize(("package", "name"), [("keras", "m.keras"), ("tf_keras", "m.h5")])
def test_code_in_a_keras_file_is_refused(tmp_path, package, name):
    keras = pytest.importorskip(package)

    class Own(keras.layers.Layer):
        def call(self, x):
            return x

    for layer in (keras.layers.Lambda(lambda x: x), Own()):
        keras.Sequential([keras.Input((4,)), layer, keras.layers.Dense(2)]).save(tmp_path / name)
        with pytest.raises(ModelError, match=rf"{type(layer).__name__}.*model\.export"):
            Model.load(tmp_path / name)


def test_a_model_of_convolutions_alone_is_monitored_by_its_last(tmp_path):
    padding = [[0, 0], [2, 0], [0, 1], [0, 0]]
    export(tmp_path, lambda x: tf.reduce_mean(tf.nn.conv2d(x, W[None, None], 1, padding), (1, 2)), (None, 2, 2, 4))
    model = Model.load(tmp_path)
    assert "at 12 positions" in render(describe(model))
    x = RNG.random((3, 2, 2, 4), np.float32)
    assert list(model.diagrams(x)) == ["conv_0"]
    np.testing.assert_allclose(everything(model).forward(x).embedding, x.mean(axis=(1, 2)), rtol=1e-6)


@pytest.mark.parametrize("batch", [None, 3])
def test_time_major_rows_stay_with_their_record(tmp_path, batch):
    def network(x):
        rows = tf.reshape(tf.transpose(x, (1, 0, 2)), (-1, 4))
        return tf.reduce_mean(tf.reshape(rows @ W, (3, batch or -1, 3)), 0)

    model = everything(Model.load(export(tmp_path, network, (batch, 3, 4))))
    x = RNG.random((7, 3, 4), np.float32)
    np.testing.assert_array_equal(model.forward(x).activations["dense_0"], x)
    assert model.diagrams(x)["dense_0"].shape == (7, 3 * 7 - 1)


def test_examples_with_a_closed_vocabulary(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["red", "blue"], [0, 1]), 99)
    features = {
        "amounts": tf.io.FixedLenFeature([4], tf.float32),
        "colour": tf.io.FixedLenFeature([], tf.string),
        "count": tf.io.FixedLenFeature([], tf.int64, default_value=0),
        "tags": tf.io.VarLenFeature(tf.int64),
    }

    def network(x):
        parsed = tf.io.parse_example(x, features)
        return (parsed["amounts"] + tf.gather(X[:2], module.table.lookup(parsed["colour"]))) @ W

    model = Model.load(export(tmp_path, network, (None,), "string", module))
    assert model.inputs[0].features == (
        InputSpec("amounts", "float32", (4,)),
        InputSpec("colour", "string", ()),
        InputSpec("count", "int64", (), required=False),
        InputSpec("tags", "int64", (None,), required=False),
    )
    examples = [serialize({"amounts": row, "colour": np.array([b"blue"])}) for row in X]
    np.testing.assert_allclose(model.forward(examples).logits, (X + X[1]) @ W, atol=1e-5)


def test_images_decoded_in_the_graph(tmp_path):
    def decode(text):
        return tf.reshape(tf.image.resize(tf.io.decode_png(text, channels=1), (2, 2)), [4])

    export(tmp_path, lambda x: tf.map_fn(decode, x, fn_output_signature="float32") @ W, (None,), "string")
    png = tf.io.encode_png(np.arange(4, dtype=np.uint8).reshape(2, 2, 1)).numpy()
    assert Model.load(tmp_path).forward([png]).embedding.tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_other_precisions(tmp_path, dtype):
    model = Model.load(export(tmp_path, lambda x: tf.nn.softmax(x @ tf.cast(W, dtype)), (None, 4), dtype))
    np.testing.assert_allclose(model.forward(X).logits, X @ W, atol=0.05)


def test_ambiguity_names_the_flag_and_the_choices(tmp_path):
    serve = tf.function(lambda x: {"a": x @ W, "b": -x @ W}, autograph=False)
    function = serve.get_concrete_function(tf.TensorSpec((None, 4)))
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures={"one": function, "two": function})
    with pytest.raises(ModelError, match="`signature`: one, two"):
        Model.load(tmp_path)
    with pytest.raises(ModelError, match="`model_output`: a, b"):
        Model.load(tmp_path, signature="two")
    model = Model.load(tmp_path, signature="two", model_output="b")
    np.testing.assert_allclose(model.forward(X).logits, -X @ W, atol=1e-5)
    with pytest.raises(ModelError, match="two classes"):
        model.with_decision_threshold(0.3)


@pytest.mark.parametrize("threshold", [0.1, 0.5])
def test_the_decision_threshold(tmp_path, threshold):
    export_mlp(tmp_path, [[[1.0]]], [[0.0]], output="sigmoid")
    model = Model.load(tmp_path, decision_threshold=threshold)
    result = model.forward([[-3.0], [-1.0], [0.0], [2.0]])
    assert result.predicted_class.tolist() == result.logits.argmax(axis=1).tolist() == [0, threshold < 0.5, 1, 1]
    np.testing.assert_array_equal(result.confidence, result.probabilities[range(4), result.predicted_class])
    with pytest.raises(ModelError, match="above 0 and below 1"):
        model.with_decision_threshold(1)


def test_a_reference_brings_its_threshold(tmp_path):
    export_mlp(tmp_path, [W[:, :2]], [[0.0, 0.0]])
    built = Model.load(tmp_path, decision_threshold=0.2)
    probes = identity.probes(built, {"x": X}, {})
    reference = SimpleNamespace(manifest={"model": identity.describe(built)}, probes=probes, task=built.task)
    assert identity.bound(Model.load(tmp_path), reference).decision_threshold == 0.2
    with pytest.raises(ModelError, match=r"built with 0\.2"):
        identity.bound(built.with_decision_threshold(0.7), reference)


def test_a_keras_2_file_opens_without_tf_keras(tmp_path, monkeypatch):
    keras = pytest.importorskip("tf_keras")
    network = keras.Sequential([keras.layers.Dense(3, input_shape=(4,))])
    network.save(tmp_path / "m.h5")
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "tf_keras" else find_spec(name))
    np.testing.assert_allclose(Model.load(tmp_path / "m.h5").forward(X).logits, network(X), atol=1e-5)


def test_a_remote_keras_file_is_copied(tmp_path, monkeypatch):
    keras = pytest.importorskip("keras")
    (tmp_path / "bucket").mkdir()
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)]).save(tmp_path / "bucket" / "m.keras")
    monkeypatch.setattr(buckets, "file_system", lambda *_: fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    assert Model.load("fake://bucket/m.keras").classes == 3


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_damaged_keras_file_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"cut off")
    with pytest.raises(ModelError, match="Cannot load"):
        Model.load(tmp_path / name)


def test_a_tf1_export_that_parses_examples(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        examples = v1.placeholder(tf.string)
        x = v1.io.parse_example(examples, {"x": tf.io.FixedLenFeature([4], tf.float32)})["x"]
        scores = tf.nn.softmax(x @ v1.get_variable("w", initializer=W))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "1"), {"inputs": examples}, {"scores": scores})
    result = Model.load(tmp_path).forward([serialize({"x": row}) for row in X])
    np.testing.assert_allclose(result.logits, X @ W, atol=1e-5)
