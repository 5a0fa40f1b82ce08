"""The AUROC of the adversarial detector and its baselines, against attacks and harmless noise of the same size.

python -m benchmarks.adversarial --data DIR [--cases mnist fashion] [--speed]
"""

import argparse
import timeit
from collections.abc import Iterable

import numpy as np

from benchmarks.adversarial.detectors import Detectors, clean_images, scorer_of
from benchmarks.adversarial.networks import CACHE, CASES, Case, trained
from benchmarks.adversarial.samples import samples
from tu_pipelines.commands.evaluate import separation
from tu_transforms import Scorer


def report(case: Case, data: str) -> None:
    """Print a case's table. A cell has attack against clean, noise against clean, and attack against noise."""
    found, detectors = samples(case, data), Detectors(case, data)
    clean, attacks = detectors(found.clean), found.attacked.values()
    pairs = [(detectors(attack.images), detectors(attack.noisy)) for attack in attacks]
    flagged = clean.pop("flagged").mean()
    print(f"\n### {case.name}\n\nAccuracy {found.accuracy:.1%}. Clean images flagged: {flagged:.1%}.\n")
    _row("", found.attacked)
    print("|---" * (len(pairs) + 1) + "|")
    for name, base in clean.items():
        _row(name, (_aurocs(base, attacked[name], noisy[name]) for attacked, noisy in pairs))
    _row("flagged, %: attack / noise", (" / ".join(f"{100 * s['flagged'].mean():.0f}" for s in pair) for pair in pairs))
    _row("images: attack / noise", (f"{len(attack.images)} / {len(attack.noisy)}" for attack in attacks))
    _row("flip rate, median L2", (f"{attack.flip_rate:.0%}, {attack.median_l2:.2f}" for attack in attacks))


def speed(case: Case, data: str) -> float:
    """Return the records a second of `Scorer.score`: the median of five passes over 1,000 images."""
    fit, x = clean_images(case, data)
    reference = CACHE / case.name / "reference"
    if not reference.exists():
        trained(case, data)
        scorer_of(case, fit, x).reference.write(reference)
    scorer = Scorer(case.model, reference, detector="adversarial")
    scorer.score(x)
    return len(x) / float(np.median(timeit.repeat(lambda: scorer.score(x), number=1, repeat=5)))


def _aurocs(clean: np.ndarray, attacked: np.ndarray, noisy: np.ndarray) -> str:
    pairs = (clean, attacked), (clean, noisy), (noisy, attacked)
    return " / ".join(f"{100 * separation(*pair)['auroc']:.1f}" for pair in pairs)


def _row(name: str, cells: Iterable[str]) -> None:
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Print one table for each case, or only the speed."""
    cases = {case.name: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder of the data sets")
    parser.add_argument("--cases", nargs="+", choices=list(cases), default=list(cases))
    parser.add_argument("--speed", action="store_true", help="only print the records a second on the MNIST LeNet")
    flags = parser.parse_args()
    if flags.speed:
        print(f"{speed(cases['mnist'], flags.data):,.0f} records a second")
        return
    for name in flags.cases:
        report(cases[name], flags.data)


if __name__ == "__main__":
    main()
