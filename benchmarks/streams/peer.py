"""NannyML's univariate drift and CBPE, with their defaults. It runs in an environment that has NannyML.

python peer.py RECORDS FEATURE...
"""

import importlib
import json
import os
import sys
import warnings
from types import ModuleType

import pandas as pd

# Each window is dated as a day of its own, so that NannyML's chunks are exactly the monitor's windows.
_CHUNKS = {"timestamp_column_name": "timestamp", "chunk_period": "D"}


def drifted(nannyml: ModuleType, parts: dict[str, pd.DataFrame], features: list[str]) -> dict[str, dict]:
    """Return the columns that alert, by part and window."""
    calculator = nannyml.UnivariateDriftCalculator(features, **_CHUNKS).fit(parts["calibration"])
    found = {}
    for name, records in parts.items():
        if name == "calibration":
            continue
        windows = records["window"].unique().tolist()
        result = calculator.calculate(records).to_df().tail(len(windows))
        alerts = result.xs("alert", axis=1, level=2).eq(True)
        found[name] = {
            window: [feature for feature in features if row[feature].any()]
            for window, (_, row) in zip(windows, alerts.iterrows(), strict=True)
        }
    return found


def estimates(nannyml: ModuleType, calibration: pd.DataFrame, live: pd.DataFrame) -> list[dict[str, float] | None]:
    """Return the estimated accuracy of each window."""
    # CBPE takes only classes that the calibration records have.
    chances = {label: f"chance_{label}" for label in sorted(calibration["label"].unique().tolist())}
    is_binary = len(chances) == 2

    def predicted(records: pd.DataFrame) -> pd.DataFrame:
        by_label = pd.DataFrame({label: records[column] for label, column in chances.items()})
        return records.assign(predicted=by_label.idxmax(axis=1))

    estimator = nannyml.CBPE(
        metrics=["accuracy"],
        y_pred="predicted",
        y_true="label",
        y_pred_proba=chances[1] if is_binary else chances,
        problem_type="classification_binary" if is_binary else "classification_multiclass",
        **_CHUNKS,
    ).fit(predicted(calibration))
    result = estimator.estimate(predicted(live).drop(columns="label")).filter(period="analysis").to_df()["accuracy"]
    names = {"value": "accuracy", "lower_confidence_boundary": "low", "upper_confidence_boundary": "high"}
    rows = result[list(names)].rename(columns=names).to_dict("records")
    return [row if pd.notna(row["accuracy"]) else None for row in rows]


def main() -> None:
    os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
    nannyml = importlib.import_module("nannyml")
    warnings.simplefilter("ignore")
    table = pd.read_parquet(sys.argv[1])
    table["timestamp"] = pd.to_datetime(table["window"], unit="D")
    parts = {name: records.reset_index(drop=True) for name, records in table.groupby("part")}
    answer = {
        "drifted": drifted(nannyml, parts, sys.argv[2:]),
        "estimates": estimates(nannyml, parts["calibration"], parts["clean"]),
    }
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
