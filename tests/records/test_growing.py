"""A log that is read as it grows, against the same file read at once."""

import contextlib
import json

import numpy as np
import pytest

from tu_transforms.records import growing
from tu_transforms.records.chunk import cell
from tu_transforms.records.formats import lines
from tu_transforms.records.formats.lines import Unfinished
from tu_transforms.records.parts import Part
from tu_transforms.settings import UNSTATED
from tu_transforms.storage import files


def content(name, random, count=1500):
    notes = random.choice(["plain", "é", "a, b", "two\nlines" if "quoted" in name else "one"], count).tolist()
    if name.endswith(".jsonl"):
        rows = [json.dumps({"n": n, "note": note}) if n % 97 else "junk" * (n % 2) for n, note in enumerate(notes, 1)]
    else:
        rows = ["n,note", *(f'{n},"{note}"' if n % 97 else "" for n, note in enumerate(notes))]
    ending = "\r\n" if "windows" in name else "\r" if "mac" in name else "\n"
    return "".join(row + ending for row in rows).encode("utf-16" if "wide" in name else "utf-8")


def described(chunks):
    return [
        (int(chunk.positions[row]), chunk.lines[row], row in chunk.faults or cell(chunk.columns["note"], row))
        for chunk in chunks
        for row in range(len(chunk))
    ]


def grown(logs, path, text, ends):
    found = []
    for end in ends:
        path.write_bytes(text[:end])
        with contextlib.suppress(Unfinished):
            for chunk in logs.read_after(files.match(str(path))[0], len(found), whole=False):
                found += described([chunk])
    return found


@pytest.fixture(autouse=True)
def short_heads(monkeypatch):
    monkeypatch.setattr(growing, "_HEAD_BYTES", 2000)
    monkeypatch.setattr(growing, "_BLOCK", 700)


@pytest.mark.parametrize("name", ["a.jsonl", "windows.jsonl", "a.csv", "windows.csv", "mac.csv", "wide.csv"])
@pytest.mark.parametrize("seed", range(3))
def test_a_log_that_is_cut_anywhere_gives_each_record_once(tmp_path, name, seed):
    random = np.random.default_rng(seed)
    text = content(name, random)
    ends = [*2 * np.sort(random.integers(100, len(text) // 2, 25)), len(text)]
    found = grown(growing.Logs(str(tmp_path), UNSTATED), tmp_path / name, text, ends)
    assert found == described(Part(str(tmp_path / name)).chunks())


def test_cells_of_several_lines_are_not_parted(tmp_path):
    text = content("quoted.csv", np.random.default_rng(0))
    ends = [place + 2 for place in range(len(text)) if text.startswith(b'"\n', place)][99::100]
    found = grown(growing.Logs(str(tmp_path), UNSTATED), tmp_path / "quoted.csv", text, [*ends, len(text)])
    assert found == described(Part(str(tmp_path / "quoted.csv")).chunks())


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_the_lines_that_are_parsed_grow_as_the_log_does_and_another_file_starts_anew(tmp_path, monkeypatch, name):
    parsed, chunks = [], lines.chunks

    def counted(*arguments):
        for chunk in chunks(*arguments):
            parsed.append(len(chunk))
            yield chunk

    monkeypatch.setattr(lines, "chunks", counted)
    logs, text = growing.Logs(str(tmp_path), UNSTATED), content(name, np.random.default_rng(0), 20_000)
    grown(logs, tmp_path / name, text, range(len(text) // 20, len(text), len(text) // 20))
    assert sum(parsed) < 1.3 * 20_000
    other = content(name, np.random.default_rng(1), 3000)
    assert grown(logs, tmp_path / name, other, [len(other)]) == described(Part(str(tmp_path / name)).chunks())
