"""Unusual graphs are either read correctly or refused."""

import numpy as np
import pytest
import tensorflow as tf

from tu_transforms.errors import InputError, ModelError, RecordError
from tu_transforms.model.model import Model

RNG = np.random.default_rng(1)
W = RNG.normal(size=(4, 3)).astype(np.float32)
X = RNG.random((5, 4)).astype(np.float32)


@pytest.fixture
def load(tmp_path):
    """Export `network(x, kernel)` and load it."""

    def export_and_load(network, shape=(None, 4), dtype="float32"):
        module = tf.Module()
        module.kernel = tf.Variable(W)
        spec = tf.TensorSpec(shape, dtype, name="x")
        serve = tf.function(lambda x: network(x, module.kernel), input_signature=[spec], autograph=False)
        tf.saved_model.save(module, str(tmp_path), signatures=serve)
        return Model.load(tmp_path)

    return export_and_load


@pytest.mark.parametrize(
    "network",
    [
        lambda x, w: tf.matmul(x, tf.transpose(w), transpose_b=True),
        lambda x, w: tf.transpose(tf.matmul(w, x, transpose_a=True, transpose_b=True)),
        lambda x, w: tf.transpose(tf.transpose(w) @ tf.transpose(x)),
        lambda x, w: tf.einsum("oi,bi->bo", tf.transpose(w), x),
        lambda x, w: tf.function(lambda x: x @ w, jit_compile=True, autograph=False)(x),
        lambda x, w: {"scores": tf.nn.softmax(x @ w), "label": tf.argmax(x @ w, 1), "features": x * 2},
    ],
)
def test_every_spelling_of_a_dense_layer(load, network):
    model = load(network)
    result = model.forward(X)
    np.testing.assert_array_equal(model.layers[0].weights, W)
    np.testing.assert_array_equal(result.activations["dense_0"], X)
    np.testing.assert_allclose(result.logits, X @ W, atol=1e-5)


def test_a_batch_size_built_into_the_graph(load):
    model = load(lambda x, w: tf.reshape(x, (2, 4)) @ w, shape=(2, 4))
    np.testing.assert_allclose(model.forward(X).logits, X @ W, atol=1e-5)


def test_a_mean_of_softmaxes_is_read_as_probabilities(load):
    result = load(lambda x, w: (tf.nn.softmax(x @ w) + tf.nn.softmax(x @ -w)) / 2).forward(X)
    np.testing.assert_allclose(np.exp(result.logits), result.probabilities, atol=1e-6)


def test_a_layer_of_varying_shape_is_reported(load):
    model = load(lambda x, w: tf.reduce_mean(x @ w, 1) @ tf.transpose(w), shape=(None, None, 4))
    assert [layer.name for layer in model.layers] == ["dense_1"]
    assert "varies between records" in model.unusable_layers[0].reason


def test_integers_are_neither_wrapped_nor_rounded(load):
    model = load(lambda x, w: tf.reshape(tf.cast(x, "float32"), (-1, 4)) @ w, shape=(None, 2, 2), dtype="uint8")
    assert model.forward([[1.0, 2, 3, 255]]).embedding.tolist() == [[1, 2, 3, 255]]
    for value in (300, -1, 0.5, np.nan):
        with pytest.raises(InputError, match="cannot hold"):
            model.forward([[value] * 4])


def test_an_assertion_in_the_model_is_a_record_error(load):
    def network(x, w):
        tf.debugging.Assert(tf.reduce_all(x >= 0), ["negative amount"])
        return x @ w

    with pytest.raises(RecordError, match="negative amount"):
        load(network).forward(-X)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (lambda x, w: tf.nn.dropout(x, 0.5) @ w, "twice"),
        (lambda x, w: (x - tf.reduce_mean(x, 0)) @ w, "rest of its batch"),
        (lambda x, w: x @ tf.cast(tf.cast(w * 9, "int8"), "float32"), "quantised"),
        (lambda x, w: tf.sigmoid(x @ w), "independent sigmoid"),
        (lambda x, w: 100 * tf.nn.softmax(x @ w), "neither"),
        (lambda x, w: {"a": x @ w, "b": -x @ w}, "a, b"),
        (lambda x, w: tf.cond(x[0, 0] > 0, lambda: x @ w, lambda: -x @ w), "branch"),
        (lambda x, w: tf.numpy_function(np.abs, [x], "float32") @ w, "calls Python"),
    ],
)
def test_refusals_name_their_cause(load, network, cause):
    with pytest.raises(ModelError, match=cause):
        load(network)


def test_a_graph_that_writes_files_is_not_run(load, tmp_path):
    def network(x, w):
        tf.io.write_file(str(tmp_path / "written"), "text")
        return x @ w

    with pytest.raises(ModelError, match="WriteFile"):
        load(network)
    assert not (tmp_path / "written").exists()
