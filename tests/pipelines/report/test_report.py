import base64
import html
import io
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.monitor.log import follow
from tests.pipelines.report.runs import hostile, stretched
from tests.support import START, as_json, records, save, stream, table, tu
from tu_transforms.model.tensorflow.export import export_mlp

pytestmark = pytest.mark.slow


def report(folder, *flags):
    tu("report", folder, *flags)
    return (folder / "report.html").read_text()


def words(page):
    return " ".join(
        html.unescape(re.sub(r"<style>.*</style>|<script.*</script>|<[^>]*>", " ", page, flags=re.S)).split()
    )


def verdict(page):
    return words(re.search("<h1>.*</h1>", page, re.S)[0])


def pictures(page):
    found = re.findall(r'<img src="data:image/\w+;base64,([^"]+)".*?<code[^>]*>([^<]*)</code>', page, re.S)
    return {name: np.asarray(Image.open(io.BytesIO(base64.b64decode(content)))) for content, name in found}


@pytest.fixture(scope="module")
def eventful(world, tmp_path_factory):
    return hostile(world, tmp_path_factory.mktemp("eventful"))


@pytest.mark.parametrize(
    ("minutes", "flags", "sentence"),
    [
        ([0, 0], [], "No alarm was firing at 2025-03-01 00:02 UTC, and nothing later is known."),
        ([0, 2.0], [], "1 incident is firing: shift in x[*] since 2025-03-01 00:01 UTC."),
        ([2.0, 0, 0], [], "No alarm was firing at 2025-03-01 00:03 UTC, and nothing later is known."),
        ([0, 2.0], ["--window", "100"], "1 incident is firing: shift in x[*] since record 100."),
        (
            [0],
            ["--window", "1s"],
            "The monitor is blind: no window has enough records to judge, so choose a longer --window .",
        ),
    ],
)
def test_the_page_opens_with_the_verdict(world, tmp_path, minutes, flags, sentence):
    world.monitor(save(stream(minutes), tmp_path / "in.parquet"), tmp_path / "out", *flags)
    assert re.sub(r"\[\d+]", "[*]", verdict(report(tmp_path / "out"))) == sentence


def test_an_alarm_shows_what_its_alert_knows(eventful):
    page = words(report(eventful))
    assert "records 1,401 " in page
    alerts = [json.loads(line) for line in (eventful / "alerts/part-000000.jsonl").read_text().splitlines()]
    firings = [alert["data"] for alert in alerts if alert["type"].endswith("firing") and not alert["data"]["segment"]]
    assert firings
    for data in firings:
        assert (len(data["strangest"]), len(data["layers"])) == (10, 3)
        assert all(row["id"] in page for row in data["strangest"])
        assert all(f"{layer['name']} effect {round(layer['effect'], 2)}" in page for layer in data["layers"])


def test_an_alarm_of_an_earlier_run_is_still_firing_and_then_ends(world, tmp_path):
    world.monitor(save(stream([0, 2.0]), tmp_path / "1.parquet"), tmp_path / "one")
    world.monitor(
        save(stream([None, None, 2.0]), tmp_path / "2.parquet"), tmp_path / "two", "--state-in", tmp_path / "one"
    )
    assert re.fullmatch(r"1 incident is firing: .* since 2025-03-01 00:01 UTC.", verdict(report(tmp_path / "two")))
    later = save(stream([None, None, None, 0, 0]), tmp_path / "3.parquet")
    world.monitor(later, tmp_path / "three", "--state-in", tmp_path / "two")
    assert re.search(
        r"1 incident has ended: shift in \S+ from 2025-03-01 00:01 to 00:05", words(report(tmp_path / "three"))
    )


def test_a_live_run_shows_its_late_and_rejected_records_by_reason(world, tmp_path):
    lines = as_json(stream([0, 0, 0]))
    short = [json.dumps(json.loads(lines[-1]) | {"x": [0.5] * size}) for size in (3, 4, 5)]
    messages = [line.encode() for line in [*lines, *short, "not JSON", *lines[:2]]]
    follow(world, tmp_path / "out", messages, finish=False)
    page = words(report(tmp_path / "out"))
    assert "a live run" in page
    assert "3 shape x: has shape (3,)" in page
    assert " 1 malformed " in page
    assert re.search(r"rejected 4 late 2 .* after their window was judged, from 2 \S", page)


def test_a_wrongly_dated_record_does_not_squeeze_the_charts(world, tmp_path):
    save(stream([0, 0]), tmp_path / "in/a.parquet")
    save(table(records(1, 0), timestamp=[START + np.timedelta64(9000, "D")]), tmp_path / "in/b.parquet")
    world.monitor(tmp_path / "in", tmp_path / "out")
    assert "00:00 00:01 00:02" in (page := words(report(tmp_path / "out")))
    assert "Not drawn: 1 tiny window" in page


def test_a_long_run_stays_small_and_keeps_its_one_odd_window(eventful, tmp_path):
    page = report(stretched(eventful, tmp_path / "long"))
    assert len(page.encode()) < 5_000_000
    assert " 1 10 100 " in words(page)  # The axis goes by powers of ten, so the usual windows still show.
    assert "records 1,000,001 " in words(page)
    assert "1,000 lesser incidents did not fit" in words(page)


