"""The speed of another tool's column drift on the payments, in hourly windows. It runs in that tool's Python.

python peers.py nannyml|evidently FOLDER
"""

import os
import statistics
import sys
import time
import warnings

import pandas as pd


def nannyml(calibration, path, names):
    import nannyml

    texts = [name for name in names if not pd.api.types.is_numeric_dtype(calibration[name])]
    options = {"timestamp_column_name": "timestamp", "chunk_period": "h", "treat_as_categorical": texts}
    calculator = nannyml.UnivariateDriftCalculator(names, **options).fit(calibration)

    def work():
        calculator.result = None
        calculator.calculate(live := pd.read_parquet(path))
        return len(live)

    return work


def evidently(calibration, path, names):
    from evidently import Report
    from evidently.presets import DataDriftPreset

    def work():  # It takes seconds for each window, so it gets every fifth hour of the first day.
        live = pd.read_parquet(path)
        windows = [rows for _, rows in live.groupby(live["timestamp"].dt.floor("h"))][:24:5]
        for rows in windows:
            Report([DataDriftPreset()]).run(rows[names], calibration[names])
        return sum(map(len, windows))

    return work


if __name__ == "__main__":
    os.environ.update(NML_DISABLE_USAGE_LOGGING="1", DO_NOT_TRACK="1")
    warnings.simplefilter("ignore")
    usual = pd.read_parquet(f"{sys.argv[2]}/calib.parquet")
    features = list(usual.columns.drop(["id", "timestamp", "label"]))
    timed = {"nannyml": nannyml, "evidently": evidently}[sys.argv[1]](usual, f"{sys.argv[2]}/live.parquet", features)
    rates = []
    for _ in range(3 if sys.argv[1] == "nannyml" else 1):
        started = time.perf_counter()
        rates.append(timed() / (time.perf_counter() - started))
    print(statistics.median(rates))
