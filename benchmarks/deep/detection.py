"""Flags and windows on a published ResNet-32, on DistilBERT and on ResNet-18."""

import io

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.records import Baselines
from benchmarks.running import measures_of, reference_of, shifted_share
from tu_pipelines.commands.evaluate import separation
from tu_transforms import Scorer
from tu_transforms.detectors.features import concatenate
from tu_transforms.fitting.extraction import extract
from tu_transforms.threads import in_parallel


def outliers(path, sets, random):
    """Return the AUROCs of each set of outliers with the share of its windows that are shifted."""
    scorer = Scorer(path, reference_of(path, sets.fit, sets.calibration))
    model, reference = scorer.model, scorer.reference
    baselines, flagger = Baselines(model, sets.fit), reference.flagger("combined", 0.99)

    def measured(x):
        runs = (found for _, found in extract(model, {model.inputs[0].name: x}, np.arange(len(x)), {}))
        return concatenate([flagger(reference.fitted.measure(run, ["combined"])) | baselines(run) for run in runs])

    table, clean = {}, None
    for name, x in ({"clean": sets.clean} | sets.outliers).items():
        found = concatenate(list(in_parallel(measured, np.array_split(x, 2))))
        clean = clean or found
        scores = {key: 100 * separation(clean[key], found[key])["auroc"] for key in ("softmax", "10-NN", "tu", "score")}
        # These windows leave out the columns, so the activations alone have to show the shift.
        cells = reference.calibration["cells"]
        found |= {"id": np.arange(len(x)).astype(str), "cells": cells[random.integers(len(cells), size=len(x))]}
        table[name] = scores | {"flagged, %": 100 * found["ood"].mean()}
        table[name]["windows shifted, %"] = 100 * shifted_share(scorer, found, random)
    return pd.DataFrame(table).rename(index={"score": "combined"})


def photos(path, files, random):
    """Fit on 850 photos of 1,000 classes and calibrate on 500. The other 400 fill windows of 200."""
    fit, calibration, live = np.split(random.permutation(files), [850, 1350])
    scorer = Scorer(path, reference_of(path, fit, calibration))
    changes = {
        "clean": None,
        "half as bright": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
        "blurred by 1.5 pixels": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    }
    for name, change in changes.items():
        found = measures_of(scorer, [_changed(file, change) if change else file for file in live])
        print(
            f"{name}: {found['ood'].mean():.1%} flagged, {shifted_share(scorer, found, random):.0%} of windows shifted"
        )


def _changed(file, change):
    change(Image.open(io.BytesIO(file)).convert("RGB")).save(content := io.BytesIO(), "png")
    return content.getvalue()
