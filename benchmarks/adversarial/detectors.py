"""Every score of the benchmark for one case: the product's, through its references, and the baselines'."""

import numpy as np
import tensorflow as tf

from benchmarks.adversarial.baselines import Baselines
from benchmarks.adversarial.networks import Case, floats, trained
from benchmarks.adversarial.samples import CALIBRATION
from benchmarks.running import measures_of, reference_of
from tu_transforms import Scorer

_FIT = slice(0, 2000)


def clean_images(case: Case, data: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images that every detector is fitted on, and those that it is calibrated on."""
    return floats(data, case.dataset, "train")[0][_FIT].copy(), floats(data, case.dataset, "test")[0][CALIBRATION]


def scorer_of(case: Case, fit: np.ndarray, calibration: np.ndarray, *flags: str) -> Scorer:
    """Return the adversarial detector, with the initial weights if the case has them."""
    initial = ["--initial-model", case.initial] if case.initial.exists() else []
    settings = ["--detector", "adversarial", "--edge-share", case.share, *initial, *flags]
    return Scorer(case.model, reference_of(case.model, fit, calibration, *settings), detector="adversarial")


class Detectors:
    """Gives each score of a batch of images, by name. Higher is more suspect."""

    def __init__(self, case: Case, data: str, models: str) -> None:
        fit, calibration = clean_images(case, data)
        self._shipped = scorer_of(case, fit, calibration)
        self._random = scorer_of(case, fit, calibration, "--edge-criterion", "random")
        self._combined = Scorer(case.model, self._shipped.reference, detector="combined")
        self._calibration = measures_of(self._shipped, calibration)
        network = trained(case, data, models)
        kernels = [weights for weights in network.get_weights() if weights.ndim > 1]
        self._baselines = Baselines(network, fit, calibration, _edge_scores(case, kernels), case.share)

    def __call__(self, x: np.ndarray) -> dict[str, np.ndarray]:
        measures = measures_of(self._shipped, x)
        return {
            "`adversarial`": measures["score"],
            "all points": self._two_sided(measures, "edge_points"),
            "components": self._two_sided(measures, "edge_components"),
            "SVM": measures["edge_svm"],
            "random edges": measures_of(self._random, x)["score"],
            **self._baselines(x),
            "`combined`": measures_of(self._combined, x)["score"],
            "flagged": measures["ood"],
        }

    def _two_sided(self, measures: dict[str, np.ndarray], name: str) -> np.ndarray:
        return np.abs(measures[name] - np.median(self._calibration[name]))


def _edge_scores(case: Case, kernels: list[np.ndarray]) -> list[np.ndarray]:
    """Score the kernels' entries as the product does by default."""
    if not case.initial.exists():
        return [np.abs(kernel) for kernel in kernels]
    saved = tf.saved_model.load(str(case.initial))
    initial = [variable.numpy() for variable in saved.variables if variable.shape.rank > 1]
    return [np.abs(kernel) - np.abs(start) for kernel, start in zip(kernels, initial, strict=True)]
