"""A small table with noisy right answers, and models of it."""

import functools
import json
import warnings
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import skl2onnx
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support import World
from tu_transforms import Monitor, Reference

FEATURES = ["a", "b", "c"]
SCHEMA = json.loads((Path(__file__).parents[2] / "docs/alert.schema.json").read_text())
START = pd.Timestamp("2026-01-05", tz="UTC")


def records(count, seed, kind="even"):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 3))
    value = 2 * x[:, 0] - x[:, 1] + random.normal(0, 0.7, count)
    labels = {
        "even": (value > 0).astype(int),
        "rare": (value > 4.2).astype(int),
        "fraud": np.where(value > 4.2, "fraud", "ok"),
        "named": np.array(["low", "middle", "high"])[np.digitize(value, [-1, 1])],
        "amount": value,
    }
    return pd.DataFrame((x * [10, 1, 3] + [50, 0, 5]).astype(np.float32), columns=FEATURES).assign(label=labels[kind])


def minute(number, count=300, kind="even", seed=0):
    """Return the records of one window, with their labels."""
    times = START + pd.to_timedelta(60_000 * number + np.arange(count) * 60_000 // count, unit="ms")
    ids = [f"r{number}-{place}" for place in range(count)]
    return records(count, [seed, number], kind).assign(id=ids, timestamp=times)


@functools.cache
def model(kind="even", seed=0):
    train = records(4000, 1 + seed, kind)
    network = (MLPRegressor if kind == "amount" else MLPClassifier)(
        hidden_layer_sizes=(16,), learning_rate_init=0.01, max_iter=30, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_pipeline(StandardScaler(), network).fit(train[FEATURES].to_numpy(), train["label"])


@functools.cache
def reference(kind="even", has_labels=True):
    calibration = records(4000, 20, kind)
    calibration = calibration if has_labels else calibration[FEATURES]
    return Reference.fit(model(kind), records(2000, 1, kind)[calibration.columns], calibration=calibration)


def monitor(kind="even", has_labels=True, **settings):
    return Monitor(model(kind), reference(kind, has_labels), **settings)


def predicted(live, kind="even"):
    return model(kind).predict(live[FEATURES].to_numpy())


def saved(folder):
    """Return the even model and its reference as files."""
    exported = skl2onnx.to_onnx(model(), np.zeros((1, 3), np.float32))
    (folder / "model.onnx").write_bytes(exported.SerializeToString())
    Reference.fit(folder / "model.onnx", records(2000, 1), calibration=records(4000, 20), output=folder / "reference")
    return World(folder / "model.onnx", folder / "reference", None, None)


def told(alerts, kind):
    """Return the alerts of a kind as (subject, the severity or `resolved`, the minute of the window)."""
    own = [alert for alert in alerts if alert["data"]["kind"] == kind]
    for alert in own:
        jsonschema.validate(json.loads(json.dumps(alert, allow_nan=False)), SCHEMA)
    return [
        (alert["subject"], alert["data"].get("reason", alert["data"]["severity"]), _place(alert["data"]["window"]))
        for alert in own
    ]


def _place(window):
    return window["first"] if window["start"] is None else (pd.Timestamp(window["start"]) - START).seconds // 60
