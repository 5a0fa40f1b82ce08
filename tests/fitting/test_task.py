"""The task comes from the model or its labels, and is asked for if neither shows it."""

import pickle

import apache_beam as beam
import numpy as np
import pytest
import skl2onnx
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from sklearn.neural_network import MLPRegressor

from tests.fitting.tables import linear, noisy, normal, trained
from tu_transforms import BuildReference, Model, Reference
from tu_transforms.errors import SettingsError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TABLE = normal(600)
X, TRUTH = TABLE.to_numpy(), noisy(TABLE)
ONE, THREE = [[2], [-1], [0]], np.eye(3)


@pytest.mark.parametrize(
    ("kernel", "labels", "task"),
    [
        (ONE, TRUTH, "regression"),
        (ONE, TRUTH.round().astype(int), "regression"),
        (ONE, TRUTH > 0, "classification"),
        (ONE, np.where(TRUTH > 0, "yes", "no"), "classification"),
        (THREE, X.tolist(), "regression"),
        (THREE, X.argmax(axis=1), "classification"),
        (THREE, np.eye(3)[X.argmax(axis=1)].tolist(), "classification"),
        (THREE, (X > 0).tolist(), "multilabel"),
    ],
)
def test_labels_show_the_task(tmp_path, kernel, labels, task):
    model = linear(tmp_path / "m.onnx", kernel)
    assert Reference.fit(model, TABLE.assign(label=labels), calibration=TABLE).task == task


@pytest.mark.parametrize("kernel", [ONE, THREE])
def test_the_task_is_asked_for_if_nothing_shows_it(tmp_path, kernel):
    model = linear(tmp_path / "m.onnx", kernel)
    with pytest.raises(SettingsError, match="`task=regression`"):
        Reference.fit(model, TABLE)
    assert Reference.fit(model, TABLE, task="classification").task == "classification"


@pytest.mark.parametrize(("kernel", "ending"), [(THREE - 0.3, "Identity"), (9 * THREE, "LogSoftmax")])
def test_rival_outputs_are_classes(tmp_path, kernel, ending):
    assert Reference.fit(linear(tmp_path / "m.onnx", kernel, ending=ending), TABLE).task == "classification"


def test_a_pipeline_reads_the_labels_too(tmp_path):
    model = linear(tmp_path / "m.onnx", ONE)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        training = pipeline | "Training" >> beam.Create(TABLE.to_dict("records"))
        held_out = pipeline | "Held out" >> beam.Create(TABLE.assign(label=TRUTH).to_dict("records"))
        _ = training | BuildReference(model=model, output=tmp_path / "ref", calibration=held_out)
    assert Reference.read(tmp_path / "ref").error_model


def test_an_export_of_scikit_learn_shows_its_task(tmp_path):
    (tmp_path / "m.onnx").write_bytes(skl2onnx.to_onnx(trained(X, TRUTH, MLPRegressor), X[:1]).SerializeToString())
    assert Model.load(tmp_path / "m.onnx").task == "regression"


@pytest.mark.parametrize(
    ("loss", "activation", "name", "task"),
    [
        ("mse", None, "m.keras", "regression"),
        ("huber", None, "m.h5", "regression"),
        ("binary_crossentropy", "sigmoid", None, "multilabel"),
    ],
)
def test_a_keras_model_shows_its_task_by_its_loss(tmp_path, loss, activation, name, task):
    import keras

    network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, activation)])
    network.compile(loss=loss)
    if name:
        network.save(tmp_path / name)
    model = Model.load(tmp_path / name if name else network)
    assert model.task == pickle.loads(pickle.dumps(model)).task == task
