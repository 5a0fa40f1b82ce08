"""One entry for each cause."""

import shlex
import subprocess

import pytest

from tests.browser.pages import WIDTHS, opened
from tests.browser.streams import begin, broken, recent, run
from tests.support import tu


def entries(page):
    return [" ".join(text.split()) for text in page.locator(".incident > summary").all_inner_texts()]


@pytest.mark.parametrize("width", WIDTHS)
def test_three_incidents_in_three_segments_are_three_entries(browser, files, tmp_path, width):
    live = broken(broken(broken(recent(24, 900), "a", [2, 3]), "b", [9, 10]), "a", [17, 18])
    output = run(files, live, tmp_path / "out", "--segment-by", "site")
    assert sum(alert["type"].endswith("firing") for alert in output.alerts) >= 12
    found = entries(opened(browser, output.path, width))
    expected = [
        f"recovered shift in {name} critical, from {begin(live, at)}" for name, at in (("a", 2), ("b", 9), ("a", 17))
    ]
    assert sorted(entry.partition(" to ")[0] for entry in found) == sorted(expected)


@pytest.mark.parametrize("given", ["", "3"], ids=["all nights", "the last"])
def test_it_starts_when_it_began_although_it_got_worse_in_a_later_night(browser, files, tmp_path, given):
    live = recent(15)
    live.loc[(live["window"] >= 3) & (live.index % 15 == 0), "a"] *= 100
    live = broken(live, "a", range(7, 15))
    nights = tmp_path / "nights"
    alerts = [
        alert
        for night in (1, 2, 3)
        for alert in run(
            files, live[live["window"] // 5 == night - 1], nights / str(night), "--state-in", nights
        ).alerts
    ]
    assert [alert["data"]["severity"] for alert in alerts] == ["warning", "critical"]
    assert entries(opened(browser, nights / given, 360)) == [f"firing shift in a critical, since {begin(live, 3)} UTC"]


@pytest.mark.parametrize("site", ["it's $(touch x) *", "two\nlines\u202e"])
def test_its_command_accepts_it_whatever_the_names_are(browser, files, tmp_path, site):
    live = recent(6, 3000)
    live["site"] = live["site"].where(live.index % 50 > 0, site)
    live.loc[(live["window"] >= 4) & (live["site"] == site), "c"] += 9
    output = run(files, live, tmp_path / "an 'odd' folder", "--segment-by", "site")
    (subject,) = {alert["subject"] for alert in output.alerts if alert["data"]["segment"]}
    command = opened(browser, output.path, 360).inner_text(".command")
    shell = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, text=True, cwd=tmp_path)
    _, *arguments = shell.stdout.split("\0")[:-1]
    assert shlex.split(command)[:2] == ["tu", "accept"] and not (tmp_path / "x").exists()
    tu(*arguments)
    assert site in subject and len(list(output.path.glob("_accepted/*"))) == len(output.alerts)
    page = opened(browser, output.path, 360)
    assert page.is_visible(".accepted") and not page.locator(".command").count()


def test_a_fall_that_only_the_reports_labels_show_has_no_command(browser, files, tmp_path):
    live = recent(6)
    live.assign(label=live["label"] ^ (live["window"] >= 3))[["id", "label"]].to_parquet(tmp_path / "labels.parquet")
    page = opened(browser, run(files, live, tmp_path / "out").path, 360, "--labels", tmp_path / "labels.parquet")
    assert entries(page)[0].startswith("firing accuracy") and not page.locator(".command").count()
