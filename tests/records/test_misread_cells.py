"""Cells that could pass for something else: periods, lists of texts, and bytes that are no text."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import arrow_columns
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.examples import parse_example
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.records.layout import Layout
from tu_transforms.records.memory import as_chunk
from tu_transforms.records.parts import Part
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.times import to_times

X = InputSpec("x", "float32", ())
NOTE = InputSpec("note", "string", ())
TAGS = InputSpec("tags", "string", (None,))


def chunk_of(path):
    return next(Part(str(path)).chunks())


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "D", "2D", "h", "min", "s", "ms"])
def test_a_period_is_the_time_at_which_it_begins(tmp_path, frequency):
    periods = pd.period_range("2025-03-01", periods=3, freq=frequency)
    frame = pd.DataFrame({"x": 1.0, "timestamp": periods})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.set_index("timestamp").to_parquet(tmp_path / "b.parquet")
    wanted = periods.start_time.as_unit("us").asi8.tolist()
    for chunk in (chunk_of(tmp_path / "a.parquet"), chunk_of(tmp_path / "b.parquet"), as_chunk(frame, "x")):
        assert decode(chunk, [X], Layout()).times.tolist() == wanted


def test_a_period_is_read_where_pandas_has_not_told_arrow_of_the_type():
    described = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "H"}'}
    table = pa.table({"t": [24, None]}, pa.schema([pa.field("t", pa.int64(), metadata=described)]))
    assert arrow_columns(table)["t"].to_pylist() == [pd.Timestamp("1970-01-02"), None]


@pytest.mark.parametrize("frequency", ["W", "Q-MAR"])
def test_a_period_of_another_calendar_is_refused(frequency):
    chunk = as_chunk(pd.DataFrame({"t": pd.period_range("2025-03-01", periods=2, freq=frequency)}), "x")
    faults = to_times(chunk.find("t"), "t")[1]
    assert len(faults) == 2 and "pandas period" in faults[0].reason


@pytest.mark.parametrize("write", [json.dumps, list, tuple, np.array, lambda tags: list(np.array(tags))])
def test_lists_of_texts_in_csv_reach_a_model_of_examples_as_from_parquet(tmp_path, write):
    tags = [["a", "b"], ["it's", 'a "c", d', "é"], ["[x]"], []]
    cells = pd.Series([write(one) if one else [] for one in tags])
    pd.DataFrame({"id": range(4), "tags": cells}).to_csv(tmp_path / "a.csv", index=False)
    features = (InputSpec("tags", "string", (None,), required=False), InputSpec("id", "int64", ()))
    batch = decode(chunk_of(tmp_path / "a.csv"), [InputSpec("examples", "string", (), features)], Layout())
    assert not batch.faults
    assert [parse_example(one).get("tags") for one in batch.inputs["examples"]] == [*tags[:2], "[x]", None]


def test_a_cell_that_may_be_a_list_or_a_text_is_rejected_only_where_a_list_fits(tmp_path):
    cells = ["[a, b]", "{a,b}", "[deleted]", '{"a": 1, "b": 2}', "['a', 'b']"]
    pd.DataFrame({"tags": cells, "note": cells}).to_csv(tmp_path / "a.csv", index=False)
    chunk = chunk_of(tmp_path / "a.csv")
    faults = decode(chunk, [TAGS], Layout()).faults
    assert list(faults) == [0, 1] and "may be a list or one text" in faults[0].reason
    batch = decode(chunk, [InputSpec("note", "string", (1,))], Layout())
    assert not batch.faults and batch.inputs["note"].ravel().tolist() == cells
    assert Layout().records(chunk)(4)["tags"] == ["a", "b"]


@pytest.fixture(params=["a.csv", "a.jsonl", "messages"])
def stray(request, tmp_path):
    """Three records. The second has a stray byte in its note, and the third a true U+FFFD."""
    notes = [b"tea", b"caf\xe9", "caf\ufffd".encode()]
    lines = [b'{"x": 1.5, "note": "%s"}' % note for note in notes]
    if request.param == "messages":
        return messages_chunk("topic", lines, range(3), None)
    if request.param == "a.csv":
        lines = [b"\xef\xbb\xbfx,note", *(b"1.5," + note for note in notes)]
    (tmp_path / request.param).write_bytes(b"\n".join(lines))
    return chunk_of(tmp_path / request.param)


def test_a_stray_byte_rejects_its_record_only_if_its_column_is_used(stray):
    batch = decode(stray, [X], Layout())
    assert not batch.faults and batch.inputs["x"].tolist() == [1.5] * 3
    for specs, layout in [([X, NOTE], Layout()), ([X], Layout(segment_column="note")), ([X], Layout(id_column="note"))]:
        faults = decode(stray, specs, layout).faults
        assert list(faults) == [1] and "`encoding`" in faults[1].reason


def test_a_stray_byte_costs_only_a_function_that_reads_its_column(stray):
    for function, rejected in [(lambda record: record["x"], []), (lambda record: len(record["note"]), [1])]:
        assert list(decode(stray, [X], Layout(conversion=Conversion(preprocess=function))).faults) == rejected


def test_a_stray_byte_in_a_text_column_does_not_cost_a_parquet_file(tmp_path):
    notes = pa.array([b"tea", b"caf\xe9"]).view(pa.string())
    pq.write_table(pa.table({"x": [1.5, 2.5], "note": notes}), tmp_path / "a.parquet")
    batch = decode(chunk_of(tmp_path / "a.parquet"), [X], Layout())
    assert not batch.faults and batch.inputs["x"].tolist() == [1.5, 2.5]
