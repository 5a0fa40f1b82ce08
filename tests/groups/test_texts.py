"""Groups among the texts of a classifier, and none in a table."""

import json

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

from tests.causes.worlds import WINDOW, WORDS, alerts_of, text_model, texts
from tu_transforms import Model, Monitor, Reference

TOPIC = sorted(WORDS, key=len)[60:63]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model.load(text_model(tmp_path_factory.mktemp("texts")))


@pytest.fixture(scope="module")
def reference(model):
    return Reference.fit(model, {"text": texts(2000, 1)}, calibration={"text": texts(600, 2)})


def windows(change, members):
    found = [texts(WINDOW, seed) for seed in range(10, 13)]
    return [{"text": [*map(change, own[:members]), *own[members:]]} for own in found]


def test_a_topic_is_told_by_its_words_and_not_by_its_length(model, reference):
    def topical(text):
        return " ".join([*TOPIC * (2 + len(text) % 3), text.split()[0]])

    (alert,) = alerts_of(model, reference, windows(topical, 24))
    (group,) = alert["groups"]
    assert (alert["subject"], alert["severity"]) == ("shift/group=1", "critical")
    assert sorted(group["words"]) == sorted(TOPIC)
    assert all(repr(word) in alert["message"] for word in TOPIC)


def test_copies_of_a_text_are_neither_quoted_nor_called_cut_off(model, reference):
    (alert,) = alerts_of(model, reference, windows(lambda _: " ".join([*WORDS[:9], "swordfish"]), 50))
    assert (alert["severity"], alert["groups"][0]["copies"]) == ("warning", True)
    assert "swordfish" not in json.dumps(alert)


def test_texts_that_share_a_fault_have_only_its_alarm(model, reference):
    alerts = alerts_of(model, reference, windows(lambda text: f"<div><p><b>{text}</b></p></div>" + "<br/>" * 9, 20))
    assert [alert["subject"] for alert in alerts] == ["shift/column=text markup"]


def test_a_table_has_no_groups():
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 300))
    with pytest.warns(match="converged"):
        network = MLPClassifier((8,), max_iter=30, random_state=0).fit(x, x[:, 0] > 0)
    names = [f"c{index}" for index in range(300)]
    reference = Reference.fit(network, dict(zip(names, x.T, strict=True)), features=names)
    monitor = Monitor(network, reference, window="50")
    (row,) = monitor.observe(dict(zip(names, x[[0] * 25 + [1] * 25].T, strict=True))).windows + monitor.close().windows
    assert row["groups"] == []
