"""The window tests: their power on mild shifts beside two baselines, their false alarms, and a clean month."""

import argparse
import collections
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage, stats
from scipy.special import softmax

from benchmarks.datasets import images
from benchmarks.running import is_shifted, measures_of, reference_of
from benchmarks.simulation import Population
from tu_transforms import Scorer
from tu_transforms.alarms.judge import Judge
from tu_transforms.drift.policy import AlarmPolicy

MODELS = ["mnist_mlp", "fashion_mlp", "mnist_cnn", "fashion_cnn", "cifar10_cnn"]
WINDOW, RATE = 200, 0.01


def mild_shifts(x, random):
    """Yield the images as they are, and under each of five shifts."""
    flipped = x.reshape(len(x), -1).copy()
    for row in flipped:
        chosen = random.choice(len(row), 10, replace=False)
        row[chosen] = 255 - row[chosen]
    unit = x / 255
    shifts = {
        "clean": unit,
        "10 flipped": flipped.reshape(x.shape) / 255,
        "noise 0.03": unit + random.normal(0, 0.03, x.shape),
        "blur 0.5": ndimage.gaussian_filter(unit, 0.5, axes=(1, 2)),
        "rotation 8": ndimage.rotate(unit, 8, axes=(1, 2), reshape=False, order=1, mode="nearest"),
        "brightness 0.9": unit * 0.9,
    }
    return {name: np.rint(np.clip(shifted, 0, 1) * 255).astype(np.uint8) for name, shifted in shifts.items()}


def ks_p_values(reference, windows):
    """Two-sample Kolmogorov-Smirnov of each row of `windows`, by the asymptotic distribution."""
    places = np.searchsorted(np.sort(reference), np.sort(windows, axis=1), side="right") / len(reference)
    steps = np.arange(1, windows.shape[1] + 1) / windows.shape[1]
    gap = np.maximum(steps - places, places - steps + steps[0]).max(axis=1)
    return stats.kstwobign.sf(gap / np.sqrt(1 / len(reference) + steps[0]))


def power(options, random):
    """Fit on 10,000 training images; of the shuffled test set, 5,000 calibrate and 5,000 fill the windows."""
    rows, populations = [], {}
    for name in MODELS:
        data = name.split("_")[0]
        calibration, clean = np.split(random.permutation(images(options.data, data, "test")[0]), 2)
        model, fit = options.models / name, images(options.data, data, "train")[0][:10_000]
        scorer = Scorer(model, reference_of(model, fit, calibration))
        settings = AlarmPolicy(window=WINDOW, false_alarm_rate=RATE, min_effect=0)
        judge = scorer.reference.tester(settings, "combined", 0.99)

        def outputs(x, model=scorer.model):
            return np.concatenate([model.forward(part).logits for part in np.array_split(x, 20)]).astype(np.float64)

        usual = softmax(outputs(calibration), axis=1)
        for shift, x in mild_shifts(clean, random).items():
            measures = measures_of(scorer, x)
            drawn = np.array([random.choice(len(x), WINDOW, replace=False) for _ in range(200)])
            ours = [is_shifted(judge, measures, window) for window in drawn]
            found = softmax(outputs(x), axis=1)
            bbsd = np.min([ks_p_values(usual[:, k], found[drawn, k]) for k in range(10)], axis=0) <= RATE / 10
            ks = ks_p_values(scorer.reference.calibration["tu"], measures["tu"][drawn]) <= RATE
            rows.append(
                {"model": name, "shift": shift, "ours": np.mean(ours), "KS on TU": ks.mean(), "BBSD": bbsd.mean()}
            )
            if shift == "clean":
                populations[name] = Population(measures, 10)
    table = pd.DataFrame(rows).set_index(["model", "shift"])
    print(table["ours"].unstack().round(2).to_string())
    is_clean = table.index.get_level_values("shift") == "clean"
    print(pd.DataFrame({"mean power": table[~is_clean].mean(), "clean": table[is_clean].mean()}).round(3), flush=True)
    return populations


def false_alarms(population, random, draws):
    """Each draw takes 2,000 new calibration records, or 10,000 with a season, and one new window."""
    tied = Population({name: column[:60] for name, column in population.measures.items()}, 10)
    seasonal = Population.synthetic(0, size=100_000).seasonal(random)
    cases = {"plain": {}, "ties": {}, "one class": {"only_class": 1}, "20 segments": {"segments": 20}}
    cases |= {"30 columns and a season": {}, "the same, one class": {"only_class": 1}}
    sources = {"ties": tied, "30 columns and a season": seasonal, "the same, one class": seasonal}
    sizes, rates = [1, 10, 30, 200, 2000, 20_000, 1_000_000], {}
    for case, options in cases.items():
        source, alarms = sources.get(case, population), np.zeros(len(sizes))
        repeats = draws // 4 if case == "20 segments" or source is seasonal else draws
        for _ in range(repeats):
            judge = source.judge(random, 10_000 if source is seasonal else 2000, false_alarm_rate=RATE, min_effect=0)
            for index, size in enumerate(sizes):
                rows, _ = Judge(judge).judge(next(source.windows(judge, random, size, **options)))
                alarms[index] += any(row["shifted"] for row in rows)
        rates[f"{case} ({repeats} draws)"] = alarms / repeats
    print(
        f"\nClean windows called shifted, for a stated {RATE}:\n{pd.DataFrame(rates, sizes).T.round(4).to_string()}",
        flush=True,
    )


def month(population, random, per_minute):
    judge = population.judge(random)
    monitor, totals = Judge(judge), collections.Counter()
    windows = population.windows(judge, random, per_minute)
    for window in itertools.islice(windows, 30 * 1440):
        totals.update(monitor.judge(window).totals())
    window = next(windows)
    window.overall.sums["vector"] += per_minute * 0.5  # Half a standard deviation in every direction.
    fired = [alert["subject"] for alert in monitor.judge(window)[1]]
    print(f"A clean month at {per_minute} records a minute: {dict(totals)}. A gross shift then fires {fired}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--models", required=True, type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    population = power(options, random)["fashion_mlp"]
    false_alarms(population, random, options.draws)
    for per_minute in (50, 500):
        month(population, random, per_minute)


if __name__ == "__main__":
    main()