@pytest.fixture(scope="module")
def image_model(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    weights = [random.normal(size=shape) for shape in ((64, 16), (16, 3))]
    export_mlp(folder / "model", weights, [np.zeros(16), np.zeros(3)], input_name="pixels", scale=1 / 255)
    save(table(random.integers(60, size=(1500, 64)).astype(np.float32)), folder / "train.parquet")
    flags = ["--model", folder / "model"]
    tu("reference", *flags, "--input", folder / "train.parquet", "--output", folder / "ref", "--image-scale", "0..255")
    return [*flags, "--reference", folder / "ref", "--window", "40"]


@pytest.mark.parametrize("kind", ["parquet", "csv", "png"])
def test_pictures_are_the_strangest_records_own_even_from_moved_files(image_model, tmp_path, kind):
    x = np.random.default_rng(1).integers(256, size=(40, 64), dtype=np.uint8)
    x[:, :2], names = [0, 255], [f"r{row}.png" if kind == "png" else f"r{row}" for row in range(40)]
    data = table(x.astype(np.float32), id=names)
    (tmp_path / "in").mkdir()
    if kind == "png":
        for name, image in zip(names, x, strict=True):
            Image.fromarray(image.reshape(8, 8)).save(tmp_path / "in" / name)
    elif kind == "csv":
        rows = [["id", *(f"p{k}" for k in range(64))], *([name, *row] for name, row in zip(names, x, strict=True))]
        (tmp_path / "in/a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    else:
        save(data, tmp_path / "in/a.parquet", row_group_size=7)
    tu("monitor", *image_model, "--input", tmp_path / "in", "--output", tmp_path / "out")
    assert not pictures(report(tmp_path / "out"))
    found = pictures(report(tmp_path / "out", "--input", shutil.move(tmp_path / "in", tmp_path / "moved")))
    assert len(found) == 10
    for name, picture in found.items():
        np.testing.assert_array_equal(picture.ravel(), x[names.index(name)])
    if kind == "parquet":  # Other records now lie at those positions.
        save(data.take(np.arange(40)[::-1].copy()), tmp_path / "moved/a.parquet")
        assert not pictures(report(tmp_path / "out", "--input", tmp_path / "moved"))


def test_the_strangest_records_show_the_column_that_broke(world, tmp_path):
    x = records(600, 8)
    x[400:, 4] += 100
    world.monitor(source := save(table(x), tmp_path / "in.parquet"), tmp_path / "out", "--window", "200")
    page = words(report(tmp_path / "out", "--input", source))
    assert "reference before the alarm this window" in page
    shown = re.findall(r"% (x\[\d+]) (\S+)", page)
    assert [name for name, _ in shown] == ["x[4]"] * 10
    assert all(np.isclose(x[400:, 4], float(value), rtol=1e-5).any() for _, value in shown)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize("is_timed", [False, True])
def test_records_without_ids_are_never_taken_from_another_file(world, tmp_path, suffix, is_timed):
    def saved(day):
        x = records(600, day)
        x[400:, 4] += 100 * day
        data = table(x, **{"timestamp": START + (np.arange(600) + 600 * day) * 300_000} if is_timed else {})
        path = save(data, tmp_path / f"in/{day}/part.parquet", row_group_size=70)
        if suffix == "jsonl":
            path.with_suffix(".jsonl").write_text("\n\n".join(as_json(data)) + "\n")
            path.unlink()
        return x, path.with_suffix(f".{suffix}")

    def shown(*given):
        page = words(report(tmp_path / "out", *(flag for path in given for flag in ("--input", path))))
        found = re.findall(r"part\.\w+ #(\d+) score \S+ class \d, confidence \S+ x\[4] (\S+)", page)
        assert all(np.isclose(x[int(row), 4], float(value), rtol=1e-5) for row, value in found)
        return len(found)

    (x, own), (_, other) = saved(1), saved(2)
    world.monitor(own, tmp_path / "out", "--window", "1m" if is_timed else "200")
    assert (shown(own), shown(other), shown(other, own)) == (10, 0, 10)
    assert shown(shutil.move(tmp_path / "in", tmp_path / "moved")) == 10
    if is_timed:
        assert shown(tmp_path / "moved/2") == 0


def test_another_input_gets_a_note(eventful, world):
    assert "not in that --input" in tu("report", eventful, "--input", world.train).err


def test_faults_name_their_fix(eventful, tmp_path):
    assert "--output folder of `tu monitor`" in tu("report", tmp_path, status=2).err
    assert "is no web page" in tu("report", eventful, "--output", eventful.parent / "in/a.parquet", status=2).err
    assert "Cannot write" in tu("report", eventful, "--output", tmp_path, status=2).err
    copy = shutil.copytree(eventful, tmp_path / "copy")
    (copy / "windows/part-000001.jsonl").write_text('{"segment":null,"format_version":99}\n')
    assert "Upgrade" in tu("report", copy, status=2).err
    (copy / "windows/part-000001.jsonl").write_text('{"segment":null,\n')
    assert "part-000001.jsonl is not as a monitor wrote it" in tu("report", copy, status=2).err


def test_a_stale_report_goes_with_its_run(world, tmp_path):
    world.monitor(source := save(stream([0]), tmp_path / "in.parquet"), tmp_path / "out")
    report(tmp_path / "out")
    world.monitor(source, tmp_path / "out", "--overwrite")
    assert not (tmp_path / "out/report.html").exists()


def test_it_loads_neither_tensorflow_nor_beam(eventful):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "tu_pipelines",
        "report",
        eventful,
        "--input",
        eventful.parent / "in",
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "jinja2" in imports
    assert not re.search("tensorflow|apache_beam", imports)


def test_outputs_that_were_copied_without_their_state_still_give_the_verdict(eventful, tmp_path):
    copy = shutil.copytree(eventful, tmp_path / "copy", ignore=shutil.ignore_patterns("_*"))
    assert verdict(report(copy)) == verdict(report(eventful))
