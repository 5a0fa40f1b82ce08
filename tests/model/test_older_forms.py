import keras
import numpy as np
import tensorflow as tf

from tests.support import network, records, tu
from tu_transforms import Model


def test_an_unzipped_keras_folder(tmp_path):
    layers = [keras.Input((3,)), keras.layers.Dense(8, "relu", name="hidden"), keras.layers.Dense(2, "softmax")]
    keras.Sequential(layers).save(tmp_path / "model", zipped=False)
    assert "hidden" in tu("inspect", tmp_path / "model").out


def test_a_tensorflow_1_export_with_reference_variables(tmp_path):
    v1, (weights, biases), x = tf.compat.v1, network(), records(5, 0)
    with tf.Graph().as_default(), v1.Session() as session:
        values = given = v1.placeholder(tf.float32, [None, 12])
        for number, pair in enumerate(zip(weights, biases, strict=True)):
            kernel, bias = (v1.Variable(np.float32(one), use_resource=False) for one in pair)
            values = (tf.nn.softmax if number == 2 else tf.nn.relu)(tf.matmul(values, kernel) + bias)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": given}, {"p": values})
        expected = session.run(values, {given: x})
    found = Model.load(tmp_path / "model").forward(x)
    np.testing.assert_allclose(found.confidence, expected.max(axis=1), rtol=1e-5)
