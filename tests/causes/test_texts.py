"""What alerts say of faulty texts, and how urgent they are."""

import dataclasses
import json

import numpy as np
import pytest

from tests.causes.worlds import WINDOW, WORDS, alerts_of, text_model, texts
from tests.model.onnx_models import mlp
from tu_transforms import Reference
from tu_transforms.drift import cells
from tu_transforms.model.model import Model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model.load(text_model(tmp_path_factory.mktemp("texts")))


@pytest.fixture(scope="module")
def reference(model):
    """The labels are the model's own answers, so that its estimate never falls."""
    held_out = texts(500, 2)
    calibration = {"text": held_out, "label": model.forward(np.array(held_out, object)).predicted_class}
    calibration["label"][:10] ^= 1
    return Reference.fit(model, {"text": texts(500, 1)}, calibration=calibration)


def windows(*changes):
    return [{"text": list(map(change, texts(WINDOW, 10 + seed)))} for seed, change in enumerate(changes)]


def cut(text):
    return text[:40]


def html(text):
    return f"<p>{text}</p>"


@pytest.mark.parametrize(
    ("change", "column", "words"),
    [
        (cut, "text cut-off", "texts are cut off at 40 characters"),
        (html, "text markup", "texts contain HTML markup: 100% of records"),
        (lambda text: text.replace(" ", "%20"), "text encoding", "texts are URL-encoded"),
        (lambda text: "".join(chr(ord(one) + 975) if one != " " else one for one in text), "text script", "Cyrillic"),
        (lambda text: text.replace(" ", ""), "text word length", "spaces are lost"),
        (lambda text: text.replace(" ", " \N{GRINNING FACE} "), "text unknown tokens", "tokenizer does not know"),
    ],
)
def test_a_fault_is_named_and_critical_from_the_first_window(model, reference, change, column, words):
    (alert,) = alerts_of(model, reference, windows(change, change))
    assert (alert["column"], alert["severity"]) == (column, "critical")
    assert words in alert["message"]
    assert not any(word in json.dumps(alert) for word in WORDS if len(word) > 5)


def test_what_the_tokenizer_removes_raises_nothing(model, reference):
    assert alerts_of(model, reference, windows(str, *[lambda text: f" {text.upper()}".ljust(200)] * 3)) == []


def test_one_fault_after_another_has_its_own_alarm_and_ends_the_first(model, reference):
    alerts = alerts_of(model, reference, windows(str, cut, cut, html, html, html, str, str))
    assert [(alert["column"], alert["fires"]) for alert in alerts] == [
        ("text cut-off", True),
        ("text markup", True),
        ("text cut-off", False),
        ("text markup", False),
    ]


def test_no_cap_is_stated_if_some_texts_are_longer(model, reference):
    (window,) = windows(cut)
    window["text"][0] = "a " * 59 + "ab"  # Its length has the same remainder.
    (alert,) = alerts_of(model, reference, [window])
    assert "one and the same length" in alert["message"]


def test_a_fault_in_few_texts_is_a_warning(model, reference):
    stream = windows(*[str] * 4)
    for window in stream:
        window["text"][:10] = map(html, window["text"][:10])
    (alert,) = alerts_of(model, reference, stream, window=2 * WINDOW)
    assert (alert["column"], alert["severity"]) == ("text markup", "warning")
    assert "some texts contain HTML" in alert["message"]


def test_a_text_is_ignored_with_all_its_properties(model):
    columns = Reference.fit(model, {"text": texts(700, 1)}, ignore_column=["text"]).columns
    assert len(columns) > 1 and all(column.is_ignored for column in columns)


def test_a_reference_that_watches_only_the_length_still_names_it(model, reference):
    length = dataclasses.replace(reference.columns[0], key="0/length", trait="")
    impact = reference.impact | {name: reference.impact[name][:1] for name in ("changes", "swaps")}
    calibration = reference.calibration | {name: reference.calibration[name][:, :1] for name in ("cells", "levels")}
    older = dataclasses.replace(reference, impact=impact | {"columns": cells.stored([length])}, calibration=calibration)
    (alert,) = alerts_of(model, older, windows(str, cut))
    assert "`text length` is" in alert["message"]


def counted(record):
    words = record["body"].lower().split()
    return {"x": [words.count(word) / len(words) for word in WORDS[:30]] + [record.get("price", 0)]}


def test_behind_preprocess_a_change_that_the_model_does_not_see_is_a_warning(tmp_path):
    random = np.random.default_rng(0)
    weights = [random.normal(size=shape) for shape in ((31, 8), (8, 2))]
    model = mlp(tmp_path / "m.onnx", weights, [np.zeros(8), np.zeros(2)])
    reference = Reference.fit(model, {"body": texts(1500, 1)}, preprocess=counted)
    stream = [{"body": window["text"]} for window in windows(str, str.upper, str.upper)]
    (alert,) = alerts_of(model, reference, stream, preprocess=counted)
    assert (alert["column"], alert["severity"]) == ("body case", "warning")
    assert "texts in `body` are in upper case" in alert["message"]

    table = {"body": texts(700, 1), "price": random.integers(2, size=700)}
    assert Reference.fit(model, table, preprocess=counted).manifest["watched"] == ["body length", "price"]


def test_a_lasting_fault_does_not_hide_a_smaller_one(model, reference):
    stream = windows(str, *[cut] * 4)
    for window in stream[3:]:
        window["text"][:20] = [cut(html(text)) for text in window["text"][:20]]
    assert [alert["column"] for alert in alerts_of(model, reference, stream)] == ["text cut-off", "text markup"]


def test_a_cap_is_critical_in_a_quiet_hour_of_a_stream_whose_classes_wander(model):
    def hour(index, count, label):
        pool = np.array(texts(1000, index), object)
        chosen = pool[np.argsort(model.forward(pool).predicted_class[: 3 * count // 2] != label, kind="stable")[:count]]
        return [{"text": text, "time": 3600 * (486_000 + index) + place} for place, text in enumerate(chosen)]

    past = [record for index in range(10) for record in hour(index, 300, index % 2)]
    reference = Reference.fit(model, past[::2], calibration=past[1::2], time_column="time")
    quiet = [record | {"text": cut(record["text"])} for index in (10, 11) for record in hour(index, 50, 0)]
    alerts = alerts_of(model, reference, [quiet], window="1h", time_column="time")
    assert [alert["severity"] for alert in alerts if alert["column"] == "text cut-off"] == ["critical"]


def test_a_length_between_the_few_that_were_seen_is_not_unseen(model):
    fixed = [text.replace(" ", "")[: 10 + 4 * (row % 2)].ljust(10, "a") for row, text in enumerate(texts(700, 1))]
    length = Reference.fit(model, {"text": fixed}).columns[0]
    assert length.cells(np.array([12.0]))[0] in cells.INSIDE
