"""A shop in New York that is open on weekdays from 9:30 to 17:00, with a second till from 14:00."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support import World, records, save, table, tu
from tu_transforms.drift.seasons import Season

pytestmark = pytest.mark.slow

ZONE = "America/New_York"


def sales(first, days, seed, closed=()):
    minutes = pd.date_range(first, periods=days * 1440, freq="min", tz=ZONE)
    is_open = (minutes.day_of_week < 5) & (minutes.hour * 60 + minutes.minute >= 570) & (minutes.hour < 17)
    times = minutes[is_open & ~minutes.day.isin(closed)].repeat(2)
    tills = np.where((times.hour >= 14) & (np.arange(len(times)) % 2 == 0), "late", "main")
    return table(
        records(len(times), seed), timestamp=pa.array(times.as_unit("us").asi8, pa.timestamp("us", "UTC")), till=tills
    )


@pytest.fixture(scope="module")
def shop(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seasons")
    made = World(world.model, folder / "ref", world.train, save(sales("2025-02-10", 14, 1), folder / "held.parquet"))
    made.build = ["reference", "--model", world.model, "--input", world.train, "--calibration", made.calibration]
    tu(*made.build, "--season", "week", "--timezone", ZONE, "--segment-by", "till", "--output", made.reference)
    return made


@pytest.mark.parametrize("window", ["15m", "1h", "1d"])
def test_closed_hours_are_no_silence_even_as_the_clocks_change(shop, tmp_path, window):
    source = save(sales("2025-03-03", 12, 2), tmp_path / "live.parquet")
    assert not shop.run(source, tmp_path / "out", "--window", window, "--segment-by", "till").alerts


def test_a_missing_monday_is_silence_from_opening_time(shop, tmp_path):
    source = save(sales("2025-03-03", 12, 2, closed=[10]), tmp_path / "live.parquet")
    alerts = shop.run(source, tmp_path / "out", "--window", "1h").alerts
    found = [(alert["subject"], alert["data"]["window"]["start"], alert["data"]["severity"]) for alert in alerts]
    assert found == [("silence", "2025-03-10T13:00:00Z", "critical"), ("silence", "2025-03-11T13:00:00Z", "critical")]


def test_the_reference_notices_the_weekends(shop, tmp_path):
    assert f"season       week, in {ZONE}" in tu(*shop.build, "--timezone", ZONE, "--output", tmp_path).out


def test_a_season_needs_times_and_a_known_length(world, tmp_path):
    command = ["reference", "--model", world.model, "--input", world.train, "--output", tmp_path, "--season"]
    assert "--time-column" in tu(*command, "day", status=2).err
    assert "Choose day or week" in tu(*command, "month", status=2).err


@pytest.mark.parametrize("zone", [ZONE, "Asia/Kathmandu", "Australia/Lord_Howe", "-03:30"])
def test_slots_agree_with_pandas(zone):
    times = np.random.default_rng(0).integers(1.7e15, 1.75e15, 300)
    local = pd.to_datetime(times, unit="us", utc=True).tz_convert(zone)
    assert Season("week", zone).slots(times).tolist() == (local.hour + 24 * (local.day_of_week >= 5)).tolist()
    assert Season("day", zone).slots(times).tolist() == local.hour.tolist()
