"""The real streams, and how each is split. README.md says where to get them, and whose they are."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Stream:
    """A table in the order of time, whose first parts train and calibrate a model, and whose rest is live."""

    file: str
    features: list[str]
    window: str
    training: float
    calibration: float
    chosen_on: bool
    """Whether the monitor's constants may be chosen with this stream in view."""
    label: str = "label"
    every: int = 1
    """One record in this many is taken."""

    def load(self, data_folder: str | Path) -> pd.DataFrame:
        """Return `timestamp` in UTC, the features and `label`, of the records that have no gap."""
        table = pd.read_parquet(Path(data_folder) / self.file)
        table = table.sort_values("timestamp", kind="stable")
        table = table.dropna(subset=self.features).iloc[:: self.every]
        records = table[self.features].astype(float)
        records.insert(0, "timestamp", pd.to_datetime(table["timestamp"], utc=True))
        records["label"] = table[self.label].astype(int)
        return records.reset_index(drop=True)

    def split(self, records: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return the training, the calibration and the live records."""
        trained = int(len(records) * self.training)
        calibrated = int(len(records) * (self.training + self.calibration))
        return records.iloc[:trained], records.iloc[trained:calibrated], records.iloc[calibrated:]


STREAMS: dict[str, Stream] = {
    "flights": Stream(
        file="tables/nyc_flights.parquet",
        features=["weekday", "hour", "distance", "temp", "humid", "wind_speed", "precip", "visib", "dep_delay"],
        window="1d",
        training=0.17,
        calibration=0.17,
        chosen_on=True,
        every=3,
    ),
    "elec2": Stream(
        file="elec2.parquet",
        features=["day", "period", "nswprice", "nswdemand"],
        window="7d",
        training=0.25,
        calibration=0.25,
        chosen_on=True,
        label="y",
    ),
    "bikes": Stream(
        file="tables/bike_sharing.parquet",
        features=["hour", "weekday", "workingday", "weather", "temp", "hum", "windspeed"],
        window="7d",
        training=0.3,
        calibration=0.2,
        chosen_on=True,
    ),
    "appliances": Stream(
        file="tables/appliances.parquet",
        features=["hour", "lights", "T1", "RH_1", "T2", "RH_2", "T_out", "RH_out"],
        window="2d",
        training=0.25,
        calibration=0.2,
        chosen_on=True,
    ),
    # prepare.py writes the rest.
    "beijing": Stream(
        file="streams/beijing.parquet",
        features=["hour", "dew_point", "temperature", "pressure", "wind_run", "north_west", "rain_hours"],
        window="14d",
        training=0.25,
        calibration=0.2,
        chosen_on=True,
    ),
    "chicago": Stream(
        file="streams/chicago.parquet",
        features=["weekday", "Clark_Lake", "Austin", "Belmont", "Harlem", "temp", "humidity", "wind"],
        window="100d",
        training=0.25,
        calibration=0.2,
        chosen_on=True,
    ),
    "hotel": Stream(
        file="streams/hotel.parquet",
        features=[
            "lead_time",
            "weekend_nights",
            "week_nights",
            "adults",
            "children",
            "requests",
            "online",
            "historical_adr",
        ],
        window="7d",
        training=0.3,
        calibration=0.2,
        chosen_on=True,
    ),
    "household": Stream(
        file="streams/household.parquet",
        features=["hour", "weekday", "reactive_power", "voltage", "kitchen", "laundry", "heater"],
        window="7d",
        training=0.25,
        calibration=0.2,
        chosen_on=False,
    ),
    "nyse": Stream(
        file="streams/nyse.parquet",
        features=["weekday", "last_volume", "week_volume", "last_return", "last_move", "last_volatility"],
        window="150d",
        training=0.25,
        calibration=0.2,
        chosen_on=True,
    ),
    "police": Stream(
        file="streams/police.parquet",
        features=["hour", "weekday", "lat", "long", "precinct", "by_computer"],
        window="5d",
        training=0.2,
        calibration=0.2,
        chosen_on=False,
    ),
    "rodents": Stream(
        file="streams/rodents.parquet",
        features=["month", "plot", "male", "hindfoot_length", "weight"],
        window="120d",
        training=0.25,
        calibration=0.2,
        chosen_on=True,
    ),
    "traffic": Stream(
        file="streams/traffic.parquet",
        features=["hour", "weekday", "temp", "rain", "clouds"],
        window="7d",
        training=0.25,
        calibration=0.2,
        chosen_on=False,
    ),
    "victoria": Stream(
        file="streams/victoria.parquet",
        features=["hour", "weekday", "workday", "temperature"],
        window="4d",
        training=0.25,
        calibration=0.2,
        chosen_on=True,
    ),
    "wind": Stream(
        file="streams/wind.parquet",
        features=["hour", "speed_40m", "spread_40m", "direction", "temperature", "humidity", "pressure"],
        window="7d",
        training=0.25,
        calibration=0.2,
        chosen_on=False,
    ),
}


def _variant(name: str, **changes: object) -> Stream:
    return replace(STREAMS[name], chosen_on=False, **changes)


STREAMS |= {
    "flights_other": _variant(
        "flights",
        features=["hour", "distance", "dewp", "wind_speed", "visib", "dep_delay"],
        training=0.3,
        calibration=0.2,
    ),
    "elec2_other": _variant(
        "elec2",
        features=["period", "nswprice", "nswdemand", "vicprice", "vicdemand", "transfer"],
        training=0.45,
        calibration=0.15,
    ),
    "bikes_other": _variant("bikes", features=["hour", "workingday", "temp", "hum"], training=0.15, calibration=0.15),
    "appliances_other": _variant(
        "appliances",
        features=["hour", "lights", "T2", "T3", "RH_1", "T_out", "Windspeed"],
        training=0.35,
        calibration=0.2,
    ),
    "chicago_other": _variant(
        "chicago",
        features=["weekday", "Austin", "Belmont", "Harlem", "temp"],
        window="60d",
        training=0.35,
        calibration=0.15,
    ),
    "flights_short": _variant("flights", window="6h", every=1),
    "elec2_short": _variant("elec2", window="42h"),
}
