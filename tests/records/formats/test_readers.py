import gzip
import io
import json
import random
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tu_transforms.errors import InputError
from tu_transforms.records.chunk import cell
from tu_transforms.records.examples import _example_class
from tu_transforms.records.finding import find_files
from tu_transforms.records.formats import arrays, json_text, lines, tfrecord
from tu_transforms.records.parts import Part, plan
from tu_transforms.records.replay import replay
from tu_transforms.settings import Stated

IDS, VALUES = ["007", "é8", "9"], [1.5, -1234.25, 3.0]
TABLE = pa.table({"id": IDS, "x": VALUES})
CSV = "id,x\n007,1.5\né8,-1234.25\n9,3\n"
JSONL = "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist())


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def ipc(new):
    with new(buffer := io.BytesIO(), TABLE.schema) as writer:
        writer.write_table(TABLE, 2)
    return buffer.getvalue()


def example(name, value):
    message = _example_class()()
    message.features.feature.add(key=b"id").value.bytes_list.value.append(name.encode())
    message.features.feature.add(key=b"x").value.float_list.value.append(value)
    data = message.SerializeToString()
    size = struct.pack("<Q", len(data))
    return size + tfrecord.checksum(size) + data + tfrecord.checksum(data)


FILES = {
    "a.csv": CSV.encode(),
    "a.tsv.gz": gzip.compress(CSV.replace(",", "\t").encode(), mtime=0),
    "a.jsonl": JSONL.encode(),
    "a.json": json.dumps(TABLE.to_pylist(), indent=1).encode(),
    "a.snappy.parquet": written(lambda file: pq.write_table(TABLE, file)),
    "a.arrow": ipc(pa.ipc.new_file),
    "a.arrows": ipc(pa.ipc.new_stream),
    "a.npy": written(lambda file: np.save(file, np.rec.fromarrays([IDS, VALUES], names="id,x"))),
    "a.npz": written(lambda file: np.savez(file, id=IDS, x=np.array(VALUES, ">f4"))),
    "a.tfrecord-00000-of-00001": b"".join(map(example, IDS, VALUES)),
}


