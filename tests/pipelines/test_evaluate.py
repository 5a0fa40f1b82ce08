import json

import numpy as np
import pytest

from tests.support import records, save, table, tu
from tu_pipelines.commands.evaluate import separation


@pytest.fixture
def evaluate(world, tmp_path):
    clean = save(table(records(400, 11)), tmp_path / "clean.parquet")
    return lambda *flags, status=0: tu("evaluate", *world.flags[:4], "--input", clean, *flags, status=status)


def test_every_detector_is_measured_on_every_set(evaluate, tmp_path):
    wild = records(300, 12, shift=4)
    wild[:7, 0] = np.nan
    wild, same = save(table(wild), tmp_path / "wild.parquet"), save(table(records(300, 13)), tmp_path / "a=b.parquet")
    result = json.loads(evaluate("--against", f"wild={wild}", "--against", f"same={same}", "--json").out)
    assert result["clean"] == {"count": 400, "rejected": 0}
    assert result["against"]["wild"] == {"count": 293, "rejected": 7}
    assert list(result["detectors"]) == ["tu", "confidence", "combined"]
    assert result["detectors"]["combined"]["wild"]["auroc"] > 0.99
    assert all(abs(sets["same"]["auroc"] - 0.5) < 0.08 for sets in result["detectors"].values())


def test_paths_of_one_name_are_one_set_in_the_table(evaluate, tmp_path):
    one, other = (save(table(records(50, seed, shift=4)), tmp_path / f"{seed}.parquet") for seed in (1, 2))
    out = evaluate("--against", f"wild={one}", "--against", f"wild={other}").out
    assert "wild: 100 records, 0 rejected" in out
    assert "FPR at 95% TPR" in out


def test_unusable_sets_are_refused(evaluate, tmp_path):
    bad = save(table(records(5, 1) * np.nan), tmp_path / "bad.parquet")
    assert "a name and a path" in evaluate("--against", bad, status=2).err
    assert "no valid record in bad" in evaluate("--against", f"bad={bad}", status=2).err


def test_figures_of_known_scores():
    assert separation(np.arange(100.0), np.arange(100.0) + 50) == pytest.approx({"auroc": 0.875, "fpr_at_95_tpr": 0.45})
    assert separation(np.ones(9), np.ones(4)) == {"auroc": 0.5, "fpr_at_95_tpr": 1.0}
