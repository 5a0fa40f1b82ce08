"""Regressions, several labels a record, and very many classes."""

import numpy as np
import pytest
from scipy.special import expit

from tests.model.onnx_models import mlp
from tests.support import WIDTH, World, network, records, save, stream, table, tu
from tu_transforms import Model, Scorer
from tu_transforms.model.tensorflow.export import export_mlp

pytestmark = pytest.mark.slow


def built(world, model, folder, *flags):
    inputs = ["--input", world.train, "--calibration", world.calibration]
    printed = tu("reference", "--model", model, *inputs, "--output", folder / "ref", *flags).out
    return World(model, folder / "ref", None, None), printed


def outputs(weights, biases, x):
    for index, (kernel, bias) in enumerate(zip(weights, biases, strict=True)):
        x = (np.maximum(x, 0) if index else x) @ kernel + bias
    return x


@pytest.mark.parametrize("width", [1, 3])
def test_a_regression_is_monitored_with_its_predictions(world, tmp_path, width):
    weights, biases = network()
    weights[-1], biases[-1] = weights[-1][:, :width], np.full(width, 50.0)
    export_mlp(tmp_path / "model", weights, biases, output="logits")
    made, printed = built(world, tmp_path / "model", tmp_path, "--task", "regression")
    assert printed.count("Note") == printed.count("the error is not estimated") == 1
    live = stream([0, 0, 2.0])
    output = made.run(source := save(live, tmp_path / "in.parquet"), tmp_path / "out")
    assert (output.story, set(output.scores["confidence"])) == ([("shift", "firing", 2)], {None})
    assert output.alerts[0]["data"]["columns"][0]["influence"] > 0
    found = Scorer(Model.load(made.model), made.reference).score(x := records(5, 1))["prediction"].to_pylist()
    np.testing.assert_allclose(found, outputs(weights, biases, x), rtol=1e-4)
    tu("report", output.path)
    assert "combined" in tu("evaluate", *made.flags[:4], "--input", world.train, "--against", f"shifted={source}").out
    assert "model" in tu("select", "--input", source, "--candidate", f"{made.model}={made.reference}").out
    assert "does not serve confidence" in made.monitor(source, tmp_path / "x", "--detector", "confidence", status=2).err


@pytest.mark.parametrize("ending", ["Sigmoid", "Identity"])
def test_several_labels_are_not_read_as_exclusive(world, tmp_path, ending):
    model = mlp(tmp_path / "m.onnx", *network(), ending=ending)
    if ending == "Sigmoid":
        assert "--task multilabel" in tu("inspect", model, status=2).err
    made, _ = built(world, model, tmp_path, "--task", "multilabel")
    found, expected = Scorer(model, made.reference).score(x := records(5, 1)), expit(outputs(*network(), x))
    np.testing.assert_allclose(found["prediction"].to_pylist(), expected, atol=1e-5)
    np.testing.assert_allclose(found["confidence"], expected.max(axis=1), atol=1e-5)
    assert made.run(save(stream([0, 2.0]), tmp_path / "in.parquet"), tmp_path / "out").story == [("shift", "firing", 1)]


def test_a_softmax_has_no_independent_labels(world):
    assert "no row of independent labels" in tu("inspect", world.model, "--task", "multilabel", status=2).err
    assert "Choose from" in tu("inspect", world.model, "--task", "ranking", status=2).err


def test_a_thousand_classes_with_a_record_or_two_each(tmp_path):
    random = np.random.default_rng(0)
    weights = [random.normal(size=(WIDTH, 48)), random.normal(size=(48, 1000))]
    usual = outputs(weights, [0, 0], random.normal(size=(2000, WIDTH)))
    weights[1] /= usual.std(axis=0)  # Every class is then about as likely as any other.
    model = mlp(tmp_path / "m.onnx", weights, [np.zeros(48), -usual.mean(axis=0) / usual.std(axis=0)])
    train, held, live = (random.normal(size=(count, WIDTH)).astype(np.float32) for count in (1000, 700, 4200))
    live[4000:] *= 1.5
    world = World(model, None, save(table(train), tmp_path / "a.parquet"), save(table(held), tmp_path / "b.parquet"))
    output = built(world, model, tmp_path)[0].run(
        save(table(live), tmp_path / "c.parquet"), tmp_path / "out", "--window", 200
    )
    assert len(set(output.scores["predicted_class"])) > 700
    assert [row["shifted"] for row in output.windows] == [False] * 20 + [True]
    assert output.windows[-1]["tests"]["mean_diagram"]["p_value"] < 1e-9
