import dataclasses
import json
import shutil
from types import SimpleNamespace

import keras
import numpy as np
import pytest

from tests.support import network, records, save, stream, table, tu
from tu_transforms import Reference, Scorer
from tu_transforms.errors import ModelError, SettingsError
from tu_transforms.fitting.edge_choice import EdgeChoice, kept_entries
from tu_transforms.model.layers import Layer
from tu_transforms.model.tensorflow.export import export_mlp
from tu_transforms.settings import BuildSettings, as_flags

pytestmark = pytest.mark.slow


def build(world, output, *flags):
    inputs = ["--input", world.train, "--calibration", world.calibration, "--detector", "adversarial"]
    return tu("reference", "--model", world.model, *inputs, "--edge-share", "0.2", "--output", output, *flags)


@pytest.fixture(scope="module")
def built(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adversarial")
    kernels, *rest = network()
    export_mlp(folder / "initial", [kernel[::-1] for kernel in kernels], *rest)
    build(world, folder / "reference", "--initial-model", folder / "initial")
    shutil.rmtree(folder / "initial")
    return SimpleNamespace(path=folder / "reference", reference=Reference.read(folder / "reference"))


def test_it_scores_without_the_initial_model_whatever_the_batch(world, built):
    assert built.reference.manifest["edges"]["criterion"] == "growth"
    assert {"edge_points", "edge_components", "edge_svm"} <= built.reference.calibration.keys()
    scorer, x = Scorer(world.model, built.reference, detector="adversarial", quantile=0.95), records(1000, 3)
    scores = scorer.score(x)
    assert 0.02 < np.mean(scores["ood"].to_numpy()) < 0.08
    assert np.mean(scorer.score(10 * x)["ood"].to_numpy()) > 0.9
    np.testing.assert_allclose(scorer.score(x[9::-1])["score"], scores["score"].to_numpy()[9::-1], atol=1e-3)


def test_other_detectors_neither_pay_nor_change(world, built):
    scorer, x = Scorer(world.model, built.reference), records(50, 3)
    assert not scorer.model.kept_entries
    np.testing.assert_allclose(scorer.score(x)["score"], Scorer(world.model, world.reference).score(x)["score"], 1e-3)
    assert "edges" not in Reference.read(world.reference).manifest


def test_evaluate_includes_it(world, built):
    sets = ["--input", world.calibration, "--against", f"same={world.calibration}"]
    printed = tu("evaluate", "--model", world.model, "--reference", built.path, *sets, "--json")
    assert json.loads(printed.out)["detectors"]["adversarial"]["same"]["auroc"] == pytest.approx(0.5)


def test_without_initial_weights_it_says_that_it_keeps_the_smallest(world, built, tmp_path):
    assert "the smallest weights stand in" in build(world, tmp_path).out
    assert Reference.read(tmp_path).id != built.reference.id


def layers(*weights):
    return [Layer("dense", "dense", (1, len(weights)), np.float32([weights]), (1,))]


@pytest.mark.parametrize(("criterion", "expected"), [("growth", 0), ("change", 1), ("smallest", 2)])
def test_each_criterion_keeps_its_lowest_entry_that_is_not_zero(criterion, expected):
    (kept,) = kept_entries(layers(-2, 3, 1, 0), layers(9, 3, -2, 0), criterion, 0.01)
    assert kept.tolist() == [expected]


@pytest.mark.parametrize(("initial", "message"), [(layers(1, 2), "trained weights"), (layers(1), "shapes")])
def test_a_wrong_initial_model_is_refused(initial, message):
    with pytest.raises(ModelError, match=message):
        kept_entries(layers(1, 2), initial, "growth", 0.5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((["adversarial"], "change", 0.1, None), "Give --initial-model"),
        ((["adversarial"], "largest", 0.1, None), "no edge criterion"),
        ((["adversarial"], None, 0, None), "--edge-share is 0"),
        (([], None, 0.025, "initial"), "Add --detector adversarial"),
    ],
)
def test_wrong_settings_are_refused(flags, message):
    with pytest.raises(SettingsError) as error:
        named = dict(zip(("detectors", "edge_criterion", "edge_share", "initial_model"), flags, strict=True))
        EdgeChoice.asked(BuildSettings(model="", output="", **named))
    assert message in as_flags(str(error.value))


def test_every_layer_of_a_residual_network_is_used(tmp_path):
    keras.utils.set_random_seed(0)
    image = keras.Input((6, 6, 1), name="x")
    stem = keras.layers.Conv2D(4, 3, padding="same", activation="relu")(image)
    block = stem + keras.layers.Conv2D(4, 3, padding="same")(stem)
    head = keras.layers.Dense(3, activation="softmax")(keras.layers.Flatten()(block))
    keras.Model(image, head).save(model := tmp_path / "model.keras")
    x = np.random.default_rng(0).random((600, 36), np.float32)
    source = save(table(x), tmp_path / "train.parquet")
    tu("reference", "--model", model, "--input", source, "--detector", "adversarial", "--output", tmp_path / "ref")
    scorer = Scorer(model, tmp_path / "ref", detector="adversarial", quantile=0.9)
    assert [len(kept) for kept in scorer.model.kept_entries] == [1, 4, 11]
    assert len(scorer.reference.layers) == 1
    assert scorer.score((x * (x > 0.5)).reshape(-1, 6, 6, 1))["ood"].to_numpy().all()


def test_the_monitor_flags_and_alarms_with_it(world, built, tmp_path):
    source = save(stream([0, 3.0]), tmp_path / "in.parquet")
    output = dataclasses.replace(world, reference=built.path).run(source, tmp_path / "out", "--detector=adversarial")
    clean, strange = output.windows
    assert clean["tests"]["flagged"]["p_value"] > 0.01 > 1e-6 > strange["tests"]["flagged"]["p_value"]
    assert output.story == [("shift", "firing", 1)]
