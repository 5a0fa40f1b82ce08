import json

import numpy as np
import pytest

from tests.support import records, save, table, tu
from tu_transforms import Reference, Scorer


@pytest.fixture(scope="module")
def candidates(world, tmp_path_factory):
    """One model, with a reference from the usual records and another from records twice as large."""
    folder = tmp_path_factory.mktemp("size=2")
    source = save(table(records(1000, 1) * 2), tmp_path_factory.mktemp("large") / "train.parquet")
    tu("reference", "--model", world.model, "--input", source, "--output", folder)
    return [f"--candidate={world.model}={reference}" for reference in (folder, world.reference)], folder


def test_each_segment_gets_the_candidate_that_knows_it(world, candidates, tmp_path):
    flags, large = candidates
    x = np.concatenate([records(300, 5), records(300, 6) * 2])
    x[0] = np.nan
    source = save(table(x, size=["usual"] * 300 + ["large"] * 300), tmp_path / "in.parquet")
    rows = json.loads(tu("select", "--input", source, *flags, "--segment-by", "size", "--json").out)["candidates"]
    assert [row["reference"] for row in rows] == list(map(str, [large, world.reference, world.reference, large]))
    best, scores = rows[2], Scorer(**world.paths).score(x[1:300])["tu"].to_numpy()
    assert (best["segment"], best["count"], best["rejected"]) == ("usual", 299, 1)
    assert best["mean_tu"] == pytest.approx(scores.mean(), rel=1e-4)
    ranks = scores[:, None] > Reference.read(world.reference).calibration["tu"]
    assert best["calibrated"] == pytest.approx(ranks.mean(), abs=0.002)
    assert rows[1]["calibrated"] > 0.9
    ranked = json.loads(tu("select", "--input", source, *flags, "--calibrated", "--json").out)["candidates"]
    assert ranked[0]["calibrated"] < ranked[1]["calibrated"]
    assert len(tu("select", "--input", source, *flags).out.splitlines()) == 4


def test_input_that_fits_no_candidate_is_refused(candidates, tmp_path):
    source = save(table(np.ones((5, 3))), tmp_path / "in.parquet")
    assert "has shape (3,)" in tu("select", "--input", source, *candidates[0], status=2).err
    assert "MODEL=REF" in tu("select", "--input", source, "--candidate", "model", status=2).err
