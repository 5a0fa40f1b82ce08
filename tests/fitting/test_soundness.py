"""No reference is built on records that the model does not work on."""

import numpy as np
import pytest

from tests.fitting.tables import linear, noisy, normal
from tests.support import tu
from tu_transforms import Reference
from tu_transforms.errors import InputError

TABLE = normal(1500)
TRUTH = noisy(TABLE)
KERNEL = [[2], [-1], [0]]


@pytest.fixture
def model(tmp_path):
    return linear(tmp_path / "m.onnx", KERNEL, ending="Sigmoid")


def fit(model, table, **settings):
    return Reference.fit(model, table, calibration=table, **settings)


@pytest.mark.parametrize(
    "broken",
    [TABLE.assign(a=TABLE.a * 900 + 5000), TABLE.assign(a=TABLE.a / 4 + 4), TABLE.assign(a=TABLE.c, b=0, c=TABLE.a)],
    ids=["unscaled", "ranked well all the same", "in another order"],
)
def test_a_model_at_chance_is_refused(model, broken):
    with pytest.raises(InputError, match=r"hardly better than guessing.*`preprocess`.*'a', 'b', 'c'.*`features`"):
        fit(model, broken.assign(label=TRUTH > 0))


@pytest.mark.parametrize("broken", [TABLE.assign(a=TABLE.a * 2000 + 5000), TABLE / 255 + 1], ids=["large", "small"])
def test_one_class_for_all_records_is_refused(model, broken):
    with pytest.raises(InputError, match="very record gets class 1"):
        fit(model, broken)


def test_labels_can_confirm_that_all_records_are_of_one_class(model):
    assert fit(model, (TABLE / 255 + 1).assign(label=1)).fit_counts.tolist() == [0, 1500]


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_model_that_never_predicts_its_rare_class_is_accepted_unless_it_is_out_of_scale(tmp_path, is_labelled):
    model = linear(tmp_path / "m.onnx", [[1], [0], [0]], -4.5, "Sigmoid")
    labels = {"label": np.random.default_rng(2).random(1500) < 1 / (1 + np.exp(4.5 - TABLE.a))} if is_labelled else {}
    assert fit(model, TABLE.assign(**labels)).fit_counts.tolist() == [1500, 0]
    with pytest.raises(InputError, match="`preprocess`"):
        fit(model, TABLE.assign(a=TABLE.a * 3 - 20, **labels))


def test_a_regression_has_to_beat_a_constant(tmp_path):
    model = linear(tmp_path / "m.onnx", KERNEL)
    assert fit(model, TABLE.assign(label=TRUTH)).error_model
    for broken in (TABLE * 50 + 100, TABLE.assign(a=TABLE.c / 9, b=0)):
        with pytest.raises(InputError, match="no better than a constant"):
            fit(model, broken.assign(label=TRUTH))
    with pytest.raises(InputError, match="same prediction"):
        fit(model, TABLE.assign(a=1, b=2), task="regression")


def test_a_model_of_several_labels_is_checked_too(tmp_path):
    model = linear(tmp_path / "m.onnx", np.eye(3), ending="Sigmoid")
    labels = (TABLE > 0).astype(int).to_numpy().tolist()
    assert fit(model, TABLE.assign(label=labels), task="multilabel").task == "multilabel"
    with pytest.raises(InputError, match="hardly better than guessing"):
        fit(model, TABLE.assign(label=labels[::-1]), task="multilabel")
    with pytest.raises(InputError, match="gets the same labels"):
        fit(model, TABLE * 10 + 100, task="multilabel")


def test_the_command_names_its_flags_and_writes_nothing(model, tmp_path):
    (TABLE + 100).to_csv(source := tmp_path / "raw.csv", index=False)
    said = tu("reference", "--model", model, "--input", source, "--output", tmp_path / "ref", status=2).err
    assert "--preprocess" in said
    assert not (tmp_path / "ref").exists()
