import datetime
import decimal

import pyarrow as pa
import pytest

from tu_transforms.records.times import TimeFormat, to_times
from tu_transforms.timestamps import iso

INSTANT = "2025-03-01T12:30:05Z"


def read(value, container=list, **clock):
    times, faults = to_times(container([value]), "t", TimeFormat(**clock))
    return faults[0].reason if faults else iso(times[0])


@pytest.mark.parametrize("container", [list, pa.array])
@pytest.mark.parametrize(
    "text",
    [
        "2025-03-01T12-30-05",
        "2025-03-01 12-30-05",
        "2025_03_01_12_30_05",
        "2025-03-01-12.30.05",
        "2025-03-01T12-30-05Z",
        "20250301_123005",
        "20250301T123005Z",
        "2025-03-01T07:30:05-05",
        "2025-03-01 13:30:05 +01:00",
        "2025-03-01T13:30:05+01:00[Europe/Paris]",
        "2025-03-01T12:30:05Z[UTC]",
        "2025-03-01 12:30:05.000000001 +0000 UTC",
        "2025-03-01 13:30:05 +0100 CET m=+0.002",
        "2025-03-01 13:30:05.000 Europe/Paris",
        "2025-03-01 12:30:05 UTC",
        "01/Mar/2025:13:30:05 +0100",
        "01-MAR-2025 12:30:05",
        "Sat Mar 01 2025 13:30:05 GMT+0100 (Central European Standard Time)",
        "Sat Mar 01 12:30:05 +0000 2025",
        "2025.03.01 12:30:05",
    ],
)
def test_text_with_one_meaning_is_read(container, text):
    assert read(text, container) == INSTANT


@pytest.mark.parametrize("container", [list, pa.array])
@pytest.mark.parametrize(
    "value",
    [
        *("2025-03-01-12-15", "2025-03-01T12-15", "2025-03-01-05:00", "2025/13/01", "1 Mar 2025 12.30", "1 Mar 25"),
        *("45717.52", 45717.52, 20148, 202503, 250301, 2025060, 20250301, 2503011230, 2025030112, 202503011230),
        *(20250301123005, 20250301123005000, 638764290050000000, 133853058050000000, -1),
    ],
)
def test_what_has_several_meanings_is_named_with_the_flag(container, value):
    reason = read(value, container)
    assert str(value) in reason and "`time_format`" in reason


@pytest.mark.parametrize("container", [list, pa.array])
@pytest.mark.parametrize(
    ("value", "clock"),
    [
        ("45717.520891204", {"format": "excel"}),
        (45717.562557870, {"format": "excel", "zone": "Europe/Paris"}),
        (638764290050000000, {"format": "ticks"}),
        ("1740832205000", {"format": "ms"}),
        (decimal.Decimal("1740832205.0"), {}),
        (20250301123005000, {"format": "%Y%m%d%H%M%S%f"}),
        (20250301123005.0, {"format": "%Y%m%d%H%M%S"}),
        (datetime.datetime(2025, 3, 1, 12, 30, 5), {"format": "%d/%m/%Y"}),
        (datetime.datetime(2025, 3, 1, 12, 30, 5), {"format": "excel"}),
    ],
)
def test_the_flag_settles_it_and_a_declared_type_comes_first(container, value, clock):
    assert read(value, container, **clock) == INSTANT


def test_seconds_from_a_start_are_read():
    assert (read(90), read(86_400, format="s")) == ("1970-01-01T00:01:30Z", "1970-01-02T00:00:00Z")
