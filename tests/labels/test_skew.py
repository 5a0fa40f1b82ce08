"""Served answers, from scikit-learn itself, against the model that is watched."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import special

from tests.labels import shop
from tests.labels.shop import FEATURES, minute, told
from tu_transforms import Monitor, Reference
from tu_transforms.alarms import skew
from tu_transforms.beam.elements import ElementCoder
from tu_transforms.beam.job import ScoringJob
from tu_transforms.drift.windowing import Windowing
from tu_transforms.records.memory import as_chunk

FORMS = {
    "class": lambda model, x: model.predict(x),
    "class as text": lambda model, x: model.predict(x).astype(str),
    "class as a float": lambda model, x: model.predict(x).astype(float),
    "class as a boolean": lambda model, x: model.predict(x).astype(bool),
    "class in a list": lambda model, x: model.predict(x)[:, None].tolist(),
    "probability": lambda model, x: model.predict_proba(x)[:, 1],
    "rounded probability": lambda model, x: model.predict_proba(x)[:, 1].round(2),
    "probability in 16 bits": lambda model, x: model.predict_proba(x)[:, 1].astype(np.float16).astype(float),
    "confidence": lambda model, x: model.predict_proba(x).max(axis=1).round(3),
    "probabilities": lambda model, x: model.predict_proba(x).tolist(),
    "probabilities as text": lambda model, x: [str(row) for row in model.predict_proba(x).round(4).tolist()],
    "logits": lambda model, x: (np.log(model.predict_proba(x) + 1e-30) + 3).tolist(),
    "by class": lambda model, x: pd.DataFrame(model.predict_proba(x), columns=model.classes_).to_dict("records"),
    "by output": lambda model, x: [{"ms": 0.3, "label": 9, "probabilities": row} for row in model.predict_proba(x)],
    "label and score": lambda model, x: [[{"label": label, "score": 0.5}] for label in model.predict(x).tolist()],
}
CASES = [("even", form) for form in FORMS]
CASES += [("named", form) for form in ("class", "confidence", "probabilities", "by class", "label and score")]
FORMS["first probability"] = lambda model, x: model.predict_proba(x)[:, 0]
CASES += [
    ("fraud", "first probability"),
    ("rare", "probability"),
    ("amount", "class"),
    ("amount", "class in a list"),
    ("amount", "class as text"),
]


def in_float64(model):
    wide = copy.deepcopy(model)
    wide[-1].coefs_ = [kernel.astype(np.float64) for kernel in wide[-1].coefs_]
    return wide


def run(kind, servers, form=FORMS["class"], count=300, **settings):
    monitor = shop.monitor(kind, prediction_column="served", **settings)
    live = [minute(number, count, kind) for number in range(len(servers))]
    answers = [form(server, part[FEATURES].to_numpy(np.float64)) for server, part in zip(servers, live, strict=True)]
    first = monitor.observe(pd.concat(part.assign(served=own) for part, own in zip(live, answers, strict=True)))
    last = monitor.close()
    return first.windows + last.windows, first.alerts + last.alerts


@pytest.mark.parametrize(("kind", "form"), CASES)
def test_an_equal_model_never_pages_and_another_or_one_without_its_scaler_does_at_once(kind, form):
    equal, swapped, unscaled = in_float64(shop.model(kind)), shop.model(kind, seed=1), shop.model(kind)[-1]
    windows, alerts = run(kind, [equal, equal, swapped, swapped, equal, equal, unscaled, equal], FORMS[form], 600)
    shares = [row["skew"] for row in windows]
    assert [share > 0 for share in shares] == [False, False, True, True, False, False, True, False]
    story = told(alerts, "skew")
    assert story[0] == ("skew", "critical", 2) and story[1][1] == "recovered" and story[1][2] in (4, 5)
    assert story[2:] == [("skew", "critical", 6), ("skew", "recovered", 7)] and len(alerts) == 4


def test_the_alert_has_the_true_share_and_ids():
    live = minute(0, 1000)
    served = shop.model()[-1].predict(live[FEATURES].to_numpy())
    differing = live["id"][served != shop.predicted(live)]
    (window,), (alert,) = run("even", [shop.model()[-1]], count=1000)
    assert window["skew"] == alert["data"]["skew"] == pytest.approx(len(differing) / 1000, abs=0.01)
    assert len(alert["data"]["ids"]) == 5 and set(alert["data"]["ids"]) <= set(differing)
    assert repr(alert["data"]["ids"][0]) in alert["data"]["message"]


def test_a_server_that_always_says_one_is_not_taken_for_a_sure_one():
    for value in (1, 1.0):
        (window,), _ = run("even", [None], lambda _, x, value=value: np.full(len(x), value))
        assert window["skew"] > 0.2


def test_a_wrong_label_beside_the_right_probabilities_is_skew():
    def always_zero(model, x):
        return [{"label": 0, "probabilities": row} for row in model.predict_proba(x).tolist()]

    (window,), _ = run("even", [shop.model()], always_zero)
    assert window["skew"] == pytest.approx(shop.predicted(minute(0)).mean(), abs=0.02)


def test_one_odd_answer_is_no_incident_but_small_windows_add_up():
    def one_wrong(model, x):
        return model.predict(x) ^ (np.arange(len(x)) == np.abs(model.predict_proba(x)[:, 0] - 0.5).argmax())

    assert not run("even", [shop.model()] * 8, one_wrong, 1000)[1]
    assert told(run("even", [shop.model()] * 8, one_wrong, 20)[1], "skew") == [("skew", "critical", 2)]


def test_the_decision_threshold_is_the_references():
    built = Reference.fit(shop.model(), shop.records(2000, 1), calibration=shop.records(500, 2), decision_threshold=0.2)
    live = minute(0)
    chances = shop.model().predict_proba(live[FEATURES].to_numpy())[:, 1]
    for served, differs in (
        (chances, False),
        (chances >= 0.2, False),
        (chances >= 0.5, True),
        (special.logit(0.2), True),
    ):
        monitor = Monitor(shop.model(), built, prediction_column="served")
        monitor.observe(live.assign(served=served))
        assert (monitor.close().windows[0]["skew"] > 0) == differs


def test_a_column_that_no_record_has_is_an_alarm_in_a_stream_and_an_error_in_a_file(files, tmp_path):
    monitor = shop.monitor(prediction_column="served")
    alerts = monitor.observe(pd.concat([minute(0), minute(1)])).alerts
    alerts += monitor.observe(minute(2).assign(served=shop.predicted(minute(2)))).alerts + monitor.close().alerts
    assert told(alerts, "skew") == [("skew", "warning", 0), ("skew", "recovered", 2)]
    minute(0).to_csv(tmp_path / "live.csv")
    said = files.monitor(tmp_path / "live.csv", tmp_path / "out", "--prediction-column", "served", status=2).err
    assert "has no column 'served'" in said and "--prediction-column" in said


def test_skew_names_its_segment_outlasts_a_restart_and_can_be_accepted(tmp_path):
    def live(number, broken):
        part = minute(number).assign(site=["north", "south", "west"] * 100)
        return part.assign(served=shop.predicted(part) ^ part["site"].isin(broken))

    settings = {"prediction_column": "served", "segment_by": "site", "output": tmp_path / "out"}
    monitor = shop.monitor(**settings)
    monitor.observe(live(0, ["south"]))
    result = monitor.close()
    assert {row["segment"]: round(row["skew"], 1) for row in result.windows} == {
        None: 0.3,
        "north": 0,
        "south": 1,
        "west": 0,
    }
    assert "in segment 'south'" in result.alerts[0]["data"]["message"]
    monitor = shop.monitor(**settings)
    assert "not the model" in monitor.report().html
    monitor.accept("skew")
    alerts = monitor.observe(pd.concat([live(1, ["south"]), live(2, ["south", "west", "north"])])).alerts
    assert told(alerts + monitor.close().alerts, "skew") == [("skew", "accepted", 1), ("skew", "critical", 2)]


@pytest.mark.parametrize(("answer", "share"), [(int, 0), (lambda label: 1 - label, 1), ("class {}".format, None)])
def test_the_answers_in_a_request_log_are_compared_without_the_flag_if_they_can_be_read(answer, share):
    live = minute(0)
    rows = zip(live[FEATURES].to_numpy().tolist(), shop.predicted(live).tolist(), strict=True)
    log = [{"request": {"instances": [row]}, "response": {"predictions": [answer(label)]}} for row, label in rows]
    result = shop.monitor(window=300).observe(log)
    assert result.windows[0]["skew"] == pytest.approx(share, abs=0.02)
    assert told(result.alerts, "skew") == [("skew", "critical", 0)] * bool(share)


def test_a_cluster_can_send_compared_answers_between_its_steps(files):
    live = minute(0).assign(served=1)
    job = ScoringJob(**files.paths, prediction_column="served")
    (batch,) = job.score([as_chunk(live, "")])
    coder, summariser = ElementCoder(), job.loaded().reference.summariser
    (window,) = coder.decode(coder.encode(batch)).windows(summariser, Windowing.parse("1m"))
    whole = coder.decode(coder.encode(window)).overall
    assert skew.share(whole) == pytest.approx(np.mean(shop.predicted(live) == 0), abs=0.02)
    assert len(whole.examples.skewed) == 5


def test_without_answers_the_field_is_null():
    monitor = shop.monitor()
    monitor.observe(minute(0))
    assert [(row["skew"], row["measured"]) for row in monitor.close().windows] == [(None, None)]
