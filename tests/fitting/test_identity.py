"""A reference knows its model and its function again, and holds no record to do so."""

import copy
import datetime
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.fitting.tables import linear, noisy, normal
from tests.support import tu
from tu_transforms import Reference, Scorer
from tu_transforms.drift.cells import UNSEEN
from tu_transforms.errors import ModelError, SettingsError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TABLE = normal(1200)
PEOPLE = [f"person{number % 150:03}@example.org" for number in range(1200)]


def network():
    return MLPClassifier((8,), learning_rate_init=0.02, max_iter=15, random_state=0)


def contents(reference):
    """Return all the numbers and all the text of a reference's file."""
    rows = reference._rows()
    numbers = np.concatenate([row.array.ravel().astype("f4") for row in rows if row.array.dtype.kind == "f"])
    texts = [item.decode() for row in rows if row.array.dtype == object for item in row.array.flat]
    return numbers, json.dumps(reference.manifest) + "".join(texts)


@pytest.fixture
def model(tmp_path):
    return linear(tmp_path / "m.onnx", [[2], [-1], [0.1]], ending="Sigmoid")


@pytest.fixture(scope="module")
def orders():
    table = (TABLE * 900 + 5000).assign(who=PEOPLE, kind=["gift", "own"] * 600)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((numbers, ["a", "b", "c"]), (encoder, ["kind"]))
    return make_pipeline(steps, network()).fit(table, noisy(TABLE) > 0), table


def test_it_holds_no_value_of_a_record_and_no_rejected_one(model):
    table = TABLE.astype({"c": object})
    table.loc[3, "c"] = "Jane Doe"
    reference = Reference.fit(model, table)
    numbers, text = contents(reference)
    assert np.isin(TABLE, numbers).sum(axis=1).max() < 2
    assert "Jane" not in text
    assert reference.manifest["fit_records"]["examples"] == ["input#3: c: a value cannot be used"]


def test_texts_that_are_records_are_known_but_not_held():
    texts = [f"the {mood} film number {number}" for number in range(20) for mood in ("good", "bad")] * 20
    reader = make_pipeline(TfidfVectorizer(), network()).fit(texts, ["good" in text for text in texts])
    reference = Reference.fit(reader, texts, calibration=texts)
    assert "film number" not in contents(reference)[1]
    cells = reference.columns[0].cells(np.array([texts[0], texts[1].encode(), "a new text"], object))
    assert (cells == UNSEEN).tolist() == [False, False, True]


@pytest.mark.parametrize("part", ["scaler", "imputer", "encoder"])
def test_a_change_before_the_first_layer_is_noticed(orders, part):
    pipeline, table = orders
    reference, other = Reference.fit(pipeline, table), copy.deepcopy(pipeline)
    Scorer(other, reference)
    (_, (imputer, scaler), _), (_, encoder, _), *_ = other[0].transformers_
    if part == "scaler":
        scaler.mean_[0] += 90
    elif part == "imputer":
        imputer.statistics_[0] = 0
    else:
        encoder.categories_[0] = encoder.categories_[0][::-1]
    with pytest.raises(ModelError, match="not the model"):
        Scorer(other, reference)


SCALER = {"mean": 0.0, "gift": 0.5}


def prepare(record):
    hour = datetime.datetime.fromisoformat(record["sent"]).hour + record["day"].weekday()
    last = len(record["who"].partition("@")[0]) + hour
    return [record["a"] - SCALER["mean"], record["b"] + SCALER["gift"] * (record["kind"] == "gift"), last / 30]


@pytest.fixture
def prepared(model):
    sent = pd.date_range("2025-03-01", periods=1200, freq="min")
    table = TABLE.assign(who=PEOPLE, kind=["gift", "own"] * 600, sent=sent.astype(str), day=sent.date, illness="gout")
    return Reference.fit(model, table, preprocess=prepare)


@pytest.mark.parametrize("name", SCALER)
def test_a_change_of_what_the_function_uses_is_noticed(model, prepared, monkeypatch, name):
    monkeypatch.setitem(SCALER, name, 0.01)
    with pytest.raises(SettingsError, match=r"gives other values.*scaler"):
        Scorer(model, prepared, preprocess=prepare)


def test_a_function_may_be_rewritten(model, prepared):
    def batched(records):
        return {"x": np.float32([prepare(record) for record in records])}

    batched.batched = True
    assert Scorer(model, prepared, preprocess=batched).reference is prepared


def test_the_records_that_a_function_is_tried_on_are_made_up(prepared):
    text = contents(prepared)[1]
    assert "gift" in text
    assert not [secret for secret in ("person", "example.org", "gout", "2025-03") if secret in text]
    tried = [json.loads(json.loads(trial)["record"])["a"] for trial in prepared.probes["preprocess"]]
    assert len(tried) > 50 and not np.isin(np.float32(tried), TABLE.a).any()


def test_a_function_of_images_is_tried_too(model):
    def means(record):
        return (record["image"].mean(axis=(0, 1)) - 127.5) / 9 + SCALER["mean"]

    images = np.random.default_rng(0).integers(256, size=(700, 8, 8, 3), dtype=np.uint8)
    reference = Reference.fit(model, {"image": images}, preprocess=means)
    Scorer(model, reference, preprocess=lambda record: means(record))
    with pytest.raises(SettingsError, match="gives other values"):
        Scorer(model, reference, preprocess=lambda record: means(record)[::-1])


def test_a_function_that_takes_only_real_records_is_known_by_its_source(model, tmp_path):
    known = dict(zip(PEOPLE, TABLE.to_numpy(), strict=True))

    def look_up(record):
        return known[record["who"]]

    reference = Reference.fit(model, {"who": PEOPLE}, preprocess=look_up, output=tmp_path / "ref")
    Scorer(model, reference, preprocess=look_up)
    with pytest.raises(SettingsError, match="is not the function"):
        Scorer(model, reference, preprocess=prepare)
    assert "only its source is checked" in tu("inspect", tmp_path / "ref").out
