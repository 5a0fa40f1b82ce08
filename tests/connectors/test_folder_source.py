import gzip
import json
import os
import struct
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tu_transforms.alarms.watermark import Backlog
from tu_transforms.connectors import addresses
from tu_transforms.connectors.files.source import FolderSource
from tu_transforms.connectors.opening import open_source
from tu_transforms.errors import SettingsError
from tu_transforms.records.chunk import cell
from tu_transforms.records.formats.tfrecord import checksum


def follow(folder, positions=None, **options):
    return FolderSource(str(folder), positions=json.loads(json.dumps(positions)), **{"settle": 0} | options)


def drain(source):
    chunks, began = [], time.monotonic()
    while time.monotonic() < began + 20:
        late = time.monotonic() > began + 0.3
        poll = source.poll(0.05)
        chunks += [chunk for _, chunk in poll.chunks]
        if late and set(poll.backlog.values()) == {Backlog.NONE}:
            return chunks
    pytest.fail("The folder was never drained.")


def numbers(chunks):
    return [int(cell(chunk.columns["n"], row)) for chunk in chunks for row in range(len(chunk))]


def test_a_file_settles_first_and_temporary_names_are_ignored(tmp_path):
    for name in ("a.jsonl", ".b.jsonl", "c.jsonl.tmp", "d.tmp.jsonl"):
        (tmp_path / name).write_text('{"n": 1}\n')
    source = follow(tmp_path, settle=0.3)
    poll = source.poll(0)
    assert not poll.chunks and set(poll.backlog.values()) == {Backlog.UNORDERED}
    assert numbers(drain(source)) == [1]
    assert not drain(follow(tmp_path, source.positions()))


def test_positions_resume_in_the_middle_of_a_file(tmp_path):
    pq.write_table(pa.table({"n": range(20_000)}), tmp_path / "a.parquet")
    source = follow(tmp_path)
    first = [chunk for _, chunk in source.poll(0).chunks]
    assert 0 < len(numbers(first)) < 20_000 and not first[0].has_schema
    assert numbers(first + drain(follow(tmp_path, source.positions()))) == list(range(20_000))


@pytest.mark.parametrize(
    ("name", "head", "tail"), [("a.jsonl", '{"n": 1}\n{"n": 2', '3}\n{"n": 4}\n'), ("a.csv", "n\n1\n2", "3\n4\n")]
)
def test_a_growing_file_gives_only_its_new_whole_lines(tmp_path, name, head, tail):
    (tmp_path / name).write_text(head)
    source = follow(tmp_path)
    assert numbers(drain(source)) == [1]
    (tmp_path / name).write_text(head + tail)
    chunks = drain(follow(tmp_path, source.positions()))
    assert numbers(chunks) == [23, 4] and chunks[0].positions.tolist() == [1, 2]


def test_half_a_parquet_file_is_tried_again(tmp_path):
    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    source = follow(tmp_path)
    assert not drain(source)
    pq.write_table(pa.table({"n": [1]}), tmp_path / "a.parquet")
    assert numbers(drain(source)) == [1]


def test_patience_ends_for_damaged_unfinished_and_deleted_files(tmp_path):
    (tmp_path / "a.npz").write_bytes(b"junk")
    (tmp_path / "b.jsonl").write_text('{"n": 1}')
    source = follow(tmp_path, patience=0)
    damaged, last_line = drain(source) + drain(source)
    assert "a.npz" in damaged.faults[0].reason and numbers([last_line]) == [1]
    (tmp_path / "a.npz").unlink()
    assert not drain(source) and list(source.positions()["files"]) == ["b.jsonl"]


def test_a_replaced_file_is_a_new_one(tmp_path):
    source = follow(tmp_path)
    for number in (1, 22):
        (tmp_path / "a.jsonl").write_text(f'{{"n": {number}}}\n')
        assert numbers(drain(source)) == [number]


@pytest.mark.parametrize(
    ("address", "start"), [("http://127.0.0.1/a", "earliest"), ("pubsub://p/topics/t", "earliest"), ("in", "soon")]
)
def test_what_cannot_be_opened(address, start):
    with pytest.raises(SettingsError):
        open_source(addresses.parse(address), positions=None, start=start, group="g")


def test_an_image_is_read_once_it_is_whole(tmp_path):
    (tmp_path / "cam").mkdir()
    (tmp_path / "cam" / "a.png").write_bytes(b"\x89PNG half")
    source = follow(tmp_path)
    assert not drain(source)
    (tmp_path / "cam" / "a.png").write_bytes(b"\x89PNG whole IEND")
    (chunk,) = drain(source)
    assert chunk.default_ids.to_pylist() == ["cam/a.png"]
    assert not drain(follow(tmp_path, source.positions()))


@pytest.mark.parametrize(
    ("suffix", "content"), [("jsonl", b'{"n": 1}\n'), ("png", b"\x89PNG whole IEND"), ("npz", b"junk")]
)
def test_a_name_that_is_not_utf8_is_escaped(tmp_path, suffix, content):
    folder = tmp_path / os.fsdecode(b"site=caf\xe9")
    folder.mkdir()
    (folder / f"a.{suffix}").write_bytes(content)
    source = follow(tmp_path, patience=0)
    (chunk,) = drain(source) + drain(source)
    assert chunk.source == f"{tmp_path}/site=caf\\udce9/a.{suffix}"
    assert [fault.reason.count(chunk.source) for fault in chunk.faults.values()] == [1] * (suffix == "npz")


LENGTH = struct.pack("<Q", 0)
DAMAGED = {
    "a.jsonl.gz": gzip.compress(b'{"n": 1}\n' * 1500)[:-8],
    "a.csv.gz": gzip.compress(b"n\n" + b"1\n" * 1500)[:-8],
    "a.tfrecord": (LENGTH + checksum(LENGTH) + checksum(b"")) * 1500 + b"not a length",
}


@pytest.mark.parametrize("name", DAMAGED)
def test_the_records_before_damage_are_read_once(tmp_path, name):
    (tmp_path / name).write_bytes(DAMAGED[name])
    source = follow(tmp_path, patience=0)
    *sound, damage = drain(source) + drain(source)
    assert [position for chunk in sound for position in chunk.positions] == list(range(1500))
    assert "cannot be read" in damage.faults[0].reason
