"""Groups on the page, in `tu groups`, and wherever else alerts are read."""

import csv
import html
import json
import re
import shutil
import subprocess
import sys
import urllib.request

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.causes import worlds
from tests.pipelines.report import grouped
from tests.pipelines.report.grouped import MARKUP, NEW, WINDOW, watched
from tests.support import Output, save, tu
from tu_transforms import Monitor, Reference
from tu_transforms.fitting import grouping
from tu_transforms.labels import spreadsheet
from tu_transforms.records.batch import decode
from tu_transforms.records.finding import find_files
from tu_transforms.records.layout import Layout
from tu_transforms.records.parts import plan
from tu_transforms.report import training
from tu_transforms.report.page import Report
from tu_transforms.runs import metrics
from tu_transforms.settings import UNSTATED

SUBJECT = "shift/group=1"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return grouped.vector_reference(tmp_path_factory.mktemp("reference"))


@pytest.fixture(scope="module")
def run(reference, tmp_path_factory):
    return watched(grouped.vector_records(), tmp_path_factory.mktemp("run"), "--reference", reference)


def entries(out):
    return [entry for row in Output(out).windows if row["segment"] is None for entry in row["groups"]]


def members(page):
    """Return the texts in each member's item on a page."""
    items = re.findall("<li>(.*?)</li>", re.search('<ul class="members.*?</ul>', page, re.DOTALL)[0], re.DOTALL)
    return [[html.unescape(text) for text in re.findall(r">([^<>\s][^<>]*)<", item)] for item in items]


def exported(out, path, *flags):
    tu("groups", *out, "--output", path, *flags)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def number(text):
    return int(re.search(r"\d+", text)[0])


def test_each_member_is_beside_its_own_text_and_its_nearest_training_record(run, reference):
    page = Report.of_folders(run.out, inputs=run.source, training=reference.parent / "fit").html
    first = entries(run.out)[0]
    assert members(page) == [
        [f"@note {number(name)} {MARKUP}", name, f"known {number(place)} {MARKUP}", place]
        for name, place in zip(first["ids"], first["nearest"], strict=True)
    ]
    assert MARKUP not in page and f"tu accept {run.out} {SUBJECT}" in page
    assert f"About {sum(entry['count'] for entry in entries(run.out))} records in 3 windows" in page


@pytest.mark.parametrize("folders", [["a/fit", "b/fit"], ["other"]])
def test_no_training_record_is_shown_from_a_file_that_may_be_another(run, reference, tmp_path, folders, caplog):
    for folder in folders:
        shutil.copytree(reference.parent / "fit", tmp_path / folder)
    assert "known " not in Report.of_folders(run.out, training=tmp_path).html
    assert "fit/train.parquet#" in caplog.text


def test_a_training_image_is_found_by_its_path_although_the_folder_has_changed(tmp_path):
    for shade, name in enumerate(["cats/a.png", "cats/b.png", "dogs/a.png"]):
        (path := tmp_path / "data" / "train" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), shade).save(path)
    patterns = [str(tmp_path / "data" / "train")]
    (read,) = plan(find_files(patterns, None)[0])[0].chunks()
    sample = grouping.places(decode(read, [], Layout()), np.array([2]), np.zeros(1, np.uint64))
    Image.new("L", (8, 8), 9).save(tmp_path / "data/train/cats/added.png")
    ((_, chunk),) = training.find(
        [*sample.rows()["place"], "data/train/dogs/gone.png"], patterns, UNSTATED, lambda chunk: chunk
    )
    assert chunk.columns["image"][0].as_py() == path.read_bytes()


def test_a_monitor_in_memory_shows_the_size_and_the_ids(reference):
    monitor = Monitor(None, reference, window="1m")
    rows = monitor.observe(grouped.vector_records()).windows + monitor.close().windows
    page = monitor.report().html
    assert members(page) == [[name] for name in rows[2]["groups"][0]["ids"]]
    assert f"about {rows[3]['groups'][0]['count']} of {WINDOW} records" in page


def test_a_group_without_an_alarm_is_listed_and_rows_without_groups_open(reference, tmp_path):
    out = watched(grouped.vector_records()[: 3 * WINDOW], tmp_path, "--reference", reference).out
    for path in (out / "alerts").glob("*"):
        path.unlink()
    (out / "_state.json").unlink()
    assert "1 group of new records with no alarm" in Report.of_folders(out).html
    for path in (out / "windows").glob("*.jsonl"):
        rows = map(json.loads, path.read_text().splitlines())
        path.write_text("".join(json.dumps({k: v for k, v in row.items() if k != "groups"}) + "\n" for row in rows))
    assert "of new records" not in Report.of_folders(out).html
    assert tu("groups", out).out == "No window has a group.\n"


def test_copies_with_one_id_are_called_copies_and_come_once_a_window(reference, tmp_path):
    records = grouped.vector_records(copies=True)
    records = records.set_column(0, "id", pc.if_else(grouped.are_new(), "ping", records["id"]))
    run = watched(records, tmp_path, "--reference", reference)
    page = Report.of_folders(run.out, inputs=run.source).html
    assert members(page) == [[f"@note {2 * WINDOW} {MARKUP}", "ping"]] and "The record that is copied" in page
    assert "(copies of one record)" in tu("groups", run.out).out
    assert [row["position"] for row in exported([run.out], tmp_path / "a.csv")] == ["400", "600", "800"]


