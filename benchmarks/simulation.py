"""Simulated records for the window tests, at the level of their measures, so that a window can hold a million."""

import dataclasses

import numpy as np

from tu_transforms.detectors import p_values
from tu_transforms.drift.cells import CELLS, Column
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.seasons import NO_SLOT, Season
from tu_transforms.drift.summariser import TU_BINS, Summariser
from tu_transforms.drift.summary import Summary, WindowSummary
from tu_transforms.drift.tester import Calibration, WindowTester
from tu_transforms.timestamps import HOUR

WIDTH = 24
COLUMNS = 30


class Population:
    """A finite population, from which calibration records and windows are drawn with replacement."""

    def __init__(self, measures, classes):
        self.measures, self.classes = measures, classes
        self.size = len(measures["tu"])

    @classmethod
    def synthetic(cls, seed, size=20_000, classes=10, shift=0.0):
        """Skewed, heavy-tailed vectors whose spread depends on the class. A small `size` makes for heavy ties."""
        random = np.random.default_rng(seed)
        labels = random.integers(classes, size=size)
        spread = np.random.default_rng(0).uniform(0.5, 1.5, (classes, WIDTH))[labels]
        raw = (random.gamma(2, size=(size, WIDTH)) - 2) * spread * random.lognormal(0, 0.4, (size, 1)) / 1.5
        raw += shift / np.sqrt(WIDTH)
        length = np.linalg.norm(raw, axis=1)
        vector = raw * np.minimum(1, 4.5 / length)[:, None]
        measures = {"predicted_class": labels, "tu": length, "score": length, "vector": vector.astype(np.float32)}
        return cls(measures | {"profile": raw[:, :8], "tu_layers": length[:, None]}, classes)

    def seasonal(self, random):
        """Return the population with 30 columns, half of them tied to the class, and all following the hour of day."""
        hours, labels = random.integers(24, size=self.size), self.measures["predicted_class"]
        cycle = np.sin(hours / 24 * 2 * np.pi)[:, None]
        values = random.normal(size=(self.size, COLUMNS)) + cycle + np.outer(labels % 3, np.arange(COLUMNS) % 2)
        values = np.exp(values).round(1)  # They are skewed, and many are ties.
        values[random.random(values.shape) < 0.02 * (1 + cycle)] = np.nan
        cells = np.column_stack([Column.of_numbers("", "", column[:1000]).cells(column) for column in values.T])
        seasonal = {
            "cells": cells,
            "levels": cells.astype(np.int8),
            "slot": hours,
            "time": hours * HOUR,
            "vector": self.measures["vector"] + 0.2 * cycle,
        }
        return Population(self.measures | seasonal, self.classes)

    def judge(self, random, calibration=2000, window="1m", **settings):
        """Draw calibration records, and return the judge that they make."""
        rows = random.integers(self.size, size=calibration)
        drawn = {name: column[rows] for name, column in self.measures.items()}
        drawn["ood"] = self._flags(drawn["score"], drawn["score"])
        layers = {f"layer_{index}": 8 for index in range(drawn["tu_layers"].shape[1])}
        norm = Calibration("simulated", layers, drawn, {}, 0.0, Summariser("simulated", drawn, self.classes, 0))
        if "cells" in drawn:
            columns = [Column.of_numbers(f"c{k}", str(k), np.arange(100.0)) for k in range(drawn["cells"].shape[1])]
            changes = np.zeros((len(columns), CELLS, 2, self.classes))
            summariser = Summariser("simulated", drawn, self.classes, 0, columns)
            norm = dataclasses.replace(norm, summariser=summariser, columns=tuple(columns), changes=changes)
        if "slot" in drawn:
            norm = dataclasses.replace(norm, season=Season("day", "UTC"))
        return WindowTester(norm, AlarmPolicy(window=window, **settings))

    def windows(self, judge, random, count, *, only_class=None, segments=0):
        """Yield windows of `count` records for ever."""
        measures, summariser = self.measures, judge.calibration.summariser
        labels = measures["predicted_class"]
        flags = self._flags(judge.calibration.records["score"], measures["score"])
        bins, chances = summariser.tu_bins(measures["tu"]), np.ones(self.size)
        if only_class is not None:
            chances = (labels == only_class) * 1.0
        summed = {name: measures[name].astype(np.float64) for name in ("vector", "profile", "tu_layers")}
        first_hour, hour = random.integers(24) if "slot" in measures else 0, None

        def draw(size):
            if size < len(members):
                rows, weights = random.choice(members, size), np.ones(size)
            else:
                rows, weights = members, random.multinomial(size, np.full(len(members), 1 / len(members))) * 1.0
            sums = {name: weights @ values[rows] for name, values in summed.items()} | {
                "classes": np.bincount(labels[rows], weights, self.classes),
                "class_tu": np.bincount(labels[rows], weights * measures["tu"][rows], self.classes),
                "tu_bins": np.bincount(bins[rows], weights, TU_BINS),
            }
            if "cells" in measures:
                cells = measures["cells"][rows].T
                sums["cells"] = np.concatenate([np.bincount(column, weights, CELLS) for column in cells])
            if "slot" in measures:
                sums["slots"] = np.bincount(measures["slot"][rows], weights, NO_SLOT + 1)
            return Summary.of(sums, count=size, flagged=weights @ flags[rows])

        index = 0
        while True:
            if hour != (hour := (first_hour + index * judge.policy.windowing.size // HOUR) % 24):
                members = np.flatnonzero(chances * (measures.get("slot", hour) == hour))
            sizes = random.multinomial(count, [1 / segments] * segments) if segments else ()
            parts = {f"s{number}": draw(int(size)) for number, size in enumerate(sizes) if size}
            yield WindowSummary.of(index, "simulated", parts or {None: draw(count)})
            index += 1

    @staticmethod
    def _flags(calibration, scores):
        return p_values.is_flagged(p_values.p_values(np.sort(calibration), scores, 0), 0.99)
