"""One set of checks that every detector passes, on made-up observations."""

import dataclasses
import functools

import numpy as np
import pytest

from tu_transforms.detectors.combined import Surprise
from tu_transforms.detectors.features import Features
from tu_transforms.detectors.fit import Fitting, doubt
from tu_transforms.detectors.flagger import DETECTORS, Flagger, served
from tu_transforms.detectors.measures import nearest, neighbours
from tu_transforms.errors import SettingsError
from tu_transforms.settings import DetectorSettings

ALL = tuple(DETECTORS)
every_detector = pytest.mark.parametrize("name", ALL)


def observations(count, seed, classes=3, shares=None, spread=1.0, width=16):
    """Clusters, one a class. A wider spread also makes the imagined model less sure."""
    centres = np.random.default_rng(0).normal(0, 2, (classes, width))
    random = np.random.default_rng(seed)
    labels = random.choice(classes, count, p=shares)
    spreads = np.broadcast_to(spread, classes)[labels]
    x = (centres[labels] + random.normal(0, 0.5, (count, width)) * spreads[:, None]).astype(np.float32)
    logits = np.zeros((count, classes), np.float32)
    logits[np.arange(count), labels] = random.uniform(8, 30, count) / spreads
    diagrams = {"a": -np.sort(-np.abs(x)), "b": -np.sort(-50 * np.abs(x[:, :6]))}
    return Features(labels, np.ones(count), logits, diagrams, x, planar=planar(x))


def planar(x):
    """An infinite point for each value."""
    return np.fromiter(np.stack([np.abs(x), np.zeros_like(x)], axis=2), object)


def rows(observed, index):
    diagrams = {layer: found[index] for layer, found in observed.diagrams.items()}
    o = observed
    x = o.embedding[index]
    return Features(o.classes[index], o.confidence[index], o.logits[index], diagrams, x, planar=planar(x))


def rounded(observed):
    """The same records, as another batch size would give them."""
    random = np.random.default_rng(9)

    def moved(x):
        return (x * random.uniform(1 - 1e-6, 1 + 1e-6, x.shape)).astype(np.float32)

    diagrams = {layer: moved(found) for layer, found in observed.diagrams.items()}
    logits, x = moved(observed.logits), moved(observed.embedding)
    return dataclasses.replace(observed, logits=logits, diagrams=diagrams, embedding=x, planar=planar(x))


def fitted(training, pieces=1):
    keys = np.random.default_rng(5).permutation(len(training.classes)).astype(np.uint64)
    whole = Fitting(training, ALL)
    for index in reversed(np.array_split(np.arange(len(keys)), pieces)):
        part = Fitting(training, ALL)
        part.add(rows(training, index), keys[index])
        whole.merge(part)
    return whole.finish()


class Calibrated:
    def __init__(self, training, calibration, pieces=1):
        self.fit = fitted(training, pieces)
        self.calibration = self.fit.measure(calibration, ALL)

    def __call__(self, name, observed, quantile=0.99):
        return Flagger(self.fit, self.calibration, ALL, name, quantile)(self.fit.measure(observed, [name]))


@functools.cache
def usual(training=2000, calibration=3000, pieces=1, **options):
    return Calibrated(observations(training, 1, **options), observations(calibration, 2, **options), pieces)


@every_detector
@pytest.mark.parametrize("index", [slice(None, None, -1), slice(None, None, 7), slice(5, 6)], ids=str)
def test_a_score_does_not_depend_on_the_other_records(name, index):
    observed = observations(200, 3)
    whole, part = usual()(name, observed), usual()(name, rounded(rows(observed, index)))
    np.testing.assert_allclose(part["score"], whole["score"][index], rtol=1e-4, atol=2e-3)
    np.testing.assert_allclose(part["p_value"], whole["p_value"][index], atol=2e-3)


@every_detector
def test_a_fit_does_not_depend_on_its_batches(name):
    observed = observations(200, 3)
    np.testing.assert_allclose(usual(pieces=7)(name, observed)["score"], usual()(name, observed)["score"], atol=1e-3)


@every_detector
@pytest.mark.parametrize(
    ("training", "calibration", "options"),
    [
        (2000, 3000, {}),
        (160, 40, {}),
        (2000, 3000, {"classes": 2}),
        (3000, 2000, {"classes": 1000}),
        (600, 1000, {"width": 400}),
    ],
    ids=["usual", "200 records", "2 classes", "1000 classes", "wide"],
)
def test_clean_records_are_flagged_at_the_stated_rate_and_strange_ones_mostly(name, training, calibration, options):
    score = usual(training, calibration, **options)
    error = np.sqrt(0.05 * 0.95 * (1 / calibration + 1 / 3000))
    assert score(name, observations(3000, 3, **options), 0.95)["ood"].mean() == pytest.approx(0.05, abs=3 * error)
    found = score(name, observations(300, 4, spread=6, **options), 0.95)["ood"].mean()
    assert found > (0.6 if name == "empty" else 0.8)  # One norm for all classes tells less.


