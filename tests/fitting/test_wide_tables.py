"""Of more columns than can be watched, those that matter most are."""

import numpy as np

from tests.fitting.tables import normal
from tests.model.onnx_models import mlp
from tests.support import tu
from tu_transforms import Reference

NAMES = [f"c{number}" for number in range(260)]
IDLE = ["c3", "c100", "c200", "c257"]


def model_at(path):
    """It makes a hundredth as much of the idle columns as of the others."""
    kernel = np.where(np.isin(NAMES, IDLE), 0.001, 0.1)[:, None] * [1, -1]
    return mlp(path, [kernel], [np.zeros(2)])


def test_the_idle_columns_are_left_out_and_named(tmp_path):
    table = normal(300, columns=NAMES).assign(c259=np.arange(300) < 3)
    table.to_parquet(source := tmp_path / "wide.parquet")
    model = model_at(tmp_path / "m.onnx")
    said = tu("reference", "--model", model, "--input", source, "--output", tmp_path / "ref").out
    assert f"  left out     {', '.join(IDLE)}\n" in said
    reference = Reference.read(tmp_path / "ref")
    assert [column.name for column in reference.columns] == [name for name in NAMES if name not in IDLE]
    assert "without the columns 'c3', 'c100'" in repr(reference)


def test_the_same_holds_behind_a_function(tmp_path, monkeypatch):
    monkeypatch.setattr("tu_transforms.fitting.watching.columns.MAX_COLUMNS", 2)
    model = mlp(tmp_path / "m.onnx", [np.array([[1.0, -1], [1, -1], [1, -1]])], [np.zeros(2)])
    reference = Reference.fit(model, normal(300), preprocess=lambda row: [row["a"] / 100, row["b"], row["c"]])
    assert reference.manifest["unwatched"] == ["a"]
