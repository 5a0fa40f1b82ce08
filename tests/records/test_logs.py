import base64
import io
import json
import random

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from tests.serving.logs import FORMS, TIME, captured, change, matrix, objects, tensor
from tu_transforms.records.batch import decode, event_times
from tu_transforms.records.chunk import Chunk, arrow_columns
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.examples import serialize
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.records.layout import Layout
from tu_transforms.records.memory import as_chunk
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.times import parse_time
from tu_transforms.records.unpacking import Unpacker

SPECS = [InputSpec("x", "float32", (3,))]
TEXT = [InputSpec("text", "string", ())]
NAMED = {"x": ("x0", "x1", "x2")}
ROWS = [[1.5, 2, 3], [4, 5, 6.5], [7, 8, 9]]
ONE, OTHER, _ = objects(ROWS)


def as_messages(lines):
    values = [line if isinstance(line, bytes | None) else json.dumps(line).encode() for line in lines]
    return messages_chunk("log", values, 10 + np.arange(len(lines)), [5] * len(lines))


def as_table(lines):
    return Chunk("log", arrow_columns(pa.Table.from_pylist(lines)), 10 + np.arange(len(lines)), has_schema=True)


def as_decoded(lines):
    framed = [bytes([0, 0, 0, 0, 1, number]) for number in range(len(lines))]
    return messages_chunk("log", framed, 10 + np.arange(len(lines)), None, decode=lambda value: lines[value[-1]])


def read(lines, specs=SPECS, form=as_messages, **layout):
    layout = Layout(**{"remembered": NAMED if specs is SPECS else {}} | layout)
    return decode(Unpacker(specs, layout)(form(lines)), specs, layout)


def values(batch):
    return next(iter(batch.inputs.values()))[batch.valid].tolist()


@pytest.mark.parametrize("source", [as_messages, as_table, as_decoded, lambda lines: as_chunk(lines, "x")])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_its_records_with_ids_times_and_answers(form, source):
    lines = [FORMS[form](ROWS, [2, 0, 1]), FORMS[form](ROWS[:1], [2])]
    batch = read(lines, form=source)
    assert (batch.faults, values(batch)) == ({}, [*ROWS, ROWS[0]])
    assert batch.ids.to_pylist() == ["q/0", "q/1", "q/2", "q"]
    assert batch.chunk.served == [2, 0, 1, 2]
    assert np.diff(batch.chunk.positions).tolist() == [0, 0, 1]
    assert set(batch.times) == {parse_time(TIME)} and batch.has_own_time.all()
    assert set(event_times(Layout().view(source(lines)), Layout()).times) == {parse_time(TIME)}


@pytest.mark.parametrize("form", FORMS)
def test_a_reference_finds_its_columns_in_each_form(form):
    batch = read([FORMS[form](ROWS, [2, 0, 1])], remembered={}, features=NAMED["x"] if "header" in form else ())
    assert np.sort(values(batch)).tolist() == ROWS


def test_forms_and_ordinary_records_mix():
    batch = read([ONE, *(form(ROWS, [2, 0, 1]) for form in FORMS.values()), b"{", change("c", OTHER)])
    assert values(batch) == [ROWS[0], *ROWS * len(FORMS), ROWS[1]] and len(batch.faults) == 1


def test_a_record_has_its_own_id_or_else_its_requests_or_else_its_place():
    lines = [
        {"id": "q", "instances": [ONE | {"id": 7}, OTHER]},
        {"instances": ROWS[:2]},
        {"instances": ROWS[:1]},
        {"id": ["a", "b"], "instances": ROWS[:2]},
        captured("1,2,3", "0", inferenceId="mine"),
        {"request": {"inputs": [matrix(ROWS[:1])]}, "response": {"id": "made"}},
    ]
    assert read(lines).ids.to_pylist() == ["7", "q/1", "log#11/0", "log#11/1", "log#12", "a", "b", "mine", "made"]
    lines = [{"meta": {"trace": "t"}, "instances": [ONE, OTHER]}]
    assert read(lines, id_column="meta.trace").ids.to_pylist() == ["t/0", "t/1"]


def test_the_fields_of_a_line_hold_for_each_record_that_lacks_them():
    line = {"meta": {"shop": "a"}, "label": 1, "timestamp": 60, "instances": [ONE, OTHER | {"timestamp": 70}]}
    batch = read([line], segment_column="shop")
    assert (batch.segments.to_pylist(), batch.times.tolist()) == (["a", "a"], [60_000_000, 70_000_000])
    assert batch.chunk.find("label") == [1, 1]


