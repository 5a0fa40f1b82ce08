"""A regression's estimated mean absolute error, against real labels."""

import functools
import json
import math
from pathlib import Path

import jsonschema
import numpy as np
import pyarrow as pa
import pytest
from sklearn.neural_network import MLPRegressor

from tests.support import START, World, save, tu
from tu_transforms import Monitor, Reference
from tu_transforms.drift import absolute_error
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.errors import InputError
from tu_transforms.model.tensorflow.export import export_mlp
from tu_transforms.records.labels import NO_LABEL, NOT_A_CLASS, to_quantities

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SIZE = 500
SCHEMA = json.loads((Path(__file__).parents[2] / "docs/alert.schema.json").read_text())


def sample(count, seed, lowest=0.0, extra_noise=9.0):
    """The label follows `a`. It is noisy where `b`, which is from `lowest` to 1, is above 0.8."""
    random = np.random.default_rng(seed)
    x = random.uniform([0, lowest, 0], 1, (count, 3)).astype(np.float32)
    return x, 20 * x[:, 0].astype(float) + random.normal(0, 1 + extra_noise * (x[:, 1] > 0.8))


def columns(x, **others):
    return pa.table(dict(zip("abc", x.T, strict=True)) | others)


@functools.cache
def regressor(outputs=1):
    x, y = sample(2000, 0, extra_noise=0)
    y = y if outputs == 1 else np.column_stack([y] * outputs)
    return MLPRegressor(hidden_layer_sizes=(16, 8), learning_rate_init=0.02, max_iter=40, random_state=0).fit(x, y)


def fit(calibration, outputs=1, **settings):
    return Reference.fit(regressor(outputs), columns(sample(2000, 0)[0]), calibration=calibration, **settings)


def real_errors(x, y):
    return np.abs(regressor().predict(x) - y)


@pytest.fixture(scope="module")
def reference():
    x, y = sample(4000, 1)
    return fit(columns(x, label=y))


def test_the_estimate_follows_records_to_where_the_model_errs(reference):
    windows = [*(sample(SIZE, seed) for seed in range(10, 50)), sample(SIZE, 50, 0.6), sample(SIZE, 51, 0.8)]
    monitor = Monitor(regressor(), reference, window=SIZE)
    results = [*(monitor.observe(columns(x)) for x, _ in windows), monitor.close()]
    rows = [row for result in results for row in result.windows]
    real = np.array([real_errors(x, y).mean() for x, y in windows])
    mae, low, high, usual = (np.array([row["estimate"][k] for row in rows]) for k in ("mae", "low", "high", "usual"))
    assert usual == pytest.approx(real_errors(*sample(4000, 1)).mean(), rel=1e-4)
    assert real[-1] > 3 * usual[-1]
    assert mae[-2:] == pytest.approx(real[-2:], rel=0.12)
    covered = (low <= real) & (real <= high)
    assert covered[-2:].all()
    assert covered.mean() >= 0.8
    assert (high - low)[:-2].max() < 0.3 * usual[0]
    (alert,) = (alert for result in results for alert in result.alerts)
    jsonschema.validate(alert, SCHEMA)
    assert alert["data"]["severity"] == "critical"
    assert f"the mean absolute error is estimated at {mae[-2]:.2f} (usually {usual[0]:.2f})" in alert["data"]["message"]
    page = monitor.report().html
    assert "<h2>Mean absolute error</h2>" in page
    assert "<h2>Accuracy</h2>" not in page
    assert f"the estimated mean absolute error was {mae[-1]:.2f} at the highest" in page


def test_errors_that_depend_on_nothing_are_estimated_as_usual():
    x, y = sample(300, 2, extra_noise=0)
    made = fit(columns(x, label=y))
    assert made.calibration["error"] == pytest.approx(made.calibration["real_error"].mean(), rel=0.2)
    monitor = Monitor(regressor(), made, window=SIZE, quantile=0.9)
    (row,) = monitor.observe(columns(sample(SIZE, 3, 0.8)[0])).windows + monitor.close().windows
    assert row["estimate"]["mae"] == pytest.approx(row["estimate"]["usual"], rel=0.1)