def test_an_id_that_other_records_have_leads_to_none_of_them(reference, tmp_path):
    records = grouped.vector_records()
    records = records.set_column(0, "id", pa.array(np.arange(len(records)) % WINDOW))
    rows = exported([watched(records, tmp_path, "--reference", reference).out], tmp_path / "a.csv")
    placed = [int(row["position"]) for row in rows if row["position"]]
    assert grouped.are_new()[placed].all() and {place // WINDOW for place in placed} == {3, 4}
    assert len(placed) < len(rows)  # The first window's may have come from earlier ones.


def test_the_export_has_every_known_member_and_no_formula(run, tmp_path):
    line = tu("groups", run.out).out.splitlines()[1].split()
    total = sum(entry["count"] for entry in entries(run.out))
    assert line == [SUBJECT, "2026-03-01T00:02:00Z", "2026-03-01T00:04:00Z", str(total), "-"]
    rows = exported([run.out], tmp_path / "a.csv", "--input", run.source)
    assert [row["id"] for row in rows] == [f"'{name}" for entry in entries(run.out) for name in entry["ids"]]
    for row in rows:
        assert (row["group"], row["label"], row["input_label"]) == (SUBJECT, "", "stale")
        assert row["note"] == f"'@note {row['position']} {MARKUP}" and number(row["id"]) == int(row["position"])
    assert "may hold labels" in tu("groups", run.out, "--output", tmp_path / "a.csv", status=2).err
    assert ".csv or .parquet" in tu("groups", run.out, "--output", tmp_path / "a.xlsx", status=2).err


def test_parquet_keeps_the_values_and_no_runtime_is_imported(run, tmp_path):
    arguments = list(map(str, ["groups", run.out, "--input", run.source, "--output", tmp_path / "a.parquet"]))
    code = f"import sys, tu_pipelines.cli as cli; cli.tu.main({arguments}, standalone_mode=False); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tensorflow", "onnxruntime", "torch"} & set(modules)
    table = pq.read_table(tmp_path / "a.parquet")
    served = pq.read_table(run.source).take(table["position"])
    assert len(table) > 2 * NEW and table["label"].null_count == len(table)
    assert all(table[name].to_pylist() == served[name].to_pylist() for name in ("id", "timestamp", "v", "note"))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@a", "\t=1", "\r=1", "  =1", "\uff1d1", "'=1"])
def test_a_formula_is_guarded_and_comes_back(text):
    assert spreadsheet.guarded(text) == f"'{text}"
    assert spreadsheet.unguarded(pa.array([f"'{text}", "'plain"])).to_pylist() == [text, "'plain"]
    assert spreadsheet.guarded("-1.5") == "-1.5"


def test_a_group_goes_on_through_chained_runs_until_it_is_accepted(reference, tmp_path):
    records, flags = grouped.vector_records(), ["--reference", reference, "--name", "m"]
    first = watched(records[: 3 * WINDOW], tmp_path / "1", *flags)
    second = watched(records[3 * WINDOW : 4 * WINDOW], tmp_path / "2", *flags, "--state-in", first.out)
    assert all(
        f"[{SUBJECT}]" in text for text in (first.printed, second.printed, tu("alerts", first.out, "--text").out)
    )
    assert members(Report.of_folders(second.out).html) == [[name] for name in entries(second.out)[0]["ids"]]
    tu("accept", second.out, SUBJECT)
    third = watched(records[4 * WINDOW :], tmp_path / "3", *flags, "--state-in", second.out)
    assert f"accepted as normal. [{SUBJECT}]" in third.printed
    assert len(tu("groups", first.out, second.out, third.out).out.splitlines()) == 2
    alone = watched(records[4 * WINDOW :], tmp_path / "4", *flags)
    assert f"{SUBJECT} (2)" in tu("groups", first.out, alone.out).out


def test_metrics_have_the_size_of_each_group(run):
    row = Output(run.out).windows[2]
    status = metrics.Status(name="m", reference_id="r", windows={None: row})
    with metrics.serve("127.0.0.1", 0, lambda: status) as port:
        text = urllib.request.urlopen(f"http://127.0.0.1:{port}").read().decode()
    assert f'tu_group_records{{cause="group=1",monitor="m",segment=""}} {row["groups"][0]["count"]}.0' in text


def test_texts_are_shown_with_their_words_and_their_export_serves_as_labels(tmp_path):
    model, known = worlds.text_model(tmp_path), worlds.texts(600, 0)
    train = save(pa.table({"text": known}), tmp_path / "train.parquet")
    Reference.fit(model, train, calibration={"text": worlds.texts(1000, 1)}).write(tmp_path / "reference")
    records = grouped.text_records()
    run = watched(records, tmp_path, "--model", model, "--reference", tmp_path / "reference")
    page = Report.of_folders(run.out, inputs=run.source, training=train).html
    for text, name, nearest, place in members(page):
        assert text == records["text"][number(name)].as_py() and nearest == known[int(place.rpartition("#")[2])]
    assert all(f"<code>{word}</code>" in page for word in worlds.WORDS[:5])

    rows = exported([run.out], tmp_path / "members.csv", "--input", run.source)
    for row in rows[5:]:
        row["label"] = row["predicted_class"]
    rows[0]["label"] = "no" if rows[0]["predicted_class"] == "yes" else "yes"
    with (tmp_path / "members.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    printed = tu("accuracy", run.out, "--labels", tmp_path / "members.csv").out
    labelled = len(rows) - 4
    assert f"is {1 - 1 / labelled:.3f} over all {labelled} labelled records" in printed
