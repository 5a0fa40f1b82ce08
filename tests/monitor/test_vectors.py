"""Vectors without a model, and models whose output is an embedding."""

import json
import pickle
import subprocess
import sys

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.model import onnx_models
from tests.support import tu
from tu_transforms import BuildReference, Model, Monitor, Reference, Score, Scorer, TuDriftError
from tu_transforms.detectors.features import Features
from tu_transforms.detectors.measures.directions import DirectionFitting, Directions

WIDTH = 24
WINDOW = 200


def vectors(count, seed, *, encoder=0, width=WIDTH):
    """Return unit vectors around ten topics."""
    topics = np.random.default_rng(encoder).normal(size=(10, width))
    random = np.random.default_rng([seed, 1])
    found = topics[random.integers(10, size=count)] + 0.4 * random.normal(size=(count, width))
    return (found / np.linalg.norm(found, axis=1, keepdims=True)).astype(np.float32)


def watch(reference, x, model=None, **settings):
    monitor = Monitor(model, reference, window=str(WINDOW), **settings)
    result, last = monitor.observe(x), monitor.close()
    return result, result.windows + last.windows, result.alerts + last.alerts, monitor


@pytest.fixture(scope="module")
def reference():
    return Reference.fit(None, vectors(1000, 0), calibration=vectors(2000, 1), vector_column="v")


def test_the_search_is_exact_whatever_the_batch():
    train, x = vectors(300, 0) * 3, vectors(600, 1)
    features = Features(np.zeros(300, int), np.ones(300), np.zeros((300, 1)), {}, train)
    fitting = DirectionFitting(features)
    fitting.add(features, np.arange(300))
    search = Directions(fitting.finish())
    centred = [one - train.mean(axis=0) / 3 for one in (x, train / 3)]
    queries, points = (one / np.linalg.norm(one, axis=1, keepdims=True) for one in centred)
    found = search(x)
    np.testing.assert_allclose(found.directions, queries, atol=1e-5)
    np.testing.assert_allclose(found.similarities, np.sort(queries @ points.T)[:, :-6:-1], atol=1e-3)
    assert np.array_equal(search(x[7:8]).similarities, found.similarities[7:8])


def test_a_clean_stream_is_quiet_and_has_no_tu(reference):
    x = vectors(20 * WINDOW, 2).astype(np.float16)
    result, windows, alerts, _ = watch(reference, x)
    assert 0.003 < np.mean(result.scores["ood"].to_numpy()) < 0.02
    assert [row["shifted"] for row in windows] == [False] * 20
    assert not alerts
    for name in ("tu", "tu_layers", "confidence", "predicted_class"):
        assert result.scores[name].null_count == len(x)
    assert windows[0]["tu_quantiles"] == reference.tu_quantiles == {}
    assert set(windows[0]["tests"]) == {"mean_diagram", "distance", "flagged", "invalid", "columns"}
    assert np.array_equal(result.outputs, x)


def test_another_encoder_is_an_alarm_about_vectors(reference):
    result, _, alerts, monitor = watch(reference, vectors(3 * WINDOW, 2, encoder=1))
    data = alerts[0]["data"]
    assert np.mean(result.scores["ood"].to_numpy()) > 0.95
    assert "vectors have shifted" in data["message"]
    assert data["layers"] == data["classes"] == data["columns"] == []
    assert data["vectors"]["distance"] > 1.5 * data["vectors"]["usual_distance"]
    html = monitor.report().html
    assert "The vectors against the reference" in html
    assert "TU over time" not in html


def test_vectors_that_are_no_longer_normalised_are_named_by_their_length(reference):
    x = vectors(3 * WINDOW, 2)
    result, _, alerts, _ = watch(reference, x * np.linspace(4, 6, len(x))[:, None])
    assert [column["name"] for column in alerts[0]["data"]["columns"]] == ["v length"]
    np.testing.assert_allclose(result.scores["score"], Scorer(None, reference).score(x)["score"], atol=1e-5)


