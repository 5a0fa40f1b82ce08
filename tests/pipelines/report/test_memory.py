"""The report of a monitor that has no output folder."""

import html
import pickle
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipelines.report.runs import MARKUP_ID, hostile
from tests.support import Output
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.report import reading
from tu_transforms.report.page import Report
from tu_transforms.report.reading import Recent


@pytest.fixture(scope="module")
def output(world, tmp_path_factory):
    return Output(hostile(world, tmp_path_factory.mktemp("eventful")))


def timeless(report):
    return re.sub(r"written at .* UTC", "", report.html)


def of_memory(recent, output):
    return Report.of_memory(recent, OutputFolder(str(output.path)).read_state())


def fed(output, size):
    """Give a run's results as a monitor does: scores in batches, and an alert after the records that it names."""
    recent = Recent()
    scores = pq.read_table(output.path / "scores")
    for first in range(0, len(scores), size):
        recent.add("scores", scores[first : first + size])
    for stream in ("rejected", "windows", "alerts"):
        recent.add(stream, output.rows(stream))
    return recent


@pytest.mark.parametrize("size", [1, 37, 10_000])
def test_memory_and_the_folder_give_the_same_page(output, size):
    recent = fed(output, size)
    page = timeless(of_memory(recent, output))
    assert page == timeless(Report.of_folders([output.path]))
    assert page == timeless(of_memory(recent, output))
    assert ", confidence " in page
    assert "dropped" not in page


def test_a_monitor_that_has_seen_nothing_has_a_page(output):
    assert "The monitor is blind: no window has been judged yet." in of_memory(Recent(), output).html


def test_a_caller_may_change_the_results_that_it_was_given(output):
    recent = Recent()
    alerts = output.alerts
    recent.add("alerts", alerts)
    before = timeless(of_memory(recent, output))
    alerts[0]["data"].clear()
    assert timeless(of_memory(recent, output)) == before


def test_old_scores_go_but_their_sums_and_the_strangest_records_stay(output, monkeypatch):
    monkeypatch.setattr(reading, "_WAITING_RECORDS", 2000)
    recent = fed(output, 10)
    strangest = recent.scores().records
    later = pq.read_table(output.path / "scores").take(np.arange(50))
    later = later.set_column(0, "id", pa.repeat("later", len(later)))
    for _ in range(2000):
        recent.add("scores", later)
    assert len(pickle.dumps(recent)) < 2_000_000
    assert recent.scores().count == 1400 + 100_000
    assert recent.scores().flagged == sum(output.scores["ood"]) + 2000 * sum(later["ood"].to_pylist())
    assert recent.scores().records == strangest != {}


def test_the_page_says_what_was_dropped(output, monkeypatch):
    monkeypatch.setattr(Recent, "most_windows", 20)
    monkeypatch.setattr(Recent, "most_alerts", 5)
    recent = Recent()
    window = output.windows[0]
    times = [f"{time}Z" for time in np.datetime64("2025-03-01T00:00:00") + 60 * np.arange(31)]
    for k in range(30):
        recent.add("windows", [window | {"start": times[k], "end": times[k + 1]}])
    recent.add("alerts", [output.alerts[0] | {"id": str(k)} for k in range(6)])
    page = of_memory(recent, output).html
    assert "has dropped the oldest: 10 windows and 1 alert." in page
    assert "It covers 2025-03-01 00:10 to 00:30 UTC." in page


def test_of_too_many_flagged_records_the_strangest_of_the_shifted_windows_stay(output, monkeypatch):
    monkeypatch.setattr(reading, "_FLAGGED_RECORDS", 120)
    scores = pq.read_table(output.path / "scores").to_pandas().assign(ood=True)
    recent = Recent()
    recent.add("windows", output.windows)
    recent.add("scores", pa.Table.from_pandas(scores))
    kept = recent.scores().flagged_records.to_pandas()
    assert list(kept.groupby(kept["timestamp"].dt.minute).size()) == [60, 60]
    shifted = scores[scores["timestamp"].dt.minute == 2]
    assert set(shifted.nlargest(60, "score")["id"]) <= set(kept["id"])


def test_endless_reasons_and_sources_are_counted_together(output):
    recent = Recent()
    names = ["".join(chr(ord("a") + int(digit)) for digit in str(number)) for number in range(3000)]
    (row,) = output.rows("rejected")
    recent.add("rejected", [row | {"reason": name} for name in names])
    scores = pq.read_table(output.path / "scores").take([0] * 3000).drop_columns(["source", "late"])
    recent.add("scores", scores.append_column("source", [names]).append_column("late", [[True] * 3000]))
    assert recent.rejections()[0]["reason"] == "Other reasons"
    assert recent.rejections()[0]["count"] == recent.scores().late["Other sources"] == 2000


def test_a_notebook_gets_the_page_as_text_in_a_sandbox(output):
    report = Report.of_folders([output.path])
    content = re.fullmatch(
        r'<iframe sandbox="allow-scripts allow-downloads" [^<>]* srcdoc="([^"<>]*)"></iframe>', report._repr_html_()
    )[1]
    assert html.unescape(content).replace('<base href="about:srcdoc">', "") == report.html
    assert MARKUP_ID not in html.unescape(content)
    assert len(repr(report)) < 100


def test_writing_replaces_only_a_web_page(output, tmp_path):
    report = Report.of_folders(str(output.path))
    (tmp_path / "page.html").write_text("old")
    report.write(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == report.html
    (tmp_path / "data.csv").write_text("kept")
    with pytest.raises(StorageError, match="is no web page"):
        report.write(tmp_path / "data.csv")
    assert (tmp_path / "data.csv").read_text() == "kept"
