"""A regression's mean absolute error without its labels, by a second model that predicts each record's error."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy  # It imports `sparse` on first use, and a monitor fits nothing.

from tu_transforms.detectors.features import Arrays
from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.cells import CELLS
from tu_transforms.drift.estimate import NORMAL_90
from tu_transforms.drift.probabilities import MIN_LABELLED
from tu_transforms.drift.summary import Summary

_LEVELS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
_FOLDS = 5
_PENALTIES = (10, 30, 100, 300, 1000, 10_000)  # As so many records in each cell that have the usual error.
_PRIOR_RECORDS = 30
_METHOD_ERROR = 0.3  # A standard deviation, as a part of the estimated change.
_LARGE_RISE = 0.25
_SURE = 2.5


@dataclass(frozen=True)
class ErrorModel:
    """A record's expected absolute error: the usual one, plus a term for each cell that the record is in.

    The terms are a ridge regression's, so that of a cell without labelled records is 0.
    """

    usual: np.ndarray
    edges: np.ndarray
    """The edges of the cells of the prediction and of TU, (2, levels)."""
    terms: np.ndarray
    """CELLS for the prediction, for TU, and for each column."""

    @classmethod
    def fit(cls, records: Arrays) -> tuple[Self, np.ndarray] | None:
        """Return the model and each record's expected error, or None if too few records have a `real_error`.

        A labelled record's comes from a fit that did not see it. Where records have times, a fold is a stretch of
        time, since neighbours in time err alike and would flatter the fit.
        """
        if "real_error" not in records:
            return None
        in_order = np.argsort(records["time"], kind="stable")
        labelled = in_order[~np.isnan(records["real_error"][in_order])]
        if len(labelled) < MIN_LABELLED:
            return None
        real = records["real_error"][labelled]
        edges = np.quantile(_quantities(records), _LEVELS, axis=1).T
        design = _one_hot(_places(records, edges)[labelled])
        trials = {penalty: _out_of_fold(design, real, penalty) for penalty in _PENALTIES}
        best = min(trials, key=lambda penalty: np.square(trials[penalty] - real).sum())
        model = cls(np.array(real.mean()), edges, _ridge(design, real, best))
        expected = model.expected(records)
        expected[labelled] = trials[best]
        return model, expected

    @classmethod
    def restored(cls, arrays: Arrays) -> Self | None:
        if "error_terms" not in arrays:
            return None
        return cls(arrays["error_usual"], arrays["error_edges"], arrays["error_terms"])

    def stored(self) -> Arrays:
        return {f"error_{name}": array for name, array in vars(self).items()}

    def expected(self, measures: Arrays) -> np.ndarray:
        """Return the measure `error`."""
        return np.maximum(self.usual + self.terms[_places(measures, self.edges)].sum(axis=1), 0)


def _quantities(measures: Arrays) -> np.ndarray:
    """Return the prediction, as the mean of its outputs, and TU: (2, records)."""
    return np.array([measures["prediction"].mean(axis=1), measures["tu"]])


def _places(measures: Arrays, edges: np.ndarray) -> np.ndarray:
    """Return the places of each record's terms, (records, 2 + columns)."""
    parts = [np.searchsorted(own, values) for own, values in zip(edges, _quantities(measures), strict=True)]
    if "cells" in measures:
        parts.append(measures["cells"])
    cells = np.column_stack(parts)
    return cells + CELLS * np.arange(cells.shape[1])


def _one_hot(places: np.ndarray) -> Any:
    count, width = places.shape
    starts = width * np.arange(count + 1)
    return scipy.sparse.csr_array((np.ones(places.size), places.ravel(), starts), (count, width * CELLS))


def _ridge(design: Any, real: np.ndarray, penalty: float) -> np.ndarray:
    """Return the terms that explain how the errors differ from their mean."""
    return scipy.sparse.linalg.lsqr(design, real - real.mean(), damp=math.sqrt(penalty))[0]


def _out_of_fold(design: Any, real: np.ndarray, penalty: float) -> np.ndarray:
    """Return each record's expected error by the terms of the other folds. The mean is that of the real errors."""
    folds = np.arange(len(real)) * _FOLDS // len(real)
    changes = np.empty(len(real))
    for fold in range(_FOLDS):
        held = folds == fold
        changes[held] = design[held] @ _ridge(design[~held], real[~held], penalty)
    expected = np.maximum(real.mean() + changes, 0)
    return expected * real.mean() / (expected.mean() or 1)


def of_calibration(records: Arrays) -> Arrays:
    """Return the further measures of calibration records, whose usual values the estimate needs."""
    excess = records["real_error"] - records["error"]
    labelled = ~np.isnan(excess)
    excess[~labelled] = 0
    return {"labelled": labelled, "excess": excess, "excess_squares": excess**2, "error_squares": records["error"] ** 2}


@dataclass(frozen=True)
class ErrorEstimate:
    """A window's mean absolute error and the usual one, in the label's unit."""

    mae: float
    usual: float
    margin: float
    """Half the width of the 90% interval."""
    noise: float
    """The standard deviation of `mae` among clean windows of this size."""

    def has_fallen(self) -> bool:
        """Say whether the error has risen by a quarter or more, beyond chance."""
        return self.mae - self.usual > _LARGE_RISE * self.usual + _SURE * self.noise

    def has_surely_fallen(self) -> bool:
        """Say whether even the bottom of the interval is such a rise."""
        return self.mae - self.margin > (1 + _LARGE_RISE) * self.usual

    def to_json(self) -> dict[str, Any]:
        low = max(self.mae - self.margin, 0.0)
        return {"mae": self.mae, "low": low, "high": self.mae + self.margin, "usual": self.usual}


def estimate(
    summary: Summary, baseline: Baseline, *, trust: float = 1.0, spread: float = 0.0, move: float = 0.0
) -> ErrorEstimate:
    """Estimate the mean absolute error of a summary that has the sum `error`.

    Args:
        summary: the records of one window and segment.
        baseline: the calibration records that they are compared with.
        trust: how much of the expected change from the usual error counts, from 0 to 1.
        spread: a further standard deviation for the interval, as a part of the usual error.
        move: the mean absolute change of the predictions that a broken column causes. It counts in full.
    """
    modelled = float(baseline.usual("error")[0])
    labelled = baseline.size * float(baseline.usual("labelled")[0])
    # The model may do better or worse in a segment or at an hour than its records' cells say.
    offset = baseline.size * float(baseline.usual("excess")[0]) / (labelled + _PRIOR_RECORDS)
    usual = max(modelled + offset, 0.0)
    expected = max(float(summary.sums["error"][0] / summary.count) + offset, 0.0)
    unbroken = usual + trust * (expected - usual)
    mae = math.hypot(unbroken, move)  # Independent errors add as their squares do.

    explained = math.sqrt(max(baseline.usual("error_squares")[0] - modelled**2, 0))
    widest = baseline.strata.widest
    unexplained = math.sqrt(widest.usual("excess_squares")[0] / widest.usual("labelled")[0])
    scale = mae / (float(widest.usual("error")[0]) or 1)  # Larger errors also vary more.
    sampling = math.sqrt(1 / summary.count + 1 / max(labelled, _PRIOR_RECORDS))
    deviations = (
        scale * unexplained * sampling,
        (1 - trust) * explained * sampling,
        _METHOD_ERROR * (unbroken - usual),
        _METHOD_ERROR * (mae - unbroken),
        spread * usual,
    )
    return ErrorEstimate(mae, usual, NORMAL_90 * math.hypot(*deviations), trust * explained * sampling)