@pytest.mark.parametrize("remembered", [{}, NAMED, {"x": ("x",)}])
@pytest.mark.parametrize("others", [{"predictions": [1, 0, 1]}, {"keys": [1, 2, 3]}, {"ms": 1, "status": 200, "n": 3}])
def test_the_other_numbers_of_a_line_are_not_taken_for_features(others, remembered):
    assert values(read([{"instances": ROWS} | others], remembered=remembered)) == ROWS


def test_a_log_that_another_program_has_written_again():
    line = {"REQUEST": json.dumps({"inputs": [matrix(ROWS) | {"shape": ["3", 3.0]}]}), "RESPONSE": "[2, 0, 1]"}
    batch = read([line], form=as_table)
    assert (values(batch), batch.chunk.served) == (ROWS, [2, 0, 1])


def test_an_answer_does_not_stand_in_for_a_feature():
    lacking = read([{"instance": {"x0": 1, "x1": 2}, "prediction": {"x2": 3, "class": 0}}])
    assert list(lacking.faults) == [0]


@pytest.mark.parametrize(
    ("answer", "served"),
    [
        ({"predictions": [[0.25, 0.75], [1, 0]]}, [[0.25, 0.75], [1, 0]]),
        ({"predictions": [[0.25], [1]]}, [0.25, 1]),
        ({"predictions": [{"a": 1, "b": [2]}, {"a": 3, "b": [4]}]}, [{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
        (
            {"outputs": [tensor("label", ["no", "yes"], [2], "BYTES"), tensor("p", [1, 0, 0.25, 0.75], [2, 2])]},
            [{"label": "no", "p": [1, 0]}, {"label": "yes", "p": [0.25, 0.75]}],
        ),
        ({"predictions": [1, 0, 1]}, None),
        ({"outputs": [tensor("p", [1], [10**12])]}, None),
        ({"response": {"error": "busy"}}, None),
        ({"response": 200}, None),
        ({"outputs": [{"name": "label"}, {"name": "p"}]}, None),
        ({"outputs": [{"name": "label"}], "response": {"outputs": [tensor("label", [1, 0], [2])]}}, [1, 0]),
    ],
)
def test_answers_are_divided_among_the_records(answer, served):
    batch = read([{"instances": ROWS[:2]} | answer])
    assert (batch.chunk.served, values(batch)) == (served, ROWS[:2])


def test_answers_to_single_records():
    lines = [captured("1,2,3", text) for text in ("0.25,0.75\n", "cat", 'yes,"[0.1, 0.9]"')]
    lines += [{"instance": ROWS[0], "prediction": [0.25, 0.75]}, {"inputs": ROWS[0], "outputs": [[1, 0]]}]
    assert read(lines).chunk.served == [[0.25, 0.75], "cat", ["yes", [0.1, 0.9]], [0.25, 0.75], [1, 0]]


def test_texts_and_bytes():
    encoded = {"b64": base64.b64encode(b"two").decode()}
    lines = [
        {"instances": ["one", encoded]},
        {"inputs": [tensor("prompt", ["one", "two"], [2, 1], "BYTES")]},
        captured('{"inputs": "one"}', "1", "application/json", "JSON"),
        captured('"two, 007"', "1"),
    ]
    assert values(read(lines, TEXT)) == [b"one", b"two", b"one", b"two", b"one", b"two, 007"]


def test_images():
    file = io.BytesIO()
    Image.new("L", (2, 2), 9).save(file, "png")
    text = base64.b64encode(file.getvalue()).decode()
    lines = [{"instances": [text]}, {"instances": [{"b64": text}, {"image_bytes": {"b64": text}}]}]
    lines.append({"captureData": {"endpointInput": {"data": text, "encoding": "BASE64"}}})
    assert values(read(lines, [InputSpec("pixels", "uint8", (2, 2, 1))])) == [[[[9], [9]], [[9], [9]]]] * 4


def test_serialized_examples():
    example = serialize({"a": np.array(1.5, np.float32)})
    encoded = {"b64": base64.b64encode(example).decode()}
    specs = [InputSpec("examples", "string", (), features=(InputSpec("a", "float32", ()),))]
    batch = read([{"instances": [encoded, {"examples": encoded}]}], specs)
    assert values(batch) == [example] * 2 and batch.chunk.find("a") == [1.5, 1.5]


def test_several_inputs_keep_their_shapes_and_types():
    specs = [InputSpec("grid", "float32", (2, 2)), InputSpec("code", "string", ())]
    inputs = [tensor("code", [7, 8], [2], "INT64"), tensor("grid", [0.5, *range(1, 8)], [2, 2, 2])]
    batch = read([{"inputs": inputs}], specs)
    assert batch.inputs["grid"][1].tolist() == [[4, 5], [6, 7]] and batch.inputs["code"].tolist() == [b"7", b"8"]


def test_a_function_gets_each_record_by_the_names_that_it_used():
    conversion = Conversion(preprocess=lambda record: [record[name] * 2 for name in ("x0", "x1", "x2")])
    lines = [FORMS[form](ROWS[:2], [0, 1]) for form in ("objects", "capture")]
    batch = read(lines, conversion=conversion, remembered={}, is_text=dict.fromkeys(NAMED["x"], False))
    assert values(batch) == [[3, 4, 6], [8, 10, 13]] * 2


@pytest.mark.parametrize("envelope", [lambda event: event, lambda event: {"schema": {}, "payload": event}])
def test_only_a_row_that_is_there_after_a_change_is_a_record(envelope):
    events = [change("d", before=ONE), None, change("r", ONE | {"id": 4}), change("t"), change("u", OTHER, ONE)]
    events.append(change("c", ONE | {"timestamp": 60}))
    batch = read([None, *(event and envelope(event) for event in events), {"schema": None, "payload": None}])
    assert (batch.faults, values(batch)) == ({}, [ROWS[0], ROWS[1], ROWS[0]])
    assert batch.ids.to_pylist() == ["4", "log#15", "log#16"]
    assert batch.times.tolist() == [parse_time(TIME)] * 2 + [60_000_000]
    assert list(read([envelope(change("u", OTHER | {"x1": None}, ONE))]).faults) == [0]


@pytest.mark.parametrize("lines", [[None], [None, change("d", before=ONE)], [change("t")], [b"null"]])
def test_a_chunk_of_deletions_holds_nothing(lines):
    assert not list(Unpacker(SPECS, Layout()).all([as_messages(lines)]))
    assert not len(event_times(Layout().view(as_messages(lines)), Layout()).times)


def test_a_tombstone_among_ordinary_records_is_rejected():
    assert "tombstone" in read([ONE, None]).faults[1].reason


def test_the_paths_into_an_event_still_lead_to_its_columns():
    aliases = {name: f"after.{name}" for name in NAMED["x"]}
    batch = read([change("u", OTHER, ONE)], aliases=aliases, time_column="source.ts_ms", segment_column="table")
    assert (values(batch), batch.segments.to_pylist(), batch.times[0]) == ([ROWS[1]], ["orders"], 1740787200 * 10**6)


def test_debeziums_decimals_are_numbers():
    decimal = {"field": "x0", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    row = {"x0": base64.b64encode((-1250).to_bytes(2, signed=True)).decode(), "x1": {"scale": 1, "value": "GQ=="}}
    line = {"schema": {"fields": [{"field": "after", "fields": [decimal]}]}, "payload": change("c", ONE | row)}
    assert values(read([line])) == [[-12.5, 2.5, 3]]


@pytest.mark.parametrize("bad", [[1, 2], [1, "x", 3], [1, None, 3]])
@pytest.mark.parametrize("form", ["lists", "nested matrix", "split", "vertex", "capture"])
def test_a_bad_record_is_rejected_alone(form, bad):
    batch = read([FORMS[form]([ROWS[0], bad, ROWS[2]], [0, 1, 2])])
    assert (list(batch.faults), values(batch)) == ([1], [ROWS[0], ROWS[2]])


def test_a_rejected_record_is_kept_without_its_request_and_can_be_sent_again():
    line = {"id": "q", "shop": "a", "trace": "t" * 5000, "instances": [ONE | {"x1": "?"}] * 500}
    batch = read([line])
    rejected = [batch.rejection(row, fault) for row, fault in sorted(batch.faults.items())]
    assert len(rejected) == 500 and max(len(row["raw"]) for row in rejected) < 200
    again = read([rejected[7]["raw"].replace('"?"', "2").encode()], segment_column="shop")
    assert (values(again), again.ids.to_pylist(), again.segments.to_pylist()) == ([ROWS[0]], ["q/7"], ["a"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"inputs": [tensor("x", [1, 2, 3], [10**12, 3])]}, "do not fill its shape"),
        ({"inputs": [tensor("x", [], [10**12, 0])]}, "do not fill its shape"),
        ({"inputs": [tensor("x", [1, 2, 3], "3")]}, "whole numbers"),
        ({"inputs": [tensor("x", None, [1, 3])]}, "binary"),
        ({"inputs": [tensor("x0", [1], [1]), tensor("x1", [1, 2], [2])]}, "numbers of rows"),
        ({"inputs": {"x0": [1], "x1": [1, 2], "x2": [1]}}, "numbers of rows"),
        ({"instances": []}, "no record"),
        ({"dataframe_split": {"columns": ["x0"]}}, "must be lists"),
        ({"request": '{"instances": [[1, 2'}, "not JSON"),
        ({"captureData": {"endpointOutput": {}}}, "endpointInput"),
        (captured("1,2,3", "0") | {"captureData": {"endpointInput": {"data": "?", "encoding": "BASE64"}}}, "base64"),
        (change("c"), "no row"),
        ({"id": "q" * 100_000, "instances": ROWS * 300}, "oversized"),
    ],
)
def test_a_request_that_cannot_be_taken_apart_is_one_rejected_row(line, cause):
    batch = read([{"instances": ROWS}, line])
    assert values(batch) == ROWS and len(batch.chunk) == 4
    assert batch.faults[3].cause == "malformed" and cause in batch.faults[3].reason
    assert json.loads(batch.rejection(3, batch.faults[3])["raw"]) == line


@pytest.mark.parametrize("source", [as_messages, as_table])
@pytest.mark.parametrize("is_remembered", [False, True])
@pytest.mark.parametrize(
    ("line", "spec"),
    [
        (ONE | {"instances": ["i-1", "i-2"]}, SPECS[0]),
        (ONE | {"inputs": [{"kind": "web"}, {"kind": "app"}], "outputs": ["a", "b"]}, SPECS[0]),
        (ONE | {"op": "d", "after": "noon", "instance": "host"}, SPECS[0]),
        (ONE | {"op": "c", "source": "web"}, SPECS[0]),
        ({"inputs": ROWS[0]}, SPECS[0]),
        ({"instances": ROWS[0]}, SPECS[0]),
        ({"inputs": {"x": ROWS[0]}}, SPECS[0]),
        ({"inputs": ROWS}, InputSpec("inputs", "float32", (3, 3))),
        ({"request": {"inputs": ROWS}}, InputSpec("inputs", "float32", (None, 3))),
        ({"inputs": ["a", "b"]}, InputSpec("inputs", "string", (None,))),
        ({"body": '{"instances": [1, 2]}'}, InputSpec("body", "string", ())),
    ],
)
def test_an_ordinary_record_with_a_column_of_such_a_name_stays_as_it_is(line, spec, is_remembered, source):
    chunk = source([line, line])
    before = decode(chunk, [spec], Layout())
    layout = Layout(remembered=before.binding if is_remembered else {})
    assert not before.faults and Unpacker([spec], layout)(chunk).columns is chunk.columns


def damaged(value, generator):
    if generator.random() < 0.07:
        return generator.choice([None, -1, 1e400, "", "\ud800", "{", [], [[]], {}, [None], {"name": 1}, True, 10**30])
    if isinstance(value, dict):
        return {name: damaged(item, generator) for name, item in value.items()}
    return [damaged(item, generator) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("specs", [SPECS, TEXT])
def test_no_damage_to_a_request_costs_another(specs):
    generator = random.Random(0)
    good = {"instances": ROWS if specs is SPECS else ["a", "b", "c"]}
    lines = [form(ROWS, [2, 0, 1]) for form in FORMS.values()] + [{"schema": {}, "payload": change("u", ONE, OTHER)}]
    for _ in range(40):
        batch = read([good, *(damaged(line, generator) for line in lines)], specs)
        assert batch.valid[:3].tolist() == [0, 1, 2]
        assert json.dumps([batch.rejection(*fault) for fault in batch.faults.items()], allow_nan=False)
