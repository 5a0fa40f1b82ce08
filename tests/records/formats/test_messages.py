import json
import random
import struct

import pyarrow as pa
import pytest

from tu_transforms.records.batch import decode
from tu_transforms.records.formats import messages
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.records.layout import Layout
from tu_transforms.records.limits import KEPT_BYTES
from tu_transforms.records.spec import InputSpec


def field(number, body):
    assert len(body) < 128
    return bytes([number << 3 | 2, len(body)]) + body


def example(name=b"a"):
    features = {b"x": field(2, field(1, struct.pack("<2f", 1, 2.5))), b"n": field(3, field(1, b"\7"))}
    features[b"id"] = field(1, field(1, name))
    return field(1, b"".join(field(1, field(1, key) + field(2, value)) for key, value in features.items()))


def chunk_of(values):
    return messages_chunk("s", values, range(len(values)), [5] * len(values))


def test_json_takes_the_arrow_path():
    chunk = chunk_of([b'{"x": [1, 2]}', b'{"x": [3, 4]}\n'])
    assert isinstance(chunk.columns["x"], pa.Array) and chunk.message_times.tolist() == [5, 5]


def test_examples_and_json_mix():
    chunk = chunk_of([example(), b'\n{\n  "x": [3, 4],\n  "id": "b"\n}\n'])
    assert chunk.columns == {"x": [[1, 2.5], [3, 4]], "n": [7, None], "id": ["a", "b"]}


def test_an_example_that_looks_like_json():
    value = example(b"}" * (ord("{") - example(b"")[1]))
    assert value.startswith(b"\n{") and value.endswith(b"}")
    assert chunk_of([value]).columns["n"] == [7]


def test_bad_messages_keep_their_rows(monkeypatch):
    monkeypatch.setattr(messages, "MAX_MESSAGE_BYTES", 100_000)
    values = [None, b"", b"\xff", b"[1]", b"\n\5ab", b"{" * 200_000, b"[" * 90_000, b'{"x": 1}']
    chunk = chunk_of(values)
    for row, word in enumerate(["tombstone", "empty", "neither", "list", "tf.Example", "oversized", "neither"]):
        assert chunk.faults[row].cause == "malformed" and word in chunk.faults[row].reason
    assert chunk.columns["x"][7] == 1 and len(chunk.raw[5]) == KEPT_BYTES


def test_damaged_examples_never_raise():
    generator = random.Random(0)
    values = [
        bytes(b if generator.random() > 0.05 else generator.randrange(256) for b in example()) for _ in range(500)
    ]
    assert len(chunk_of(values)) == 500


GOOD = [
    json.dumps({"id": f"r{n}", "timestamp": 1740832205 + n, "x": [n, 0.5], "y": n / 2}).encode() for n in range(200)
]
ODD = [None, b"{", b'{"x": }', b'{"ping": 1}', b'{"x": [1], "y": "no"}', b'{"x": [1, 2], "y": "3", "id": 7}', example()]


@pytest.mark.parametrize("odd", ODD[:4])
@pytest.mark.parametrize("row", [0, 77, 199])
def test_a_bad_message_leaves_the_others_in_arrow(odd, row):
    chunk = chunk_of([*GOOD[:row], odd, *GOOD[row + 1 :]])
    assert all(isinstance(chunk.columns[name], pa.Array) for name in ("id", "timestamp", "x", "y"))


@pytest.mark.parametrize("seed", range(20))
def test_a_message_decodes_among_others_as_it_does_alone(seed):
    generator = random.Random(seed)
    values = list(GOOD)
    for row in generator.sample(range(len(values)), 1 + seed % 8):
        values[row] = generator.choice(ODD)
    specs = [InputSpec("x", "float32", (2,)), InputSpec("y", "float32", ())]
    together = decode(chunk_of(values), specs, Layout())
    for row, value in enumerate(values):
        alone = decode(messages_chunk("s", [value], [row], [5]), specs, Layout())
        assert (together.ids[row], together.times[row]) == (alone.ids[0], alone.times[0])
        assert (row in together.faults) == bool(alone.faults)
        assert alone.faults or all((together.inputs[name][row] == alone.inputs[name][0]).all() for name in "xy")
