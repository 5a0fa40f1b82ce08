"""Every score of the benchmark for one case: the product's, through its references, and the baselines'."""

import dataclasses

import numpy as np

from benchmarks.adversarial import resnet
from benchmarks.adversarial.baselines import Baselines
from benchmarks.adversarial.networks import Case, floats, trained, untrained
from benchmarks.adversarial.noise import Smoothing, with_noise
from benchmarks.adversarial.samples import CALIBRATION
from benchmarks.running import measures_of, reference_of
from tu_transforms import Model, Scorer

_FIT = slice(0, 2000)


def clean_images(case: Case, data: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images that every detector is fitted on, and those that it is calibrated on."""
    return floats(data, case.dataset, "train")[0][_FIT].copy(), floats(data, case.dataset, "test")[0][CALIBRATION]


def scorer_of(case: Case, fit: np.ndarray, calibration: np.ndarray, *flags: str) -> Scorer:
    """Return the adversarial detector, with the initial weights."""
    settings = ["--detector", "adversarial", "--edge-share", case.share, "--initial-model", case.initial, *flags]
    return Scorer(case.model, reference_of(case.model, fit, calibration, *settings), detector="adversarial")


class Detectors:
    """Gives each score of a batch of images, by name. Higher is more suspect."""

    def __init__(self, case: Case, data: str) -> None:
        fit, calibration = clean_images(case, data)
        self._shipped = scorer_of(case, fit, calibration)
        self._random = scorer_of(case, fit, calibration, "--edge-criterion", "random")
        self._combined = Scorer(case.model, self._shipped.reference, detector="combined")
        self._calibration = measures_of(self._shipped, calibration)
        network, initial = trained(case, data), untrained(case)
        pairs = zip(
            *([one.kernel for one in net.layers if hasattr(one, "kernel")] for net in (network, initial)), strict=True
        )
        growth = [np.abs(kernel) - np.abs(start) for kernel, start in pairs]
        self._baselines = Baselines(network, fit, calibration, growth, case.share)
        noisy = [with_noise(x, case.sizes[0], seed) for seed, x in enumerate((fit, calibration))]
        self._with_noise, self._smoothing = scorer_of(case, *noisy), Smoothing(Model.load(case.model), noisy[0])
        self._body = None
        if case.dataset == "cifar10":
            (self._body, last), end = (
                resnet.halves(network),
                dataclasses.replace(case, name=f"{case.name}_end", share=0.3),
            )
            last.export(str(end.model), verbose=False)
            resnet.halves(initial)[1].export(str(end.initial), verbose=False)
            inputs = [self._body.predict(x, verbose=0) for x in (fit, calibration)]
            self._ends = {
                name: scorer_of(end, *inputs, "--edge-criterion", name) for name in ("change", "growth", "random")
            }

    def __call__(self, x: np.ndarray) -> dict[str, np.ndarray]:
        measures = measures_of(self._shipped, x)
        return {
            "`adversarial`": measures["score"],
            "all points": self._two_sided(measures, "edge_points"),
            "components": self._two_sided(measures, "edge_components"),
            "SVM": measures["edge_svm"],
            "random edges": measures_of(self._random, x)["score"],
            **self._at_the_end(x),
            "fitted with noise": measures_of(self._with_noise, x)["score"],
            **self._smoothing(x),
            **self._baselines(x),
            "`combined`": measures_of(self._combined, x)["score"],
            "flagged": measures["ood"],
        }

    def _at_the_end(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Score a ResNet's last two layers alone."""
        if self._body is None:
            return {}
        inputs = self._body.predict(x, verbose=0)
        found = {name: measures_of(scorer, inputs) for name, scorer in self._ends.items()}
        scores = {f"last two layers, {name}": measures["score"] for name, measures in found.items()}
        return scores | {"last two layers, change, SVM": found["change"]["edge_svm"]}

    def _two_sided(self, measures: dict[str, np.ndarray], name: str) -> np.ndarray:
        return np.abs(measures[name] - np.median(self._calibration[name]))
