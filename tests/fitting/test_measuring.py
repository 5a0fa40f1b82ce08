import hashlib

import numpy as np
import pytest

from tu_transforms.drift import shapes
from tu_transforms.drift.cells import Column
from tu_transforms.fitting.watching.measuring import ColumnMeasures
from tu_transforms.records.batch import content_hashes


def columns_and_values(seed):
    """Columns of every kind, and values on, beside and far from each of their edges and levels."""
    random = np.random.default_rng(seed)
    plain = np.float32(random.normal(50, 3, 3000))
    columns = [
        Column.of_numbers("plain", "0/0", plain),
        Column.of_texts("text", "0/1", random.choice(np.array(["a", "b"], object), 3000)),
        Column.of_numbers("lumped", "0/2", np.where(plain < 50, 0, plain)),
        Column.of_numbers("few", "0/3", random.choice(np.float32([0.33, 0.5, 1]), 3000)),
        Column.of_numbers("constant", "0/4", np.zeros(3000)),
        Column.of_codes("codes", "0/5", np.float32(random.integers(0, 300, 3000))),
        Column.of_codes("no codes", "0/6", np.float32([np.nan])),
        Column.of_remainders("cyclic", "0/7"),
    ]
    values = {"0/1": random.choice(np.array(["a", b"b", "c", "", None], object), 5000)}
    values["0/7"] = np.float32(random.integers(0, 100, 5000))
    for column in columns[:1] + columns[2:-1]:
        points = np.float32([*(column.edges or ()), *column.levels, 0])
        near = [points + step for step in (0, 1e-5, -1e-5, 0.004, -0.004, 0.3)]
        near += [np.nextafter(points, np.float32(end)) for end in (np.inf, -np.inf)]
        values[column.key] = random.choice(np.concatenate(near), 5000)
        values[column.key][:5] = [np.nan, np.inf, -np.inf, 3e38, -3e38]
    return columns, values


@pytest.mark.parametrize("seed", range(3))
def test_columns_measured_together_give_what_each_gives_alone(seed):
    columns, values = columns_and_values(seed)
    measures = ColumnMeasures(columns)(values)
    fingerprint = np.zeros(5000, np.uint64)
    for column, cells, levels in zip(columns, measures["cells"].T, measures["levels"].T, strict=True):
        own = values[column.key]
        assert cells.tolist() == column.cells(own).tolist(), column.name
        exact = shapes.to_levels(own, shapes.scale_of(column)) if column.is_ordered else np.zeros(5000)
        assert levels.tolist() == np.rint(8 * exact).clip(-127, 127).tolist(), column.name
        # Saved samples were drawn by these fingerprints, so they may not change.
        fingerprint *= np.uint64(1_000_003)
        fingerprint += cells if column.is_text else np.nan_to_num(own).view(np.uint32)
    assert measures["fingerprint"].tolist() == fingerprint.tolist()
    assert set(measures["unseen/0/1"]) == {"", "c"}


def test_texts_alone_are_measured():
    columns, values = columns_and_values(0)
    measures = ColumnMeasures(columns[1:2])(values)
    assert measures["cells"][:, 0].tolist() == columns[1].cells(values["0/1"]).tolist()
    assert not measures["levels"].any()


def test_a_content_hash_is_that_of_a_records_bytes():
    inputs = {"b": np.array(["x", "yz", ""], object), "a": np.asfortranarray(np.float32([[1, 0], [0, 0], [2, 3]]))}
    rows = np.array([2, 1])
    contents = [inputs["a"][row].tobytes() + inputs["b"][row].encode() + b"\0" for row in rows]
    expected = [int.from_bytes(hashlib.sha256(content).digest()[:8], "little") for content in contents]
    assert content_hashes(inputs, rows).tolist() == expected
    assert not len(content_hashes(inputs, rows[:0]))
