"""Users' text, the layout and a notebook's frame."""

import pytest

from tests.browser.pages import WIDTHS, opened
from tests.pipelines.report import grouped
from tests.pipelines.report.runs import MARKUP_ID, MARKUP_REASON, MARKUP_SEGMENT, stretched
from tu_transforms.report.page import Report

FOREIGN = "img, u, #reason, script:not(body > script)"


@pytest.mark.parametrize("width", WIDTHS)
def test_markup_stays_text_and_the_page_fits(browser, output, width):
    page = opened(browser, output, width)
    assert page.locator("script").count() == 2
    text = page.inner_text("body")
    assert all(markup in text for markup in (MARKUP_ID, MARKUP_SEGMENT, MARKUP_REASON, "<u>name</u>"))
    assert page.title() == "<u>name</u>: drift report"
    assert page.locator(FOREIGN).count() == 0


def test_an_alarm_is_marked_over_its_windows_and_leads_to_its_cause(browser, output):
    page = opened(browser, output, 1280)
    chart = page.locator(".chart").first
    mark, box = chart.locator(".alarm-mark").last, chart.bounding_box()
    # It begins with minute 2 of 7, and ends with the second calm one, minute 5.
    assert (mark.bounding_box()["x"] - box["x"]) / box["width"] == pytest.approx(2 / 7, abs=0.005)
    assert mark.bounding_box()["width"] / box["width"] == pytest.approx(4 / 7, abs=0.005)
    mark.click()
    assert "The strangest records" in page.inner_text(":target")


def test_in_a_notebook_the_page_keeps_to_its_frame(browser, output, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f'<meta charset="utf-8"><h1>Notebook</h1>{Report.of_folders([output])._repr_html_()}')
    page = browser.new_page()
    page.goto(notebook.as_uri())
    assert page.inner_text("body").strip() == "Notebook"
    assert page.evaluate("getComputedStyle(document.body).margin") == "8px"
    frame = page.frame_locator("iframe")
    assert MARKUP_ID in frame.locator("body").inner_text()
    assert frame.locator(FOREIGN).count() == 0
    assert "whole stream" in frame.locator(".values .selected").inner_text()
    assert page.frames[1].evaluate("origin") == "null"
    frame.get_by_text("See why").click()
    assert "The strangest records" in frame.locator(":target").inner_text()


def test_a_long_run_opens(browser, output, tmp_path):
    page = opened(browser, stretched(output, tmp_path / "long"), 1280)
    page.fill("[name=time]", "2025-03-04T11:20")
    assert "77" in page.inner_text(".values .selected").split()
    assert page.inner_text("h1").startswith("2,000 incidents are firing")
    assert page.locator(".chart").first.locator(".alarm-mark").count() == 1  # Stacked, they would hide the chart.


def test_a_groups_members_stay_text_and_fit(browser, tmp_path):
    run = grouped.watched(grouped.vector_records(), tmp_path, "--reference", grouped.vector_reference(tmp_path))
    page = opened(browser, run.out, 360, "--input", run.source, "--training", tmp_path / "fit")
    assert page.locator(".members li").first.inner_text().count(grouped.MARKUP) == 3
    assert page.locator(FOREIGN).count() == 0
