"""Models in memory against their own libraries, and models that travel as pickles."""

import pickle
import shutil
import subprocess
import sys
import tempfile
import warnings

import joblib
import numpy as np
import pandas
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.model.onnx_models import mlp
from tests.support import network, records
from tu_transforms import Model, Reference, Scorer
from tu_transforms.errors import InputError, ModelError, RecordError
from tu_transforms.fitting.extraction import extract

NAMES = ["width", "age in years", "price", "größe"]
X = records(7, 0)


def frame(count, seed):
    rows = pandas.DataFrame(records(count, seed)[:, :4].astype(float) * 10 + 1000, columns=NAMES)
    random = np.random.default_rng(seed)
    return rows.assign(colour=random.choice(["red", "blå"], count), floor=random.choice([3, 70], count))


def labels(rows, names):
    return np.array(names)[(rows["price"].rank() * len(names) // (len(rows) + 1)).astype(int)]


def fitted(x, y, *steps, last=MLPClassifier):
    pipeline = make_pipeline(
        *steps, last(hidden_layer_sizes=(8, 6), learning_rate_init=0.03, max_iter=30, random_state=0)
    )
    with warnings.catch_warnings(action="ignore"):
        return pipeline.fit(x, y)


def in_another_process(script, folder):
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("names", [["no", "yes"], ["owl", "cat", "émeu"], [1, 2, 3], [-1, 1], [False, True]])
def test_a_pipeline_finds_its_columns_and_its_labels_in_any_frame(names):
    train, held_out = frame(600, 1), frame(400, 2)
    pipeline = fitted(train[NAMES], labels(train, names), StandardScaler())
    held_out = held_out.assign(label=labels(held_out, names), timestamp=pandas.Timestamp("2025-03-01"))
    reference = Reference.fit(pipeline, train[train.columns[::-1]], calibration=held_out)
    assert reference.manifest["labels"]["accuracy"] == pipeline.score(held_out[NAMES], held_out["label"])
    scorer = Scorer(pipeline, reference)
    assert scorer.model.class_names == tuple(map(str, pipeline.classes_))
    expected = pipeline.predict_proba(held_out[NAMES])
    np.testing.assert_allclose(scorer.model.forward(held_out[NAMES]).outputs, expected, atol=1e-6)
    for given in (held_out[sorted(held_out)], held_out[NAMES].to_numpy()):
        np.testing.assert_allclose(scorer.score(given)["confidence"], expected.max(axis=1), atol=1e-6)


def test_a_reference_of_bare_rows_still_knows_the_columns_by_name():
    train = frame(600, 1)[NAMES]
    pipeline = fitted(train, labels(train, ["a", "b"]), StandardScaler())
    assert Reference.fit(pipeline, train.to_numpy()).manifest == Reference.fit(pipeline, train).manifest
    with pytest.raises(InputError, match="no column 'price'"):
        Reference.fit(pipeline, train.rename(columns={"price": "cost"}))


def test_encoded_and_imputed_columns_are_read_as_the_pipeline_reads_them():
    train = frame(600, 1).assign(unused="text")
    train.loc[::7, "width"] = np.nan
    train.loc[::9, "colour"] = None
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    columns = make_column_transformer((numbers, NAMES), (words, ["colour"]), (OneHotEncoder(), ["floor"]))
    pipeline = fitted(train, labels(train, ["a", "b", "c"]), columns)
    reference = Reference.fit(pipeline, train.drop(columns="unused"))
    assert reference.manifest["fit_records"]["rejected"] == {}
    scorer = Scorer(pipeline, reference)
    np.testing.assert_allclose(scorer.score(train)["confidence"], pipeline.predict_proba(train).max(axis=1), atol=1e-6)
    with pytest.raises(RecordError, match=r"Record 1 .*unknown categories"):
        scorer.score(train[:2].assign(colour=["red", "green"]))


def test_a_pipeline_of_named_columns_is_the_same_model_as_its_export(tmp_path):
    import skl2onnx

    train = frame(1500, 1)[["width", "price", "colour"]].astype({"colour": object})
    columns = make_column_transformer((StandardScaler(), ["width", "price"]), (OneHotEncoder(), ["colour"]))
    pipeline = fitted(train, labels(train, ["a", "b", "c"]), columns)
    reference = Reference.fit(pipeline, train)
    example = train[:1].astype({"width": "float32", "price": "float32"})
    (tmp_path / "m.onnx").write_bytes(skl2onnx.to_onnx(pipeline, example).SerializeToString())
    found = [Scorer(model, reference).score(train)["tu"] for model in (pipeline, tmp_path / "m.onnx")]
    np.testing.assert_allclose(*found, rtol=1e-3)


def test_a_regressor_several_labels_and_texts():
    x = records(400, 1)
    regressor = fitted(x, x[:, :2], last=MLPRegressor)[-1]
    assert Reference.fit(regressor, x).task == "regression"
    np.testing.assert_allclose(Model.load(regressor).forward(X).outputs, regressor.predict(X), atol=1e-5)
    several = fitted(x, x[:, :3] > 0)
    assert Reference.fit(several, x).task == "multilabel"
    np.testing.assert_allclose(Model.load(several).forward(X).outputs, several.predict_proba(X), atol=1e-5)
    texts = [" ".join(row) for row in np.random.default_rng(0).choice(["good", "bad", "old", "new"], (900, 6))]
    reader = fitted(texts, ["good" in text for text in texts], TfidfVectorizer())
    found = Scorer(reader, Reference.fit(reader, texts), quantile=0.9).score(texts[:5])
    np.testing.assert_allclose(found["confidence"], reader.predict_proba(texts[:5]).max(axis=1), atol=1e-6)


def test_the_same_pipeline_is_accepted_in_another_process_and_as_onnx_and_no_other(tmp_path):
    import skl2onnx

    train = frame(1500, 1)[NAMES]
    pipeline = fitted(train, labels(train, ["a", "b"]), StandardScaler())
    reference = Reference.fit(pipeline, train, output=tmp_path / "reference")
    joblib.dump(pipeline, tmp_path / "model.joblib")
    script = "import sys, joblib, tu_transforms as tu; tu.Scorer(joblib.load('model.joblib'), 'reference')\n"
    in_another_process(script + "assert not {'onnx', 'tensorflow'} & set(sys.modules)", tmp_path)
    (tmp_path / "m.onnx").write_bytes(skl2onnx.to_onnx(pipeline, train.to_numpy("float32")).SerializeToString())
    scorer = Scorer(pipeline, reference)
    before = scorer.score(train)
    np.testing.assert_allclose(Scorer(tmp_path / "m.onnx", reference).score(train)["tu"], before["tu"], rtol=1e-3)
    pipeline[0].mean_ += 5
    assert scorer.score(train) == before
    with pytest.raises(ModelError, match="gives other outputs"):
        Scorer(pipeline, reference)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (make_pipeline(StandardScaler(), MLPClassifier()), "is not fitted"),
        (RandomForestClassifier(2).fit(X, X[:, 0] > 0), "RandomForestClassifier has no layers"),
        (len, "is no model"),
    ],
)
def test_what_is_no_trained_network_is_refused(model, words):
    with pytest.raises(ModelError, match=words):
        Reference.fit(model, X)


