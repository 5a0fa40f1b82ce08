import json

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier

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
    assert len(tu("select", "--input", source, *flags).out.splitlines()) == 4


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_network_does_not_win_by_having_small_weights(tmp_path):
    def candidate(name, scale, x):
        network = MLPClassifier((8,), max_iter=50, random_state=0).fit(x, x[:, 0] > np.median(x[:, 0]))
        network.coefs_ = [network.coefs_[0] * scale, network.coefs_[1] * scale]
        network.intercepts_ = [network.intercepts_[0] * scale, network.intercepts_[1] * scale**2]
        (tmp_path / f"{name}.onnx").write_bytes(to_onnx(network, x[:1], options={"zipmap": False}).SerializeToString())
        Reference.fit(tmp_path / f"{name}.onnx", x).write(tmp_path / name)
        return f"--candidate={tmp_path / name}.onnx={tmp_path / name}"

    flags = [candidate("foreign", 0.1, records(1000, 1) / 3), candidate("familiar", 1, records(1000, 1))]
    flags += ["--input", save(table(records(300, 2)), tmp_path / "in.parquet"), "--json"]
    for more, first in [([], "familiar"), (["--calibrated"], "familiar"), (["--no-calibrated"], "foreign")]:
        assert json.loads(tu("select", *flags, *more).out)["candidates"][0]["reference"] == str(tmp_path / first)


def test_input_that_fits_no_candidate_is_refused(candidates, tmp_path):
    source = save(table(np.ones((5, 3))), tmp_path / "in.parquet")
    assert "has shape (3,)" in tu("select", "--input", source, *candidates[0], status=2).err
    assert "MODEL=REF" in tu("select", "--input", source, "--candidate", "model", status=2).err