def test_a_vector_of_zeros_is_flagged_unless_the_reference_has_such(reference):
    zeros, train = np.zeros((1, WIDTH)), np.vstack([np.zeros((20, WIDTH)), vectors(500, 0)])
    used_to_them = Reference.fit(None, train, calibration=vectors(200, 1), vector_column="v")
    assert [Scorer(None, one).score(zeros)["ood"][0].as_py() for one in (reference, used_to_them)] == [True, False]


def test_a_monitor_goes_on_from_its_output(reference, tmp_path):
    reference.write(tmp_path / "reference")
    x, settings = vectors(WINDOW, 2, encoder=1), {"window": str(WINDOW), "output": tmp_path / "out"}
    first = Monitor(None, tmp_path / "reference", **settings)
    first.observe(x[:50])
    first.stop()
    second = Monitor(None, tmp_path / "reference", **settings)
    windows = second.observe(x[50:]).windows + second.close().windows
    assert [(row["count"], row["shifted"]) for row in windows] == [(WINDOW, True)]


def test_a_shift_in_one_segment_is_found_there():
    sites = np.tile(["a", "b"], 1000)
    reference = Reference.fit(None, {"v": vectors(2000, 0), "site": sites}, vector_column="v", segment_by="site")
    x = np.where((sites == "b")[:, None], vectors(2000, 1, encoder=1), vectors(2000, 1))
    _, windows, _, _ = watch(reference, {"v": x, "site": sites}, segment_by="site")
    assert {(row["segment"], row["shifted"]) for row in windows} == {(None, True), ("a", False), ("b", True)}


def test_a_bad_vector_costs_one_record(reference):
    good = vectors(1, 2)[0].tolist()
    rows = [{"v": good[:3]}, {"v": good}, {"v": [np.nan, *good[1:]]}, {"v": None}, {}, {"v": [1e35] * WIDTH}]
    result, *_ = watch(reference, rows)
    assert len(result.scores) == 1
    assert [row["reason"] for row in result.rejected] == [
        "v: has shape (3,), but must have (24,)",
        "v: NaN is not finite",
        "v: no value",
        "v: no value",
        "v: a number is too large",
    ]


@pytest.mark.parametrize("width", [2, 700])
def test_narrow_and_wide_vectors(width):
    reference = Reference.fit(None, vectors(600, 0, width=width), vector_column="v")
    x = np.vstack([vectors(WINDOW, 1, width=width), -vectors(WINDOW, 1, width=width)])
    assert [row["shifted"] for row in watch(reference, x)[1]] == [False, True]


@pytest.mark.parametrize(
    ("model", "records", "settings", "message"),
    [
        (None, vectors(9, 0), {}, "Give `model`, or `vector_column`"),
        ("model.onnx", vectors(9, 0), {"vector_column": "v"}, "only one of them"),
        (None, vectors(9, 0), {"vector_column": "v", "layers": ["a"]}, "`layers` is for a model"),
        (None, vectors(9, 0), {"vector_column": "v", "detectors": ["nearest"]}, "needs layers"),
        (None, {"w": vectors(9, 0), "id": range(9)}, {"vector_column": "v"}, "no column 'v'"),
        (None, {"v": ["word"] * 9}, {"vector_column": "v"}, "flat list of numbers"),
        (None, np.ones((9, 4097)), {"vector_column": "v"}, "2 to 4,096 numbers"),
    ],
)
def test_a_build_that_cannot_work_says_why(model, records, settings, message):
    with pytest.raises(TuDriftError, match=message):
        Reference.fit(model, records, **settings)


def test_a_reference_of_vectors_takes_no_model_and_no_other_detector(reference):
    with pytest.raises(TuDriftError, match="Leave out `model`"):
        Scorer("model.onnx", reference)
    with pytest.raises(TuDriftError, match="cannot serve tu"):
        Scorer(None, reference, detector="tu")
    scorer, x = Scorer(None, reference), vectors(5, 2)
    assert pickle.loads(pickle.dumps(scorer)).score(x).equals(scorer.score(x))


