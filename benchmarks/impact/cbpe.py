"""NannyML's CBPE on saved probabilities. It runs in an environment that has NannyML and not tu-drift."""

import importlib
import json
import os
import sys
import warnings

import numpy as np
import pandas as pd


def main():
    os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
    warnings.simplefilter("ignore")
    nannyml, saved = importlib.import_module("nannyml"), np.load(sys.argv[1])
    classes = np.unique(saved["labels"])  # It takes only classes that the calibration records have.
    is_binary = len(classes) == 2

    def frame(chances):
        columns = {f"p{label}": chances[:, label] for label in classes}
        return pd.DataFrame(columns | {"predicted": classes[chances[:, classes].argmax(axis=1)]})

    estimator = nannyml.CBPE(
        metrics=["accuracy"],
        y_pred="predicted",
        y_true="label",
        y_pred_proba="p1" if is_binary else {label: f"p{label}" for label in classes},
        problem_type="classification_binary" if is_binary else "classification_multiclass",
        chunk_number=1,
    ).fit(frame(saved["calibration"]).assign(label=saved["labels"]))
    results = (estimator.estimate(frame(saved[f"window_{index}"])) for index in range(len(saved.files) - 2))
    print(json.dumps([float(result.to_df()["accuracy", "value"].iloc[-1]) for result in results]))


if __name__ == "__main__":
    main()