def test_trust_spread_and_move(reference):
    tester = reference.tester(AlarmPolicy(window="1h"), "combined", 0.99)
    records = tester.calibration.records
    parts = [np.arange(SIZE), np.flatnonzero(records["error"] > 5), np.flatnonzero(records["error"] > 5)[:1]]
    summaries = reference.summariser.sums(records, parts)
    clean, noisy, lone = (
        functools.partial(absolute_error.estimate, summaries[row], tester.norm(None).strata.whole) for row in range(3)
    )
    usual = clean().usual
    assert [found().has_fallen() for found in (clean, noisy, lone)] == [False, True, False]
    assert noisy(trust=0).mae == usual
    assert noisy(trust=0.5).mae == pytest.approx((usual + noisy().mae) / 2)
    assert clean(spread=2).margin == pytest.approx(math.hypot(clean().margin, 2 * usual * 1.645))
    broken = clean(trust=0, move=10)
    assert broken.mae == pytest.approx(math.hypot(usual, 10))
    assert broken.has_fallen()
    assert broken.margin > 5 * clean().margin


def test_several_outputs_and_missing_labels():
    x, y = sample(400, 4)
    truth = np.column_stack([y, y + 5])
    made = fit(columns(x, label=[*truth[:300].tolist(), *[None] * 100]), outputs=2)
    real = np.abs(regressor(2).predict(x) - truth)[:300].mean()
    assert made.manifest["labels"]["mae"] == pytest.approx(real, rel=1e-4)
    assert np.isnan(made.calibration["real_error"]).sum() == 100
    assert np.isfinite(made.calibration["error"]).all()
    with pytest.raises(InputError, match="400 calibration records have no true value in column 'truth'"):
        fit(columns(x, truth=y), outputs=2, label_column="truth")


def test_other_labels_make_another_reference_and_few_make_no_estimate():
    x, y = sample(400, 4)
    few = np.where(np.arange(400) < 49, y, np.nan)
    made = [fit(columns(x, label=labels)) for labels in (y, y + 0.25, few, ["high"] * 400)]
    assert len({one.id for one in made[:3]}) == 3
    assert [one.error_model is not None for one in made] == [True, True, False, False]


def test_quantities_as_people_store_them():
    labels, found = to_quantities(["1.5", 2, "[3]", "", None, "NA", float("nan"), "high", "inf", [1, 2]], 1)
    assert labels.tolist() == [0] * 3 + [NO_LABEL] * 4 + [NOT_A_CLASS] * 3
    np.testing.assert_array_equal(found[:, 0], [1.5, 2, 3, *[np.nan] * 7])


@pytest.mark.slow
def test_the_commands_with_decimal_commas_and_segments(tmp_path):
    export_mlp(tmp_path / "model", regressor().coefs_, regressor().intercepts_, output="logits")
    x, y = sample(2000, 5)
    y += 6 * (np.arange(2000) % 2)  # One shop has errors that no column explains.
    shops = ["north", "south"] * 1000
    lines = [
        f"{a};{b};{c};{shop};{label}".replace(".", ",") for (a, b, c), shop, label in zip(x, shops, y, strict=True)
    ]
    (tmp_path / "held.csv").write_text("\n".join(["a;b;c;shop;label", *lines]))
    inputs = ["--input", save(columns(sample(2000, 0)[0]), tmp_path / "train.parquet")]
    inputs += ["--calibration", tmp_path / "held.csv", "--segment-by", "shop", "--task", "regression"]
    printed = tu("reference", "--model", tmp_path / "model", *inputs, "--output", tmp_path / "ref").out
    real = real_errors(x, y)
    assert f"error        {real.mean():.2f}, the mean absolute error on 2,000 labelled" in printed
    assert "Note" not in printed
    times = START + np.arange(2000) * 1000
    x, y = sample(2000, 6)
    live = save(columns(x, shop=shops, timestamp=times, label=y), tmp_path / "live.parquet")
    output = World(tmp_path / "model", tmp_path / "ref", None, None).run(live, tmp_path / "out", "--segment-by", "shop")
    found = {row["segment"]: row["estimate"]["mae"] for row in output.windows}
    assert found == pytest.approx({None: real.mean(), "north": real[::2].mean(), "south": real[1::2].mean()}, rel=0.1)
    tu("report", output.path, "--labels", live)
    assert "real, from the labels" in (output.path / "report.html").read_text()
    measured = json.loads(tu("accuracy", output.path, "--labels", live, "--json").out)
    real = real_errors(x, y)
    assert [row["mae"] for row in measured] == pytest.approx([real.mean(), real[::2].mean(), real[1::2].mean()], 1e-4)
    assert "The real mean absolute error is" in tu("accuracy", output.path, "--labels", live).out