def test_beam_builds_the_same_reference_and_finds_the_commonest_width(tmp_path):
    rows = [{"v": [1.0, 2.0]}, *({"v": row.tolist()} for row in vectors(700, 0))]
    path = str(tmp_path / "reference")
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | beam.Create(rows) | BuildReference(vector_column="v", output=path)
    assert Reference.read(path).id == Reference.fit(None, rows, vector_column="v").id
    with beam.Pipeline("FnApiRunner") as pipeline:
        scored = pipeline | beam.Create(rows[:3]) | Score(reference=path)
        _ = scored.rejected | beam.Map(json.dumps) | beam.io.WriteToText(str(tmp_path / "out"), shard_name_template="")
    assert json.loads((tmp_path / "out").read_text())["cause"] == "shape"


def test_the_commands_need_no_runtime(tmp_path):
    np.save(tmp_path / "train.npy", vectors(1000, 0))
    (tmp_path / "clean.csv").write_text("id,v\n" + "".join(f'a,"{row.tolist()}"\n' for row in vectors(50, 1)))
    pq.write_table(pa.table({"v": list(vectors(600, 1, encoder=1))}), tmp_path / "new.parquet")
    commands = [
        "reference --vector-column v --input train.npy --output ref",
        "monitor --reference ref --input new.parquet --window 200 --output out",
        "report out --input new.parquet",
        "accept out",
        "evaluate --reference ref --input clean.csv --against new=new.parquet",
    ]
    script = (
        "import sys\nfrom tu_pipelines.cli import tu\n"
        f"for command in {commands}:\n    tu.main(command.split(), standalone_mode=False)\n"
        "print({'tensorflow', 'keras', 'onnx', 'onnxruntime', 'torch'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout.endswith("set()\n"), done.stdout + done.stderr
    assert "vectors have shifted" in done.stdout
    assert "combined      1.000" in done.stdout
    assert pq.read_table(tmp_path / "out" / "scores")["tu"].null_count == 600
    assert "embedding of 24 numbers" in str(tu("inspect", tmp_path / "ref"))


def encoder(path, *, has_layer, scale=1.0):
    weights = {"scale": np.linspace(1, 2, WIDTH) * scale}
    nodes = [("Mul", ["z" if has_layer else "x", "scale"], "y")]
    if has_layer:
        weights["dense.weight"] = np.random.default_rng(0).normal(size=(WIDTH, WIDTH))
        nodes.insert(0, ("MatMul", ["x", "dense.weight"], "z"))
    return onnx_models.graph(path, nodes, weights, ["n", WIDTH])


@pytest.mark.parametrize("has_layer", [True, False])
def test_an_encoder_is_scored_as_its_vectors_are(tmp_path, has_layer):
    path = encoder(tmp_path / "encoder.onnx", has_layer=has_layer)
    model = Model.load(path, task="embedding")
    train, held_out, x = vectors(500, 0), vectors(500, 1), vectors(3 * WINDOW, 2, encoder=1)
    reference = Reference.fit(path, train, calibration=held_out, task="embedding")
    result, _, alerts, monitor = watch(reference, x, path)
    assert np.array_equal(result.outputs, model.forward(x).outputs)
    train, held_out = (model.forward(records).outputs for records in (train, held_out))
    alone = Scorer(None, Reference.fit(None, train, calibration=held_out, vector_column="v"))
    np.testing.assert_allclose(result.scores["score"], alone.score(result.outputs)["score"], atol=1e-4)
    assert result.scores["predicted_class"].null_count == len(x)
    assert result.scores["tu"].null_count == (0 if has_layer else len(x))
    assert "predictions" not in alerts[0]["data"]["message"]
    assert ("TU over time" in monitor.report().html) == has_layer
    assert pickle.loads(pickle.dumps(Scorer(model, reference))).score(x)["score"].equals(result.scores["score"])
    with pytest.raises(TuDriftError, match="other embeddings"):
        Scorer(encoder(tmp_path / "other.onnx", has_layer=has_layer, scale=1.1), reference)
    with pytest.raises(TuDriftError, match="none was given"):
        Scorer(None, reference)


def test_an_output_that_is_not_pooled_is_no_embedding(tmp_path):
    path = onnx_models.graph(tmp_path / "tokens.onnx", [("Relu", ["x"], "y")], {}, ["n", 5, WIDTH])
    with pytest.raises(TuDriftError, match="with its pooling"):
        Model.load(path, task="embedding")
