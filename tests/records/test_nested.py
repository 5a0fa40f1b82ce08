import json

import numpy as np
import pyarrow as pa
import pytest

from tu_transforms.errors import InputError
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk, arrow_columns, row_columns
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.records.layout import Layout
from tu_transforms.records.spec import InputSpec

SPECS = [InputSpec("x", "float32", (2,))]
LAYOUT = Layout(features=("amount", "age"), segment_column="country")


def event(amount, **more):
    user = {"id": "u7", "age": 30, "address": {"country": "fr"}}
    return {"meta": {"timestamp": 60}, "payload": {"txn": {"Amount": amount}, "user": user}, **more}


def as_messages(events, times=None):
    return messages_chunk("log", [json.dumps(row).encode() for row in events], range(len(events)), times)


def as_table(events):
    return Chunk("file", arrow_columns(pa.Table.from_pylist(events)), np.arange(len(events)), has_schema=True)


def as_rows(events):
    return Chunk("rows", row_columns(events), np.arange(len(events)))


def as_flattened(events):
    return as_table(pa.Table.from_pylist(events).flatten().flatten().flatten().to_pylist())


@pytest.mark.parametrize("form", [as_messages, as_table, as_rows, as_flattened])
def test_a_nested_column_is_found_by_its_last_name(form):
    batch = decode(chunk := form([event(1.5), event(2.5)]), SPECS, LAYOUT, needs_time=True)
    assert (batch.faults, batch.inputs["x"].tolist()) == ({}, [[1.5, 30], [2.5, 30]])
    assert (batch.segments.to_pylist(), batch.times.tolist()) == (["fr", "fr"], [60_000_000] * 2)
    assert batch.ids.to_pylist() == [f"{chunk.source}#0", f"{chunk.source}#1"]


def test_a_message_keeps_its_own_time_over_a_nested_one():
    assert decode(as_messages([event(1.5)], [7]), SPECS, LAYOUT).times.tolist() == [7]


def test_a_name_in_two_places_is_refused_with_both_and_a_path_settles_it():
    chunk = as_table([event(1.5, refund={"amount": 9})])
    with pytest.raises(InputError, match=r"'payload\.txn\.Amount', 'refund\.amount'"):
        decode(chunk, SPECS, LAYOUT)
    chosen = Layout(features=LAYOUT.features, aliases={"amount": "refund.amount"})
    assert decode(chunk, SPECS, chosen).inputs["x"].tolist() == [[9, 30]]


def test_an_odd_record_does_not_cost_its_neighbours():
    batch = decode(
        as_messages([event(1.5), event(2.5, refund={"amount": 9}), event(3.5) | {"amount": 4}]), SPECS, LAYOUT
    )
    assert (list(batch.faults), batch.inputs["x"][batch.valid, 0].tolist()) == ([1], [1.5, 4])
