"""The size of the report on a year of hourly windows with 20 segments, and how long Chromium takes to open it."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.running import timed_tu
from tests.browser.pages import WIDTHS, chromium, loaded
from tests.browser.streams import broken, recent, run
from tests.labels import shop
from tests.pipelines.report.runs import year


def main():
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder = Path(name)
        short = run(shop.saved(folder), broken(recent(6), "a", [2, 3]), folder / "runs/short")
        seconds, _ = timed_tu("report", year(short.path, folder / "year"))
        page = folder / "year/report.html"
        print(f"It took {seconds:.0f} s to write {page.stat().st_size / 1e6:.1f} MB.")
        for width in WIDTHS:
            times = []
            for _ in range(5):
                started = time.perf_counter()
                loaded(browser, page, width)
                times.append(time.perf_counter() - started)
            print(f"At {width} pixels, its tables are filled after {statistics.median(times):.1f} s.")


if __name__ == "__main__":
    main()