def test_a_keras_model_is_its_file_and_leaves_nothing_behind(tmp_path, monkeypatch, capsys):
    import keras

    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Dense(8, "relu", name="hidden"),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(3, name="last"),
    ]
    model = keras.Sequential([keras.Input((12,)), *layers])
    model.save(tmp_path / "m.keras")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    reference = Reference.fit(model, records(1500, 1), task="classification")
    assert not [path for path in scratch.iterdir() if "autograph" not in path.name and path.name != "__pycache__"]
    assert capsys.readouterr().out == ""
    assert reference.layers == ("hidden", "last")
    assert reference.id == Reference.fit(tmp_path / "m.keras", records(1500, 1), task="classification").id
    loaded = Scorer(model, reference).model
    ((_, features),) = extract(loaded, {loaded.inputs[0].name: X}, np.arange(len(X)), {})
    np.testing.assert_allclose(features.outputs, model(X), atol=1e-5)


def test_keras_models_with_code_of_their_own_or_with_named_inputs():
    import keras
    import tensorflow as tf

    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.last = keras.layers.Dense(1, "sigmoid")

        def call(self, x):
            return self.last(x * 2)

    own = Own()
    with pytest.raises(ModelError, match="no weights yet"):
        Model.load(own)
    np.testing.assert_allclose(own(X), Model.load(own).forward(X).outputs, atol=1e-6)
    inputs = {"Size": keras.Input((12,), name="Size"), "colour": keras.Input((1,), dtype="string", name="colour")}
    colour = keras.layers.StringLookup(vocabulary=["red"], output_mode="one_hot")(inputs["colour"])
    joined = keras.layers.Concatenate()([keras.layers.Lambda(lambda x: x * 2)(inputs["Size"]), colour])
    named = keras.Model(inputs, keras.layers.Dense(3, "softmax")(joined))
    given = {"Size": X, "colour": np.array([["red"]] * len(X), object)}
    found = pickle.loads(pickle.dumps(Model.load(named))).forward(given).outputs
    np.testing.assert_allclose(
        found, named({"Size": tf.constant(X), "colour": tf.constant(given["colour"])}), atol=1e-6
    )


def test_pickles_work_where_the_files_are_not(world, tmp_path):
    shutil.copytree(world.model, tmp_path / "files/saved")
    onnx = mlp(tmp_path / "files/m.onnx", *network(), save_as_external_data=True, location="w", size_threshold=0)
    saved = Model.load(tmp_path / "files/saved", ["dense_1"])
    x = records(300, 1)
    models = [
        saved,
        Model.load(onnx).with_edges([[0], [1], [2]]),
        Model.load(fitted(x, x[:, 0] > 0), decision_threshold=0.9),
    ]
    expected = [(model.diagrams(X), model.forward(X).logits, len(model.kept_entries)) for model in models]
    (tmp_path / "models").write_bytes(pickle.dumps((models, expected, X)))
    shutil.rmtree(tmp_path / "files")
    script = """
import pickle, numpy
models, expected, x = pickle.load(open("models", "rb"))
models = pickle.loads(pickle.dumps(models))
found = [(model.diagrams(x), model.forward(x).logits, len(model.kept_entries)) for model in models]
numpy.testing.assert_equal(found, expected)
"""
    in_another_process(script, tmp_path)
    with pytest.raises(ModelError, match="is gone"):
        pickle.dumps(saved)


@pytest.mark.parametrize("opening", ["tu.Model.load('m.onnx')", "pickle.load(open('as_for_a_worker', 'rb'))"])
def test_onnx_runtime_loads_with_its_telemetry_off(tmp_path, opening):
    (tmp_path / "as_for_a_worker").write_bytes(pickle.dumps(Model.load(mlp(tmp_path / "m.onnx", *network()))))
    script = f"""
import os, pickle, sys
os.environ["ORT_DISABLE_TELEMETRY"], seen = "", []
def watch(event, about):
    if event == "import" and about[0] == "onnxruntime":
        seen.append(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(watch)
import tu_transforms as tu
{opening}
assert seen == ["1"], seen
"""
    in_another_process(script, tmp_path)
