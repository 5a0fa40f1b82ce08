"""A value means the same from every format."""

import base64
import io
import json

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pytest
from PIL import Image

from tests.support import START, records
from tu_transforms import Scorer
from tu_transforms.records import images
from tu_transforms.records.batch import decode
from tu_transforms.records.cell_text import numbers
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats.messages import messages_chunk
from tu_transforms.records.layout import Layout
from tu_transforms.records.memory import as_chunk
from tu_transforms.records.parts import Part
from tu_transforms.records.spec import InputSpec
from tu_transforms.scorer import Reading

LIST = {"type": "array", "items": "double"}


def in_every_format(frame, folder):
    """Yield the name and the chunk of a table as each format's usual writer saves it."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    lines = [json.dumps(row, default=str).encode() for row in table.to_pylist()]
    kinds = [{"name": name, "type": ["null", "boolean", "long", "double", "string", LIST]} for name in frame]
    writers = {
        "a.parquet": frame.to_parquet,
        "a.csv": lambda path: frame.to_csv(path, index=False),
        "a.csv.bz2": lambda path: frame.to_csv(path, index=False, sep=";"),
        "a.jsonl": lambda path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
        "a.json.xz": lambda path: frame.to_json(path, orient="records", date_format="iso"),
        "a.arrow": lambda path: pyarrow.feather.write_feather(table, path),
        "a.orc": lambda path: pyarrow.orc.write_table(table, path),
    }
    for name, write in writers.items():
        write(folder / name)
    with (folder / "a.avro").open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "r", "fields": kinds}, map(json.loads, lines))
    yield from ((name, next(Part(str(folder / name)).chunks())) for name in (*writers, "a.avro"))
    yield "frame", as_chunk(frame, "x")
    yield "messages", messages_chunk("topic", lines, range(len(lines)), None)
    yield "registry", messages_chunk("topic", [b"\0\0\0\0\x07" + line for line in lines], range(len(lines)), None)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_table_gives_the_same_ids_times_segments_and_scores(world, tmp_path, seed):
    random, count = np.random.default_rng(seed), 40
    ids = [np.arange(count), np.arange(count) * 1.0, [f"{n:04}" for n in range(count)], np.arange(count) + 2**60]
    groups = [[True, False], [1.0, 2.0, np.nan], ["NA", "Łódź", 'a,"b"', None], [7, 8]][seed // 2]
    times = START + random.integers(10**8, size=count) * 1000
    frame = pd.DataFrame(
        {
            "id": ids[seed % 4],
            "timestamp": times,
            "group": pd.Series(groups).sample(count, replace=True, random_state=seed).to_list(),
        }
    )
    x = records(count, seed).astype(np.float64).round(3)
    frame = frame.assign(x=list(x)) if seed % 2 else frame.join(pd.DataFrame(x).add_prefix("f"))
    scorer = Scorer(world.model, world.reference)
    layout = Layout(segment_column="group", features=() if seed % 2 else tuple(f"f{n}" for n in range(12)))
    found = {}
    for name, chunk in in_every_format(frame, tmp_path):
        (batch,) = scorer.batches([chunk], Reading(layout, needs_time=True))
        found[name] = batch.scores.select(["id", "timestamp", "segment", "score"]).to_pydict()
        assert found[name] == found["a.parquet"], name
    assert found["a.csv"]["timestamp"] == list(pd.to_datetime(times, utc=True))
    assert found["a.csv"]["score"] == Scorer(world.model, world.reference).score(x)["score"].to_pylist()


def test_preprocess_gets_the_same_record(tmp_path):
    rows = [
        {"code": "01321", "zip": "10115", "n": 3, "rate": 0.5, "is_new": True, "note": "f", "list": [1.5, 2.0]},
        {"code": "x", "zip": "True", "n": 4, "rate": None, "is_new": False, "note": None, "list": [0.0, 1.0]},
    ]
    for name, chunk in in_every_format(pd.DataFrame(rows), tmp_path):
        record_at = Layout(is_text={"zip": True}).records(chunk)
        assert repr([record_at(0), record_at(1)]) == repr(rows), name


def test_preprocess_gets_typed_text_as_text():
    chunk = Chunk("", {"cents": pa.array(["120"])}, np.arange(1))
    assert Layout().records(chunk)(0) == {"cents": "120"}


@pytest.mark.parametrize(
    ("known", "values", "expected"),
    [
        (["True", "False"], [True, False], ["True", "False"]),
        (["true", "false"], ["t", "FALSE"], ["true", "false"]),
        (["1.0", "2.0"], [1, 2], ["1.0", "2.0"]),
        ([], ["1.0", "f"], ["1.0", "f"]),
        ([], np.float32([0.1, 2]), ["0.1", "2"]),
    ],
)
def test_segments_match_those_of_the_reference(known, values, expected):
    chunk = Chunk("", {"g": pa.array(values)}, np.arange(2))
    assert decode(chunk, [], Layout(segment_column="g"), segments=known).segments.to_pylist() == expected


@pytest.mark.parametrize(
    "text",
    [
        *("[1, 0, 2.5]", "[1.  0.  2.5]", "[ 1.0e+00\n 0 2.5 ]", "{1,0,2.5}", "{t,f,2.5}", "(1, 0, 2.5)"),
        *("[True, False, 2.5]", "[np.float32(1.0), np.int64(0), 2.5]", "[[1 0 2.5]]", "[1.,0.,2.5]"),
    ],
)
def test_a_list_as_text(text):
    assert numbers(text).ravel().tolist() == [1, 0, 2.5]


@pytest.mark.parametrize("text", ["[1 2 ... 9]", "[0,1 0,2]", "(1.5)", '{"a": 1}', "[1, x]"])
def test_what_is_no_list(text):
    assert numbers(text) is None


def test_columns_that_are_not_used_never_matter(world, tmp_path):
    frame = pd.DataFrame({"x": list(records(4, 0))})
    scorer, odd = Scorer(world.model, world.reference), pd.DataFrame({"a": ["a", 7, {}, None], "b": [2**70] * 4})
    wide = pd.concat([frame, odd, odd, pd.DataFrame({"s": pd.arrays.SparseArray([0, 0, 1, 0])})], axis=1)
    assert scorer.score(wide) == scorer.score(frame) == scorer.score(frame["x"].rename("any"))
    (tmp_path / "a.csv").write_text('a,"Notes\n(free)",n,n,odd,b\n1,x,1,2,"1,234",t\n3,y,1,2,7,f\n')
    chunk, spec = next(Part(str(tmp_path / "a.csv")).chunks()), InputSpec("x", "float32", (2,))
    assert decode(chunk, [spec], Layout(features=("a", "b"))).inputs["x"].tolist() == [[1, 1], [3, 0]]
    assert Layout().records(chunk)(0)["a"] == 1


def test_a_frame_with_mixed_or_sparse_features():
    frame = pd.DataFrame({"a": [1, "2"], "b": pd.arrays.SparseArray([0, 1])})
    batch = decode(as_chunk(frame, "x"), [InputSpec("x", "float32", (2,))], Layout())
    assert batch.inputs["x"].tolist() == [[1, 0], [2, 1]]


def saved(array, format):
    Image.fromarray(array).save(file := io.BytesIO(), format)
    return file.getvalue()


def test_an_image_in_every_wrapping():
    grey = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    for content in (saved(grey, "TIFF"), saved(grey.astype(np.uint16) * 257, "PNG")):
        assert (images.pixels(content)[..., 0] == grey).all()
    text = base64.b64encode(jpeg := saved(grey, "JPEG")).decode()
    web_safe = base64.urlsafe_b64encode(jpeg).decode().rstrip("=")
    cells = [jpeg, text, web_safe, f"data:image/jpeg;base64,{text}", {"b64": text}, {"bytes": jpeg, "path": "a"}]
    assert [images.encoded(cell) for cell in cells] == [jpeg] * 6
    chunk = Chunk("", {"x": cells}, np.arange(6))
    assert list(decode(chunk, [InputSpec("x", "string", (), is_image_file=True)], Layout()).inputs["x"]) == [jpeg] * 6
    as_text = decode(chunk, [InputSpec("x", "string", ())], Layout()).inputs["x"]
    assert (as_text[2], as_text[4]) == (web_safe.encode(), jpeg)
