"""The kinds of fault, what each costs the model, and where a run has them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

MIN_COST = 0.15
EVERY = 5
LASTING = 8
"""The windows that a lasting fault takes, and the fewest clean ones between two."""
GRACE = 2
"""The windows after a repair in which the alarm must resolve."""

KINDS = {
    "basic": ("times 100", "all zero", "plus 2.5 sd"),
    "other": ("neighbour", "flipped sign", "half -999", "Fahrenheit"),
    "further": ("divided by 100", "stuck at maximum", "logarithm", "swapped"),
}
"""By the run that has them."""


@dataclass(frozen=True)
class Fault:
    """One way to break a column. The neighbour is the next feature."""

    kind: str
    column: str
    neighbour: str

    @property
    def columns(self) -> set[str]:
        """The columns that it is right to blame."""
        if self.kind == "swapped":
            return {self.column, self.neighbour}
        return {self.column}

    def changes(self, live: pd.DataFrame, train: pd.DataFrame) -> dict[str, pd.Series | float]:
        """Return the broken columns, as they would be if all these records had the fault."""
        values = live[self.column]
        if self.kind == "swapped":
            return {self.column: live[self.neighbour], self.neighbour: values}
        by_kind = {
            "times 100": values * 100,
            "all zero": 0.0,
            "plus 2.5 sd": values + 2.5 * train[self.column].std(),
            "neighbour": live[self.neighbour],
            "flipped sign": -values,
            "half -999": values.mask(live.index % 2 == 0, -999),
            "Fahrenheit": values * 1.8 + 32,
            "divided by 100": values / 100,
            "stuck at maximum": train[self.column].max(),
            "logarithm": np.sign(values) * np.log1p(values.abs()),
        }
        return {self.column: by_kind[self.kind]}


@dataclass(frozen=True)
class Incident:
    """A fault in a stretch of windows. Windows that have records are numbered from 0."""

    fault: Fault
    windows: range
    cost: float
    """The fall of accuracy in its first window."""


def accuracies(model: Pipeline, live: pd.DataFrame) -> np.ndarray:
    """Return the true accuracy of each window."""
    is_right = live["label"] == model.predict(live[model.feature_names_in_])
    return is_right.groupby(live["window"]).mean().to_numpy()


def costs(model: Pipeline, live: pd.DataFrame, train: pd.DataFrame) -> dict[Fault, np.ndarray]:
    """Return how far each possible fault lowers the accuracy of each window."""
    features = list(model.feature_names_in_)
    pairs = list(zip(features, features[1:] + features[:1], strict=True))
    faults = [Fault(kind, *pair) for kinds in KINDS.values() for kind in kinds for pair in pairs]
    clean = accuracies(model, live)
    broken = {fault: accuracies(model, live.assign(**fault.changes(live, train))) for fault in faults}
    # Without rounding, a cost of exactly 15 points would count only in some windows.
    return {fault: (clean - accuracy).round(9) for fault, accuracy in broken.items()}


def plan(costs: dict[Fault, np.ndarray], seed: int) -> dict[str, list[Incident]]:
    """Return the incidents of each run."""
    random = np.random.default_rng(seed)
    count = len(next(iter(costs.values())))

    def draw(kinds: tuple[str, ...], windows: range) -> list[Incident]:
        harmful = [
            Incident(fault, windows, float(cost[windows.start]))
            for fault, cost in costs.items()
            if fault.kind in kinds and min(cost[windows.start], cost[windows].mean()) >= MIN_COST
        ]
        if not harmful:
            return []
        return [harmful[random.integers(len(harmful))]]

    runs: dict[str, list[Incident]] = {name: [] for name in ("clean", *KINDS, "lasting")}
    for name, kinds in KINDS.items():
        for start in range(EVERY - 1, count, EVERY):
            runs[name] += draw(kinds, range(start, start + 1))
    start = EVERY - 1
    while start + LASTING + GRACE <= count:
        drawn = draw(KINDS["basic"], range(start, start + LASTING))
        runs["lasting"] += drawn
        start += 2 * LASTING if drawn else 1
    return runs


def inject(incidents: list[Incident], live: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """Return the live records with the incidents in them."""
    broken = live.copy()
    for incident in incidents:
        is_inside = live["window"].between(incident.windows[0], incident.windows[-1])
        for column, values in incident.fault.changes(live[is_inside], train).items():
            broken.loc[is_inside, column] = values
    return broken
