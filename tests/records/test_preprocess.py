"""The user's function, by name or itself, on one record or on a batch."""

import numpy as np
import pyarrow as pa
import pytest

from tu_transforms.errors import SettingsError
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.layout import Layout
from tu_transforms.records.spec import InputSpec


def decoded(function, numbers):
    chunk = Chunk("s", {"n": pa.array(numbers)}, np.arange(len(numbers)))
    return decode(chunk, [InputSpec("x", "float32", (2,))], Layout(conversion=Conversion(preprocess=function)))


def prepare(record):
    return [record["n"], 60 / record["n"]]


def batched(function):
    function.batched = True
    return function


@pytest.mark.parametrize(
    "function",
    [
        prepare,
        batched(lambda records: np.array([prepare(record) for record in records])),
        batched(lambda records: {"x": [prepare(record) for record in records]}),
    ],
)
def test_a_record_that_the_function_fails_on_is_rejected_alone(function):
    batch = decoded(function, range(-10, 30))
    assert list(batch.faults) == [10] and "ZeroDivisionError" in batch.faults[10].reason
    np.testing.assert_allclose(batch.inputs["x"][batch.valid], [[n, 60 / n] for n in range(-10, 30) if n], rtol=1e-6)


def test_a_batched_function_is_called_once():
    sizes = []
    decoded(batched(lambda records: sizes.append(len(records)) or np.ones((len(records), 2))), range(50))
    assert sizes == [50]


def test_a_batched_function_that_drops_a_row_shifts_no_other():
    batch = decoded(batched(lambda records: [prepare(record) for record in records if record["n"]]), [1, 0, 2])
    assert list(batch.faults) == [1] and "one row a record" in batch.faults[1].reason
    assert batch.inputs["x"][2].tolist() == [2, 30]


def test_a_function_and_its_name_are_the_same_to_a_reference():
    stored = Conversion(preprocess=prepare).to_json()
    assert stored == Conversion(preprocess=f"{__name__}:prepare").to_json()
    assert Conversion.stored(stored, prepare).preprocess is prepare
    with pytest.raises(SettingsError, match="decoded is not the function"):
        Conversion.stored(stored, decoded)