def read(path, content=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [chunk for part in plan(find_files([str(path)])[0]) for chunk in part.chunks()]


def values(chunks, name):
    return [cell(chunk.find(name), row) for chunk in chunks for row in range(len(chunk))]


def numbers(chunks):
    return [
        float(cell(column, row)) for chunk in chunks for column in [chunk.numbers("x")] for row in range(len(chunk))
    ]


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_records(tmp_path, name):
    chunks = read(tmp_path / name, FILES[name])
    assert (values(chunks, "id"), numbers(chunks)) == (IDS, VALUES)
    assert [position for chunk in chunks for position in chunk.positions] == [0, 1, 2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_damage_gives_rows_or_a_clear_error(tmp_path, name):
    rng = random.Random(name)
    for _ in range(100):
        data = bytearray(FILES[name])
        place = rng.randrange(len(data))
        data[place : rng.choice([place, place + 1, place + 1, len(data)])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
        try:
            chunks = read(tmp_path / name, bytes(data))
        except InputError as error:
            assert name in str(error)
            continue
        for chunk in chunks:
            assert all(len(column) == len(chunk) for column in chunk.columns.values())
            json.dumps([replay(chunk, row) for row in range(len(chunk))], allow_nan=False)


@pytest.mark.parametrize(
    "content",
    [
        *(CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CSV.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n,\n")),
        *(CSV.replace(",", separator) for separator in (";", "|", " , ")),
        *(title + CSV for title in ("Export\n\n", "Export,\nMade in 2024,\n", "Exported:,2024-01-15\n", "sep=,\n")),
        "sep=;\nID ; X\n007;1,5\né8;-1.234,25\n9;3\n",
        '"id","x"\n"007","1.5"\n"é8","-1,234.25"\n"9","3"',
        'id,x,note\n007,"1,5","a\n\n""b"""\né8, "-1 234,25" ,5" nail\nid,x,note\n9,3,\n',
        ",x,id\n0,1.5,007\n1,-1234.25,é8\n2,3,9\n",
    ],
)
def test_a_csv_as_people_save_it(tmp_path, content):
    chunks = read(tmp_path / "a.csv", content)
    assert (values(chunks, "id"), numbers(chunks), chunks[0].faults) == (IDS, VALUES, {})


def test_the_decimal_mark_is_that_of_the_file(tmp_path):
    assert numbers(read(tmp_path / "a.csv", "id;x\na;0,5\n" + "b;1.234\n" * 3000))[-1] == 1234
    assert numbers(read(tmp_path / "a.csv", "id,x\nb,1.234\n")) == [1.234]
    with pytest.raises(InputError, match=r"Line 4 .* '1,234'"):
        numbers(read(tmp_path / "a.csv", "id;x\n\na;7\nb;1,234\n"))


def test_a_row_of_totals_is_not_a_record(tmp_path):
    chunks = read(tmp_path / "a.csv", "id,x\na,(1.5)\nb,4\nTotal,2.5\n")
    assert numbers(chunks)[0] == -1.5 and list(chunks[0].faults) == [2]


def test_a_csv_without_a_header_is_refused(tmp_path):
    with pytest.raises(InputError, match="no header"):
        read(tmp_path / "a.csv", "0.5,7\n1.5,8\n")


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.tfrecord-00000-of-00001"])
def test_a_cut_off_last_record_is_a_fault(tmp_path, name):
    (chunk,) = read(tmp_path / name, FILES[name][:-7])
    assert len(chunk) == 3 and list(chunk.faults) == [2]


def test_an_array_of_objects_is_read_across_blocks(tmp_path, monkeypatch):
    rows = [{"id": '}\\"{' * count + "\\", "x": {"y": count}} for count in range(9)]
    for size in range(1, 12):
        monkeypatch.setattr(json_text, "_BLOCK", size)
        assert values(read(tmp_path / "a.json", json.dumps(rows)), "id") == [row["id"] for row in rows]


def test_oversized_and_deep_lines_spoil_only_themselves(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_RECORD_BYTES", 200)
    (chunk,) = read(tmp_path / "a.jsonl", "1" * 999 + '\n{"x": ' + "[" * 40 + "]" * 40 + "}\n" + JSONL)
    assert len(chunk) == 5 and len(chunk.faults) == 2
    assert "oversized" in chunk.faults[0].reason and "nested" in chunk.faults[1].reason


def test_fortran_order_and_headers_that_lie(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_FORTRAN_BYTES", 8)
    matrix = np.arange(6.0).reshape(2, 3).T
    np.save(tmp_path / "x.npy", matrix)
    np.savez(tmp_path / "x.npz", x=matrix)
    assert np.array_equal(values(read(tmp_path / "x.npy"), "x"), matrix)
    with pytest.raises(InputError, match="ascontiguousarray"):
        read(tmp_path / "x.npz")
    with pytest.raises(InputError, match="follow its header"):
        read(tmp_path / "x.npy", (tmp_path / "x.npy").read_bytes().replace(b"(3, 2), }    ", b"(3, 99999), }"))


def test_partitions_and_a_pandas_index_are_columns(tmp_path):
    (folder := tmp_path / "shop=a%2Fb" / "day=01").mkdir(parents=True)
    pd.DataFrame({"x": VALUES}, pd.RangeIndex(5, 8, name="id")).to_parquet(folder / "part-0.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert replay(read(tmp_path)[0], 1) == {"record": {"id": 6, "x": -1234.25, "shop": "a/b", "day": "01"}}


def test_a_folder_of_images(tmp_path):
    (tmp_path / "cam").mkdir()
    names = [f"cam/{number:03}.png" for number in range(600)]
    for name in names:
        (tmp_path / name).write_bytes(b"" if name == names[1] else b"image")
    (tmp_path / "labels.csv").write_text(CSV)
    with pytest.raises(InputError, match=r"\*\*/\*.png"):
        read(tmp_path)
    chunks = read(tmp_path / "*" / "*.png")
    assert [name for chunk in chunks for name in chunk.default_ids.to_pylist()] == names
    assert [position for chunk in chunks for position in chunk.positions] == list(range(600))
    assert list(chunks[0].faults) == [1] and replay(chunks[0], 0) == {"record": {"path": str(tmp_path / names[0])}}
    assert next(Part(str(tmp_path / "gone.png")).chunks()).faults


@pytest.mark.parametrize("stray", [b"\xe9", b"\xff\xfe", b"\x81"])
@pytest.mark.parametrize(("name", "bom"), [("a.csv", b""), ("a.csv", b"\xef\xbb\xbf"), ("a.jsonl", b"")])
def test_a_stray_byte_changes_no_other_record(tmp_path, name, bom, stray):
    first, *others = (CSV if name == "a.csv" else JSONL.replace("\\u00e9", "é")).encode().splitlines(keepends=True)
    chunks = read(tmp_path / name, bom + first + stray + b"0,1\n" + b"".join(others))
    assert values(chunks, "id")[-2:] == IDS[-2:] and len(chunks[0]) == 4


def test_windows_text_is_read_however_late_its_first_accent_comes(tmp_path):
    content = "id;x\r\n" + f"{'a' * 500};1,5\r\n" * 2200 + "Zoë €;2\r\n"
    assert values(read(tmp_path / "a.csv", content.encode("cp1252")), "id")[-1] == "Zoë €"


def test_a_line_that_is_not_in_the_stated_encoding_is_a_fault(tmp_path):
    (tmp_path / "a.csv").write_bytes(CSV.encode("cp1252"))
    (chunk,) = Part(str(tmp_path / "a.csv"), stated=Stated(None, "utf-8")).chunks()
    assert list(chunk.undecoded("id")) == [1] and "`encoding`" in chunk.undecoded("id")[1].reason
