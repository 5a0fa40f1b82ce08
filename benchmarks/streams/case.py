"""A stream with a model and planned faults, which each tool is then shown."""

import inspect
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from joblib import Memory
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.streams import faults
from benchmarks.streams.data import Stream

_ARCHITECTURES = (32, 16), (64,)


@dataclass(frozen=True)
class Case:
    """One stream and seed. The calibration and the live records have their window's number in `window`."""

    stream: Stream
    model: Pipeline
    train: pd.DataFrame
    calibration: pd.DataFrame
    live: pd.DataFrame
    incidents: dict[str, list[faults.Incident]]
    """By run."""

    @classmethod
    def of(cls, stream: Stream, data_folder: Path, seed: int, memory: Memory) -> "Case":
        train, calibration, live = stream.split(stream.load(data_folder))
        model = memory.cache(_fit)(train[stream.features], train["label"], seed)
        live = _numbered(live, stream)
        incidents = memory.cache(_plan)(model, live, train, seed, inspect.getsource(faults))
        return cls(stream, model, train, _numbered(calibration, stream), live, incidents)

    def records(self, run: str) -> pd.DataFrame:
        """Return the live records of a run."""
        return faults.inject(self.incidents[run], self.live, self.train)

    def starts(self) -> pd.DatetimeIndex:
        """Return the start of each live window that has records."""
        return pd.DatetimeIndex(_starts(self.live, self.stream).unique())

    def usual(self) -> float:
        """Return the accuracy on the calibration records."""
        return float(self.model.score(self.calibration[self.stream.features], self.calibration["label"]))


def _fit(features: pd.DataFrame, labels: pd.Series, seed: int) -> Pipeline:
    network = MLPClassifier(_ARCHITECTURES[seed % 2], random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_pipeline(StandardScaler(), network).fit(features, labels)


def _plan(
    model: Pipeline, live: pd.DataFrame, train: pd.DataFrame, seed: int, rules: str
) -> dict[str, list[faults.Incident]]:
    """`rules` is there for the cache, which must plan again when they change."""
    return faults.plan(faults.costs(model, live, train), seed)


def _starts(records: pd.DataFrame, stream: Stream) -> pd.Series:
    return records["timestamp"].dt.floor(stream.window.replace("d", "D"))


def _numbered(records: pd.DataFrame, stream: Stream) -> pd.DataFrame:
    numbers, _ = pd.factorize(_starts(records, stream))
    return records.assign(window=numbers)
