import os
import shutil

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.oracle import scipy_diagram
from tests.support import network, records, save, stream, table, tu
from tu_transforms import Reference, Scorer, TuDriftError
from tu_transforms.model.tensorflow.export import export_mlp


def build(world, source, output, *flags, status=0):
    return tu("reference", "--model", world.model, "--input", source, "--output", output, *flags, status=status)


def by_the_paper(x):
    """Each record's predicted class and diagrams, with NumPy and SciPy alone."""
    diagrams = []
    for index, (kernel, bias) in enumerate(zip(*network(), strict=True)):
        x = np.maximum(x, 0) if index else x
        diagrams.append(np.array([scipy_diagram(kernel, row) for row in x], np.float64))
        x = x @ kernel + bias
    return x.argmax(axis=1), diagrams


def test_tu_is_equation_one_of_the_paper(world, tmp_path):
    train, live = records(150, 3), stream([0, 1.0], per_minute=30)
    source = save(table(train), tmp_path / "train.parquet")
    build(world, source, tmp_path / "ref", "--calibration", source)
    flags = ["--input", save(live, tmp_path / "live.parquet"), "--output", tmp_path / "out", "--detector", "tu"]
    tu("monitor", "--model", world.model, "--reference", tmp_path / "ref", *flags)

    fitted, fitted_diagrams = by_the_paper(train)

    def uncertainty(x):
        classes, diagrams = by_the_paper(x)
        means = [np.array([d[fitted == k].mean(axis=0) for k in classes]) for d in fitted_diagrams]
        return np.mean([np.sqrt(((d - mean) ** 2).mean(axis=1)) for d, mean in zip(diagrams, means, strict=True)], 0)

    expected = uncertainty(np.array(live["x"].to_pylist()))
    scores = pq.read_table(tmp_path / "out" / "scores").sort_by("position").to_pydict()
    np.testing.assert_allclose(scores["tu"], expected, rtol=1e-4)
    np.testing.assert_allclose([np.mean(list(row.values())) for row in scores["tu_layers"]], expected, rtol=1e-4)
    ranks = (1 + (uncertainty(train)[None] >= expected[:, None]).sum(axis=1)) / 151
    np.testing.assert_allclose(scores["p_value"], ranks)
    assert scores["ood"] == list(ranks <= 0.01)


def test_the_reference_ignores_order_and_files(world, tmp_path):
    x = records(2500, 4)
    build(world, save(table(x), tmp_path / "one.parquet"), tmp_path / "a")
    for index, part in enumerate(np.array_split(np.random.default_rng(0).permutation(x), 7)):
        save(table(part), tmp_path / "many" / f"{index}.parquet", row_group_size=90)
    workers = ["--direct_num_workers", "2", "--direct_running_mode", "multi_threading"]
    said = build(world, tmp_path / "many", tmp_path / "b", *workers).out
    one, other = Reference.read(tmp_path / "a"), Reference.read(tmp_path / "b")
    assert one.id == other.id
    assert one.fit_counts.sum() + one.calibration_counts.sum() == 2500
    assert 400 < one.calibration_counts.sum() < 600
    assert "--calibration" in said
    scores = [Scorer(world.model, reference).score(records(50, 5)) for reference in (one, other)]
    for column in ("tu", "score"):
        np.testing.assert_allclose(scores[0][column], scores[1][column], rtol=1e-3)


def test_pandas_and_duckdb_read_the_means(world):
    frame = pd.read_parquet(world.reference)
    means = frame[frame["name"] == "frechet_mean"]
    assert [len(values) for values in means["values"]] == [35] * 3 + [39] * 3 + [18] * 3
    file = str(world.reference / "reference.parquet")
    assert duckdb.execute("select sum(count) from read_parquet(?) where layer = 'dense_0'", [file]).fetchone() == (
        3000,
    )


@pytest.mark.parametrize("change", ["kernel", "bias", "scale"])
def test_another_model_is_refused_before_any_record_is_read(world, tmp_path, change):
    weights, biases = network()
    weights[0][0, 0] += change == "kernel"
    biases[1] += 0.3 * (change == "bias")
    export_mlp(tmp_path / "other", weights, biases, scale=2 if change == "scale" else 1)
    flags = ["--reference", world.reference, "--input", tmp_path / "absent.csv", "--output", tmp_path / "out"]
    assert "not the model" in tu("monitor", "--model", tmp_path / "other", *flags, status=2).err
    assert not (tmp_path / "out").exists()


def test_the_same_model_exported_again_is_accepted(world, tmp_path):
    export_mlp(tmp_path / "again", *network(), input_name="renamed")
    x = records(5, 6)
    assert Scorer(tmp_path / "again", world.reference).score(x) == Scorer(**world.paths).score(x)


def test_a_subset_of_layers_is_remembered(world, tmp_path):
    build(world, world.train, tmp_path / "ref", "--layers", "dense_2,dense_0")
    assert list(Scorer(world.model, tmp_path / "ref").score(records(1, 6))["tu_layers"][0]) == ["dense_0", "dense_2"]


def test_a_class_never_predicted_gets_the_mean_of_all_records(world, tmp_path):
    x = records(1500, 7)
    predicted = Scorer(**world.paths).score(x)["predicted_class"].to_numpy()
    said = build(world, save(table(x[predicted != 2]), tmp_path / "two.parquet"), tmp_path / "ref").out
    assert "no record was predicted as class 2" in said
    reference = Reference.read(tmp_path / "ref")
    means = reference.fitted.means.diagrams["dense_1"]
    np.testing.assert_allclose(means[2], np.average(means[:2], axis=0, weights=reference.fit_counts[:2]), rtol=1e-5)
    assert np.isfinite(Scorer(world.model, reference).score(x[predicted == 2])["score"]).all()


def test_a_build_that_dies_at_the_last_moment_leaves_the_older_reference(world, tmp_path, monkeypatch):
    shutil.copytree(world.reference, tmp_path / "ref")

    def die(*_):
        raise OSError(5, "killed")

    monkeypatch.setattr(os, "replace", die)
    build(world, world.calibration, tmp_path / "ref", status=2)
    build(world, world.calibration, tmp_path / "new", status=2)
    assert Reference.read(tmp_path / "ref").id == Reference.read(world.reference).id
    with pytest.raises(TuDriftError, match="no reference"):
        Reference.read(tmp_path / "new")


def test_invalid_training_records_are_counted(world, tmp_path):
    x = records(600, 8)
    x[[5, 50], 0] = np.nan
    said = build(world, save(table(x), tmp_path / "train.parquet"), tmp_path / "ref").out
    assert "600 read" in said and "2 rejected" in said and "train.parquet#5: x: NaN" in said


def test_a_data_file_is_not_overwritten(world):
    assert "not a reference" in build(world, world.train, world.calibration, status=2).err


def test_a_newer_format_asks_for_an_upgrade(world, tmp_path):
    stored = pq.read_table(world.reference)
    save(stored.replace_schema_metadata(stored.schema.metadata | {b"tu.format_version": b"99"}), tmp_path / "r.parquet")
    with pytest.raises(TuDriftError, match="Upgrade"):
        Reference.read(tmp_path / "r.parquet")
