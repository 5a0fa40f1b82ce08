import datetime

import numpy as np
import pyarrow as pa
import pytest

from tu_transforms.errors import InputError
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import Layout
from tu_transforms.records.parts import Part
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.tensors import to_tensor
from tu_transforms.records.times import to_times
from tu_transforms.timestamps import iso

PAIR = InputSpec("x", "float32", (2,))


def read(path, text, spec=PAIR):
    path.write_bytes(text.encode())
    (chunk,) = Part(str(path)).chunks()
    return decode(chunk, [spec], Layout())


@pytest.mark.parametrize("container", [list, pa.array])
def test_a_value_is_never_wrapped_or_rounded(container):
    rows = [[1.0, 255.0], [300.0, 0.0], [0.5, 0.0], [-1.0, 0.0], None, [1.0], [1.0, None]] + [[7.0, 8.0]] * 20
    values, faults = to_tensor(container(rows), InputSpec("x", "uint8", (2,)), "x")
    assert [faults[row].cause for row in sorted(faults)] == ["value"] * 3 + ["missing", "shape", "value"]
    assert values[0].tolist() == [1, 255] and values[7:].tolist() == [[7, 8]] * 20


@pytest.mark.parametrize(("shape", "fits"), [((6,), True), ((2, 3), True), ((2, 3, 1), True), ((3, 2), False)])
def test_a_row_may_be_flat_but_not_transposed(shape, fits):
    _, faults = to_tensor(np.zeros((1, *shape)), InputSpec("x", "float32", (2, 3, 1)), "x")
    assert (not faults) == fits


@pytest.mark.parametrize("container", [list, pa.array])
@pytest.mark.parametrize(
    "value",
    [
        "2024-02-01T10:00:00",
        "2024-02-01 11:00:00+01:00",
        "2024-02-01T10:00:00.000Z",
        "1706781600",
        "2024/2/1 10:00",
        "Thu, 1 Feb 2024 05:00:00 -0500",
        "February 1, 2024 10:00 AM UTC",
        datetime.datetime(2024, 2, 1, 10),
        1706781600.0,
        *(1706781600 * 1000**power for power in range(4)),
    ],
)
def test_one_instant_in_many_spellings(container, value):
    times, faults = to_times(container([value]), "t")
    assert (iso(times[0]), faults) == ("2024-02-01T10:00:00Z", {})


@pytest.mark.parametrize(
    "value",
    ["01/02/2024", "20240201", 202402011000, "Feb 2024", "1 Feb 2024 10:00 CST", "soon", True, float("inf"), [1]],
)
def test_what_is_not_a_time_is_a_fault(value):
    assert to_times([value], "t")[1][0].cause == "time"


def test_ids_stay_as_typed(tmp_path):
    batch = read(tmp_path / "a.csv", "id,a,b\n007,1,2\n12345678901234567890123,3,4\n,5,6\n")
    assert batch.ids.to_pylist() == ["007", "12345678901234567890123", f"{tmp_path}/a.csv#2"]
    batch = read(tmp_path / "a.jsonl", '{"id":"2024-01-01","x":[1,2]}\n{"id":9007199254740993,"x":[1,2.5]}')
    assert batch.ids.to_pylist() == ["2024-01-01", "9007199254740993"]


def test_a_stray_quote_spoils_one_row(tmp_path):
    batch = read(tmp_path / "a.csv", 'id,a,b\n"two\nlines",1,2\n"open,3,4\nc,5,6\nd,7\n')
    assert batch.ids.to_pylist()[::2] == ["two\nlines", "c"]
    assert sorted(batch.faults) == [1, 3]


def test_remembered_columns_settle_their_order():
    chunk = Chunk("s", {"b": [2.0], "extra": [9.0], " A": [1.0]}, np.arange(1), has_schema=True)
    assert decode(chunk, [PAIR], Layout(remembered={"x": ("a", "b")})).inputs["x"].tolist() == [[1, 2]]
    with pytest.raises(InputError, match="no column 'c'"):
        decode(chunk, [PAIR], Layout(remembered={"x": ("a", "c")}))


def test_an_archive_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], object))
    with pytest.raises(InputError, match="could run code"):
        list(Part(str(tmp_path / "a.npz")).chunks())
