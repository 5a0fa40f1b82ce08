"""The estimate against real labels, labels as people store them, and columns behind `--preprocess`."""

import json

import numpy as np
import pyarrow as pa
import pytest

from tests.support import CENTRES, WIDTH, Output, World, save, table, tu
from tu_transforms.records.labels import NO_LABEL, NOT_A_CLASS, to_labels

SIZE = 1000


def labelled(count, seed, shares=None):
    """The clusters overlap, so the model is right about three times in four."""
    random = np.random.default_rng(seed)
    labels = random.choice(3, count, p=shares)
    return (CENTRES[labels] + random.normal(0, 1.5, (count, WIDTH))).astype(np.float32), labels


def build(world, folder, x, *flags, status=0, **columns):
    inputs = ["--input", save(table(labelled(2000, 1)[0]), folder / "train.parquet")]
    inputs += ["--calibration", save(table(x, **columns), folder / "held.parquet")]
    return tu("reference", "--model", world.model, *inputs, "--output", folder / "ref", *flags, status=status)


def test_the_estimate_follows_damage_and_is_not_misled_by_class_shares(world, tmp_path):
    x, y = labelled(4000, 2)
    build(world, tmp_path, x, "--label-column", "truth", truth=y)
    windows = [labelled(SIZE, 3), labelled(SIZE, 4, [0.15, 0.15, 0.7]), *[labelled(SIZE, seed) for seed in (5, 6, 7)]]
    windows[-1][0][:, 0] += 25
    x, y = map(np.concatenate, zip(*windows, strict=True))
    source = save(table(x, label=y), tmp_path / "live.parquet")
    output = World(world.model, tmp_path / "ref", None, None).run(source, tmp_path / "out", "--window", SIZE)
    found = json.loads(tu("accuracy", output.path, "--labels", source, "--json").out)
    real = [row["accuracy"] for row in found]
    assert real[0] - real[-1] > 0.2
    errors = [abs(row["accuracy"] - row["estimate"]["accuracy"]) for row in found]
    assert errors.pop(1) < 0.12  # Confidence shows only a part of what a change in class shares does.
    assert max(errors) < 0.05
    clean, *_, damaged = (row["estimate"] for row in found)
    sampling = np.sqrt(clean["accuracy"] * (1 - clean["accuracy"]) * (1 / SIZE + 1 / 4000))
    assert clean["high"] - clean["low"] == pytest.approx(2 * 1.645 * sampling, rel=0.1)
    assert damaged["low"] < real[-1] < damaged["high"] < damaged["usual"]
    firing = [alert["data"] for alert in output.alerts if alert["type"].endswith("firing")]
    told = [(data["kind"], data["severity"], data["column"]) for data in firing]
    assert told == [("class_mix", "warning", None), ("shift", "critical", "x[0]")]
    (tmp_path / "other.csv").write_text("id,label\nnobody,1\n")
    assert "such as 'nobody'" in tu("accuracy", output.path, "--labels", tmp_path / "other.csv", status=2).err
    (tmp_path / "other.csv").write_text("id,label\nnobody,\n")
    assert "No record has a label" in tu("accuracy", output.path, "--labels", tmp_path / "other.csv", status=2).err


def test_a_harmless_column_that_moves_too_leaves_the_estimate_of_a_fault_alone(world, tmp_path):
    x, y = labelled(4000, 2)
    build(world, tmp_path, x, label=y)
    broken = labelled(4000, 3)[0]
    broken[:, 0] += 3
    imputed = broken.copy()
    imputed[::10, 1] = np.median(x[:, 1])
    source = save(table(np.concatenate([broken, imputed])), tmp_path / "live.parquet")
    alone, both = (
        World(world.model, tmp_path / "ref", None, None).run(source, tmp_path / "out", "--window", 4000).windows
    )
    assert [column["name"] for column in both["columns"]] == ["x[0]", "x[1]"]
    assert both["estimate"]["accuracy"] == pytest.approx(alone["estimate"]["accuracy"], abs=0.01)


def test_labels_that_count_from_one_give_no_estimate(world, tmp_path):
    x, y = labelled(1000, 2)
    assert "are no class from 0 to 2" in build(world, tmp_path, x, label=y + 1).out
    assert (
        "no class from 0 to 2 in column 'y'" in build(world, tmp_path, x, "--label-column", "y", y=y + 1, status=2).err
    )


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (
            pa.array(["1", "0.0", " true", "", "NA", "2", "cat"]),
            [1, 0, 1, NO_LABEL, NO_LABEL, NOT_A_CLASS, NOT_A_CLASS],
        ),
        (np.array([1.0, np.nan, 0.5]), [1, NO_LABEL, NOT_A_CLASS]),
        (pa.array([[0, 1], [1, 0], [1], None, [1, 1]]), [1, 0, 1, NO_LABEL, NOT_A_CLASS]),
    ],
)
def test_labels_as_people_store_them(column, labels):
    assert to_labels(column, 2).tolist() == labels


GIVEN = set()


def prepare(record):
    order = record["order"]
    GIVEN.add((order["kind"], type(order["cents"])))
    return [order["cents"] / 100 + (order["kind"] == "gift"), *record["rest"]]


def test_behind_preprocess_the_users_own_columns_are_named(world, tmp_path):
    def orders(name, count, seed, **changed):
        x, kinds = labelled(count, seed)[0], np.random.default_rng(seed).choice(["gift", "own"], count)
        fields = {"cents": (100 * x[:, 0]).astype(int), "kind": kinds, "unused": np.full(count, seed)} | changed
        order = pa.StructArray.from_arrays(list(fields.values()), list(fields))
        return save(pa.table({"order": order, "rest": x[:, 1:].tolist()}), tmp_path / name)

    shared = ["--model", world.model, "--preprocess", f"{__name__}:prepare"]
    printed = tu("reference", *shared, "--input", orders("train.parquet", 4000, 1), "--output", tmp_path / "ref").out
    assert "watched      order.cents, order.kind\n" in printed
    assert {("gift", int), ("own", int)} == GIVEN
    orders("live/a.parquet", 300, 2), orders("live/b.parquet", 300, 3, cents=np.full(300, 5000))
    flags = ["--reference", tmp_path / "ref", "--input", tmp_path / "live", "--window", 300]
    tu("monitor", *shared, *flags, "--output", tmp_path / "out")
    calm, (column,) = (row["columns"] for row in Output(tmp_path / "out").windows)
    assert (calm, column["name"], column["finding"]) == ([], "order.cents", "range")
    assert column["influence"] > 0.15
