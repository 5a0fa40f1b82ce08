"""Running a model on made-up records, whole and in other batches."""

from collections.abc import Iterator, Sequence

import numpy as np

from tu_transforms.errors import ModelError, RecordError
from tu_transforms.model.runtime import Runtime

_PROBE_RECORDS = 3

Values = dict[str, np.ndarray]


class ProbeRun:
    """The first probe on which the model gives finite values, and the `values` of the tensors asked for.

    `constants` are tensors that do not depend on the records, which later runs leave out.
    """

    def __init__(self, runtime: Runtime, tensors: Sequence[str], constants: Sequence[str] = ()) -> None:
        self._tensors = list(dict.fromkeys(tensors))
        self._fetches = list(dict.fromkeys([*tensors, *constants]))
        self._tap, self._probes = runtime.tap(self._fetches), runtime.probes()
        self.count = runtime.batch_size or _PROBE_RECORDS
        failure = "The model gave NaN or infinity"
        for recipe in self._probes.recipes():
            self._recipe, self.probe = recipe, self._probes.make(recipe, self.count)
            try:
                self.values = dict(zip(self._fetches, self._tap(self.probe), strict=True))
            except RecordError as error:
                failure = str(error)
                continue
            if all(np.isfinite(value).all() for value in self.values.values()):
                break
        else:
            raise ModelError(
                f"The model cannot be checked, since it takes none of the made-up records tried. {failure}. "
                "Check its weights, or export a signature that takes decoded features."
            )
        self.tolerance = 3e-2 if any(value.dtype.itemsize < 4 for value in self.values.values()) else 2e-3

    def again(self, rows: Sequence[int]) -> Values | None:
        """The values for a batch of these rows of the probe, or None if the model fails on it."""
        return self._run([array[list(rows)] for array in self.probe])

    def resized(self) -> Iterator[Values]:
        """The values for records of each other size that the model takes."""
        for recipe in self._probes.resized(self._recipe):
            if values := self._run(self._probes.make(recipe, self.count)):
                yield values

    def _run(self, arrays: list[np.ndarray]) -> Values | None:
        try:
            return dict(zip(self._tensors, self._tap(arrays), strict=False))
        except RecordError:
            return None


def close(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    """Whether two arrays agree, relative to the largest value expected."""
    if actual.shape != expected.shape:
        return False
    if np.array_equal(actual, expected):
        return True
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    return bool(np.abs(actual - expected).max() <= tolerance * np.abs(expected).max())
