"""Values, charts, tables and ids, held against the monitor's own output."""

import csv
import itertools
import re

import numpy as np
import pandas as pd
import pytest

from tests.browser.pages import WIDTHS, loaded, opened
from tests.browser.streams import begin, recent, run
from tests.labels import shop
from tests.pipelines.report.runs import year
from tests.support import tu
from tu_transforms import Reference

FORMULAS = ['=HYPERLINK("x","y")', "+1", "-2", "@a", "\t=1", " =1", 'two\n"lines", é']


@pytest.fixture(scope="module")
def incident(files, tmp_path_factory):
    live = recent(10, 900)
    live.loc[live["window"].isin([4, 5]) & (live["site"] == "s1"), "a"] *= 100
    live["site"] = live["site"].replace("s1", "=1+1")
    live["id"] = [f"{FORMULAS[row % len(FORMULAS)]}{row}" for row in live.index]
    return live, run(files, live, tmp_path_factory.mktemp("closer") / "out", "--segment-by", "site")


def cells(page, selector):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"{selector} tr").all()[1:]]


def saved(page, name):
    with page.expect_download() as download:
        page.click(f"[name={name}]")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("width", WIDTHS)
def test_the_values_of_a_chosen_time_are_those_of_its_rows(browser, incident, width):
    live, output = incident
    page = opened(browser, output.path, width)
    page.fill("[name=time]", begin(live, 4).replace(" ", "T"))
    rows = [row for row in output.windows if row["start"].startswith(begin(live, 4).replace(" ", "T"))]
    for shown, row in zip(cells(page, ".values"), rows, strict=True):
        assert shown[:2] == [row["segment"] or "The whole stream", row["severity"] or "calm"]
        assert shown[2:4] == [str(row["count"]), str(row["ood_count"])]
        figures = [row["tu_quantiles"]["0.5"], row["estimate"]["accuracy"]]
        assert list(map(float, shown[6:8])) == pytest.approx(figures, rel=0.006)
        assert shown[-1].startswith("a (range") == bool(row["shifted"])

    page.locator(".chart").first.click(
        position={"x": page.locator(".chart").first.bounding_box()["width"] * 0.15, "y": 9}
    )
    assert cells(page, ".windows")[1] == page.locator(".windows .selected td").all_inner_texts()
    assert begin(live, 1) in page.inner_text(".chosen").partition(" to ")[0]


@pytest.mark.parametrize("width", WIDTHS)
def test_each_segment_has_a_chart_of_each_column(browser, incident, width):
    page = opened(browser, incident[1].path, width)
    page.select_option("[name=measure]", "column a: effect")
    raised = {}
    for segment in ("=1+1", "s0"):
        page.select_option("[name=segment]", segment)
        heights = re.findall(r",([\d.e-]+)H", page.get_attribute(".closer .line", "d"))
        assert len(heights) == 10
        raised[segment] = [window for window, height in enumerate(heights) if float(height) < 1000]
    assert raised == {"=1+1": [4, 5], "s0": []}


@pytest.mark.parametrize("width", WIDTHS)
def test_an_incidents_ids_can_be_copied_and_saved_and_stay_text(browser, incident, width):
    live, output = incident
    page = opened(browser, output.path, width)
    page.click("button[data-start]")
    scores = pd.DataFrame(output.scores).merge(live[["id", "window"]])
    flagged = scores[scores["ood"] & scores["window"].between(4, 7)]
    assert page.inner_text(".found").startswith(f"These are all {len(flagged)},")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("[name=copy]")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert sorted(copied.split("\n")) == sorted("\n".join(flagged["id"]).split("\n"))

    rows = saved(page, "save-ids")
    assert sorted(row["id"].removeprefix("'") for row in rows) == sorted(flagged["id"])
    page.select_option("[name=segment]", "=1+1")
    windows = saved(page, "save-windows")
    assert [(row["segment"], row["verdict"]) for row in windows] == [("'=1+1", "critical")] * 2 + [
        ("'=1+1", "calm")
    ] * 2
    assert not any(re.match(r"\s*[=+@-]", cell) for row in rows + windows for cell in row.values())


def test_with_many_windows_the_real_accuracy_is_a_mean_as_the_estimate_is(browser, files, tmp_path):
    live = recent(2000, 12)
    live[["id", "label"]].to_parquet(tmp_path / "labels.parquet")
    output = run(files, live, tmp_path / "out")
    page = opened(browser, output.path, 360, "--labels", tmp_path / "labels.parquet")
    chart = page.locator(".chart").first
    real, estimated = (
        np.mean([int(down) for down in re.findall(r",(\d+)", chart.locator(style).first.get_attribute("d"))])
        for style in (".real", ".line")
    )
    assert abs(real - estimated) < 40  # In thousandths of the chart's height.
    accuracy = np.mean(shop.predicted(live) == live["label"])
    assert f"cover 24,000 records in 2,000 windows. Their accuracy is {accuracy:.1%}" in page.inner_text(".labels")


@pytest.mark.parametrize("width", WIDTHS)
def test_a_change_of_reference_has_its_figures(browser, files, tmp_path, width):
    live, nights = recent(8), tmp_path / "nights"
    first = run(files, live[live["window"] < 4], nights / "1", "--state-in", nights)
    other = Reference.fit(
        files.model, shop.records(2000, 2), calibration=shop.records(2000, 3), output=tmp_path / "new"
    )
    run(files, live[live["window"] >= 4], nights / "2", "--state-in", nights, "--reference", tmp_path / "new")
    before, after = cells(opened(browser, nights, width), ".references")
    assert before[:4] == [
        first.windows[0]["reference_id"],
        begin(live, 0),
        "1,200",
        f"{np.mean(first.scores['ood']):.1%}",
    ]
    assert after[:3] == [other.id, begin(live, 4), "1,200"]


def test_a_year_of_hours_in_20_segments_is_small_and_whole_and_its_axes_can_be_read(browser, output, tmp_path):
    tu("report", year(output, tmp_path / "year"))
    assert (tmp_path / "year/report.html").stat().st_size < 10_000_000
    for width in WIDTHS:
        page = loaded(browser, tmp_path / "year/report.html", width)
        page.fill("[name=time]", "2025-01-01T00:00")
        assert len(cells(page, ".values")) == 21 and page.is_hidden(".cut")
        for chart in page.locator(".chart:visible").all():
            for labels in (".x:visible", ".y b"):
                boxes = [label.bounding_box() for label in chart.locator(labels).all()]
                assert boxes and not any(overlap(*pair) for pair in itertools.combinations(boxes, 2))


def overlap(one, other):
    sides = ("x", "width"), ("y", "height")
    return all(one[at] < other[at] + other[size] and other[at] < one[at] + one[size] for at, size in sides)
