"""The top of the page, which needs no script."""

import os
import re
import time

import pandas as pd
import pytest

from tests.browser.pages import WIDTHS, is_green, loaded, opened, top
from tests.browser.streams import begin, broken, recent, run
from tests.support import tu
from tu_transforms import Monitor


def tops(browser, folder, *flags):
    """Return whether the top is green, and its words. They are the same at every width."""
    wide = opened(browser, folder, WIDTHS[0], *flags, script=False)
    narrow = loaded(browser, folder / "report.html", WIDTHS[1], script=False)
    assert (is_green(wide), top(wide)) == (is_green(narrow), top(narrow))
    return is_green(wide), top(wide)


def watch(files, live, folder):
    monitor = Monitor(**files.named, output=folder)
    monitor.observe(live[["id", "timestamp", "a", "b", "c"]])
    monitor.close()


def test_green_has_a_period_and_an_age_and_ends_when_the_page_grows_old(browser, files, tmp_path):
    live = recent(4)
    run(files, live, tmp_path / "out")
    green, words = tops(browser, tmp_path / "out")
    assert green and words.startswith(f"All is well: no alarm is firing. It covers {begin(live, 0)} to ")
    assert re.search(r"The last verdict was \d+ (seconds|minutes) old", words)
    page = browser.new_page()
    page.clock.install()
    page.goto((tmp_path / "out/report.html").as_uri())
    assert is_green(page)
    page.clock.fast_forward("02:00:00")
    assert not is_green(page) and top(page).startswith("This report is out of date.")


@pytest.mark.parametrize(
    ("days", "window", "said"), [(-3, "1m", "3 days old"), (-3, 300, "3 days old"), (9, "1m", "9 days ahead")]
)
def test_records_of_another_time_are_not_green(browser, files, tmp_path, days, window, said):
    live = recent(4)
    live["timestamp"] += pd.Timedelta(days=days)
    green, words = tops(browser, run(files, live, tmp_path / "out", "--window", window).path)
    assert not green and said in words


def test_a_dead_monitor_does_not_hide_behind_a_healthy_one_of_its_model(browser, files, tmp_path):
    live = recent(4)
    dead = run(files, live.assign(timestamp=live["timestamp"] - pd.Timedelta(days=3)), tmp_path / "all/dead")
    green, words = tops(browser, dead.path, run(files, live, tmp_path / "all/well").path)
    assert not green and words.startswith("2 monitors: 1 without a recent verdict, 1 well.")


@pytest.mark.parametrize("given", ["", "3"], ids=["all nights", "the last"])
def test_a_stream_that_stops_in_the_middle_of_a_night_is_blind(browser, files, tmp_path, given):
    live, nights = recent(72, 100, "1h"), tmp_path / "nights"
    for night, hours in enumerate([range(24), range(24, 48), range(48, 58)], 1):
        run(files, live[live["window"].isin(hours)], nights / str(night), "--window", "1h", "--state-in", nights)
        if night == 2:
            assert tops(browser, nights / "2")[0]
    green, words = tops(browser, nights / given)
    assert not green and words.startswith(f"The monitor is blind since {begin(live, 58)} UTC: ")
    assert "14 hours sooner" in words


def test_so_is_one_that_falls_by_99_percent(browser, files, tmp_path):
    live = recent(10, 1000)
    run(files, live[(live["window"] < 6) | (live.index % 100 == 0)], tmp_path / "out")
    green, words = tops(browser, tmp_path / "out")
    assert not green and words.startswith(f"The monitor is blind since {begin(live, 6)} UTC: only 10 records have come")


def test_and_one_whose_times_cannot_be_read(browser, files, tmp_path):
    watch(files, recent(3).assign(timestamp="soon"), tmp_path / "out")
    green, words = tops(browser, tmp_path / "out")
    assert not green and words.startswith("The monitor is blind: 100.0% of records are invalid")


def test_and_a_monitor_that_has_stopped_saving(browser, files, tmp_path):
    monitor = Monitor(**files.named, output=tmp_path / "out")
    monitor.observe(recent(4)[["id", "timestamp", "a", "b", "c"]])
    monitor.save()
    assert tops(browser, tmp_path / "out")[0]
    monitor.close()
    assert not tops(browser, tmp_path / "out")[0]
    os.utime(tmp_path / "out/_state.json", (time.time() - 300,) * 2)
    green, words = tops(browser, tmp_path / "out")
    assert not green and re.match(r"The monitor is blind since .* UTC: it has saved nothing for 5 minutes", words)


def test_the_firing_incident_comes_before_a_worse_one_that_is_over(browser, files, tmp_path):
    live = broken(broken(recent(12), "a", [2, 3]), "c", [9, 10, 11], 1.5)
    run(files, live, tmp_path / "out")
    green, words = tops(browser, tmp_path / "out")
    assert not green and words.startswith(f"1 incident is firing: shift in c since {begin(live, 9)} UTC.")
    assert "1 other incident has ended" in words


@pytest.mark.parametrize("width", WIDTHS)
def test_monitors_with_the_default_name_get_a_row_each_and_the_worst_is_first(browser, files, tmp_path, width):
    live = recent(8)
    streams = {"calm": live, "blind": live.assign(timestamp="soon"), "hurt": broken(live, "a", [6, 7])}
    streams["odd"] = broken(live, "c", [6, 7], 1.5)
    for name, own in streams.items():
        (watch if name == "blind" else run)(files, own, tmp_path / "all" / name)
    tu("report", *(tmp_path / "all" / name for name in streams), "--output", tmp_path / "page.html")
    page = loaded(browser, tmp_path / "page.html", width)
    assert page.inner_text("h1") == "4 monitors: 1 with a critical incident, 1 blind, 1 with a warning, 1 well."
    rows = [" ".join(text.split()) for text in page.locator(".monitors li").all_inner_texts()]
    assert [(row.split()[0], re.search(r"all/(\w+)", row)[1]) for row in rows] == [
        ("critical", "hurt"),
        ("blind", "blind"),
        ("warning", "odd"),
        ("well", "calm"),
    ]
    page.locator(".monitors a").nth(2).click()
    assert "shift in c" in page.inner_text(":target h1")
    assert "c (" in page.inner_text("#m3-closer .values .selected")
    assert page.evaluate("document.documentElement.scrollWidth") == width
