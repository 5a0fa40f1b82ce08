"""A column may have gaps if the model fills them."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tests.fitting.tables import normal
from tests.model.onnx_models import graph
from tu_transforms import BuildReference, Reference, Scorer
from tu_transforms.errors import RecordError

TABLE = normal(600)
GAPPY = TABLE.assign(c=TABLE.c.mask(np.arange(600) % 24 != 1))
WEIGHTS = {"w": [[1.0, -1], [1, 0], [0, 1]], "v": np.eye(2), "zero": [0.0]}
TAIL = [("MatMul", ["h", "v"], "z"), ("Softmax", ["z"], "y")]


@pytest.fixture
def model(tmp_path):
    """It takes 0 for a gap in its last column."""
    filling = [("IsNaN", ["x"], "gap"), ("And", ["gap", "last"], "fill"), ("Where", ["fill", "zero", "x"], "full")]
    weights = WEIGHTS | {"last": [False, False, True]}
    return graph(tmp_path / "m.onnx", [*filling, ("MatMul", ["full", "w"], "h"), *TAIL], weights, ["n", 3])


def test_gaps_reach_the_model_only_where_it_fills_them(model):
    reference = Reference.fit(model, GAPPY)
    assert reference.fit_counts.sum() + reference.calibration_counts.sum() == 600
    scorer = Scorer(model, reference)
    expected = scorer.score([{"a": 1, "b": 2, "c": 0}])["tu"]
    for record in ([{"a": 1, "b": 2, "c": None}], [{"a": 1, "b": 2}], np.array([[1, 2, np.nan]])):
        assert scorer.score(record)["tu"] == expected
    with pytest.raises(RecordError, match="b: no value"):
        scorer.score([{"a": 1, "b": None, "c": 0}])


def test_a_pipeline_asks_the_model_too(model, tmp_path):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        _ = pipeline | beam.Create(GAPPY.to_dict("records")) | BuildReference(model=model, output=tmp_path / "ref")
    assert Reference.read(tmp_path / "ref").manifest == Reference.fit(model, GAPPY).manifest


def test_a_gap_that_is_lost_behind_a_layer_is_not_filled(tmp_path):
    losing = [("MatMul", ["x", "w"], "p"), ("IsNaN", ["p"], "gap"), ("Where", ["gap", "zero", "p"], "h")]
    model = graph(tmp_path / "m.onnx", [*losing, *TAIL], WEIGHTS, ["n", 3])
    scorer = Scorer(model, Reference.fit(model, TABLE, layers=["dense_1"]))
    with pytest.raises(RecordError, match="c: no value"):
        scorer.score([{"a": 1, "b": 2, "c": None}])
