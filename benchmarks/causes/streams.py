"""Streams of windows that are drawn from the measures of some records, and what the alarms make of them."""

from typing import NamedTuple

import numpy as np

from benchmarks.causes.records import Records
from benchmarks.running import measures_of
from tu_transforms import Reference, Scorer
from tu_transforms.alarms.judge import Judge
from tu_transforms.detectors.features import Arrays, concatenate, take
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summariser import Placed

CAMERAS = np.array([f"camera {number}" for number in range(5, 9)], object)
FAULTY_CAMERA = "camera 7"
_START = 1_750_000_000 // 3600  # In hours.
_HISTORY_HOURS = 8


class Setup(NamedTuple):
    """What the reference is told beside the records."""

    labels: bool
    times: bool
    segments: bool = False


class Bench:
    """One reference, with default settings."""

    def __init__(self, model, fit: Records, calibration: Records, setup: Setup, random) -> None:
        name = model.inputs[0].name
        tables, settings = [{name: fit.x}, {name: calibration.x}], {}
        if setup.labels:
            tables[1]["label"] = calibration.labels
        if setup.times:
            settings["time_column"] = "time"
            for table in tables:
                table["time"] = 3600 * (_START - random.uniform(0, _HISTORY_HOURS, len(table[name])))
        if setup.segments:
            settings["segment_by"] = "camera"
            tables[1]["camera"] = random.choice(CAMERAS, len(calibration.x))
        reference = Reference.fit(model, tables[0], calibration=tables[1], **settings)
        self._scorer, self._random = Scorer(model, reference), random
        self._testers = {}
        self._has_times = setup.times

    def measures(self, records: Records) -> Arrays:
        return measures_of(self._scorer, records.x)

    def window(self, measures: Arrays, size: int) -> Arrays:
        """Draw a window. It has no segments."""
        return take(measures, self._random.choice(len(measures["tu"]), size, replace=False))

    def of_cameras(self, clean: Arrays, faulty: Arrays, size: int) -> Arrays:
        """Draw a window of different photos, of which one camera's are faulty."""
        parts = np.array_split(self._random.choice(len(clean["tu"]), size, replace=False), len(CAMERAS))
        return concatenate(
            [
                take(faulty if camera == FAULTY_CAMERA else clean, rows)
                | {"camera": np.full(len(rows), camera, object)}
                for camera, rows in zip(CAMERAS, parts, strict=True)
            ]
        )

    def judged(self, windows: list[Arrays]) -> list:
        """Return the rows and the alerts of each window of a new stream."""
        size, reference = len(windows[0]["tu"]), self._scorer.reference
        if size not in self._testers:
            policy = AlarmPolicy(window="1h" if self._has_times else size)
            self._testers[size] = reference.tester(policy, "combined", 0.99)
        judge, found = Judge(self._testers[size]), []
        for index, window in enumerate(windows, _START if self._has_times else 0):
            zeros, segments = np.zeros(size), window.get("camera", np.full(size, None))
            placed = Placed(np.arange(size), np.full(size, index), segments, zeros, zeros + 0.5, zeros)
            (summary,) = reference.summariser.windows(window, [], placed)
            found.append(judge.judge(summary))
        return found