@every_detector
@pytest.mark.parametrize("distinct", [1, 2, 10])
def test_tied_records_are_no_outliers_to_themselves(name, distinct):
    tied = rows(observations(distinct, 1), np.arange(500) % distinct)
    score = Calibrated(tied, tied)
    assert score(name, rounded(tied))["p_value"].min() >= 1 / distinct
    assert score(name, observations(50, 4, spread=6))["ood"].all()


@every_detector
@pytest.mark.parametrize("size", [0, 1e29])
def test_extreme_records_have_finite_scores(name, size):
    o = observations(20, 3)
    diagrams = {layer: np.full_like(found, size) for layer, found in o.diagrams.items()}
    logits = np.where(o.logits > 0, size, -np.inf).astype(np.float32)
    x = np.full_like(o.embedding, size)
    extreme = Features(o.classes, o.confidence, logits, diagrams, x, planar=planar(x))
    assert np.isfinite(usual()(name, extreme)["score"]).all()


@every_detector
def test_a_class_never_predicted_in_training_is_scored(name):
    found = usual(shares=(0.5, 0.5, 0))(name, observations(50, 3, shares=(0, 0, 1)))
    assert np.isfinite(found["score"]).all()


@pytest.mark.parametrize("name", [name for name in ALL if name != "adversarial"])  # Its SVM fences off what is rare.
def test_a_rare_class_is_not_flagged_for_being_rare(name):
    score = usual(shares=(0.495, 0.495, 0.01))
    rate = score(name, observations(1000, 3, shares=(0, 0, 1)))["ood"].mean()
    # The paper's scores are left as published, and the closest of few diagrams is far.
    assert rate < (0.5 if name == "nearest" else 0.05)


@pytest.mark.parametrize("share", [0.003, 0.02])
def test_the_default_allows_for_a_rare_class_that_the_model_is_unsure_of(share):
    score = usual(shares=(0.5, 0.5 - share, share), spread=(1, 1, 2))
    assert score(DetectorSettings.detector, observations(1000, 3, shares=(0, 0, 1), spread=2))["ood"].mean() < 0.1
    assert score(DetectorSettings.detector, observations(200, 4, shares=(0, 0, 1), spread=12))["ood"].mean() > 0.9


@pytest.mark.parametrize("classes", [3, 1000])
def test_the_fit_stops_growing(classes, monkeypatch):
    monkeypatch.setattr(nearest, "_VALUES", 22_000)
    monkeypatch.setattr(neighbours, "_IN_ALL", 1000)
    fits = [fitted(observations(count, 1, classes), pieces=3) for count in (6000, 12_000)]
    small, large = (sum(array.size for array in fit.arrays.values()) for fit in fits)
    assert large <= 1.01 * small


def test_nearest_is_the_distance_to_the_closest_diagram_of_the_class():
    training, observed = observations(160, 1), observations(30, 3)
    same_class = observed.classes[:, None] == training.classes
    layers = [
        np.where(same_class, np.sqrt(((found[:, None] - training.diagrams[layer]) ** 2).mean(axis=2)), np.inf).min(1)
        for layer, found in observed.diagrams.items()
    ]
    np.testing.assert_allclose(usual(160, 40)("nearest", observed, 0.9)["score"], np.mean(layers, axis=0), rtol=1e-5)


def test_doubt_is_the_log_odds_against_the_prediction_and_never_saturates():
    logits = np.array([np.log([0.1, 0.6, 0.3]), [0, 900, 0], [0, 901, 0]], np.float32)
    np.testing.assert_allclose(doubt(logits), [np.log(0.4 / 0.6), np.log(2) - 900, np.log(2) - 901], rtol=1e-6)


def test_the_surprise_of_an_exponential_value_is_that_value():
    values = np.array([0.5, 2, 3.9, 8])
    surprise = Surprise(np.random.default_rng(0).exponential(size=50_000), 1e-6)
    np.testing.assert_allclose(surprise(values), values, rtol=0.05)


def test_costly_detectors_are_served_on_request():
    assert served([]) == ("tu", "confidence", "combined")
    assert served(["nearest", "tu", "nearest"]) == (*served([]), "nearest")
    with pytest.raises(SettingsError, match="no detector 'knn'"):
        served(["knn"])


@pytest.mark.parametrize(
    ("name", "quantile", "message"),
    [
        ("nearest", 0.99, "`detectors=nearest`"),
        ("knn", 0.99, "Choose one of tu, "),
        ("tu", 0.9999, "at least 9999 calibration records"),
        ("tu", 1, "between 0 and 1"),
    ],
)
def test_refusals_say_what_to_do(name, quantile, message):
    with pytest.raises(SettingsError, match=message):
        Flagger(usual().fit, usual().calibration, served([]), name, quantile)
