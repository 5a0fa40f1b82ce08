"""The monitor beside plain RunInference, its start, and one record in a serving path."""

import statistics
import timeit

from benchmarks.speed.runs import Bench, run

_MODELS = {"fashion_mlp": (300_000, 0.55), "fashion_cnn": (30_000, 0.7)}
_PLAIN_BATCHES = (128, 1024)
_REPEATS = 3
_LINES = 60_000


def report(bench: Bench) -> None:
    print(f"Records a second in steady state, the median of {_REPEATS} runs in turn.\n")
    print("| model | `tu monitor` | `RunInference` | ratio | target |\n|---|--:|--:|--:|--:|")
    for model, (count, target) in _MODELS.items():
        path, ours, plain = bench.records(count), [], []
        size = min(_PLAIN_BATCHES, key=lambda size: -run("plain", bench.models / model, path, size).rate(count))
        for _ in range(_REPEATS):
            ours.append(bench.monitor(model, path).rate(count))
            plain.append(run("plain", bench.models / model, path, size).rate(count))
        rate, yardstick = statistics.median(ours), statistics.median(plain)
        print(f"| `{model}` | {rate:,.0f} | {yardstick:,.0f} | {rate / yardstick:.2f} | {target} or more |", flush=True)
    rate = bench.monitor("fashion_mlp", bench.lines(_LINES)).rate(_LINES)
    print(f"\nFrom JSON Lines, `fashion_mlp`: {rate:,.0f} records a second.")


def start(bench: Bench) -> None:
    pairs = [(bench.monitor("fashion_mlp", bench.records(10_000)).first, run("imports").first) for _ in range(_REPEATS)]
    ours, imports = map(statistics.median, zip(*pairs, strict=True))
    print(f"First score after {ours:.1f} s, imports alone {imports:.1f} s: {ours - imports:.1f} s more (target 3).")


def one_record(bench: Bench) -> None:
    import tensorflow as tf

    from tu_transforms import Monitor, Scorer

    print("| model | the model's call, µs | `Scorer.score` to that | `Monitor.observe` to that |\n|---|--:|--:|--:|")
    for model in _MODELS:
        paths = bench.models / model, bench.reference(model)
        scorer, monitor, loaded = Scorer(*paths), Monitor(*paths), tf.saved_model.load(paths[0])
        serve = loaded.signatures["serving_default"]
        parts = bench.images[:5000].reshape(5, 1000, 1, *scorer.model.inputs[0].shape)

        def call(record, serve=serve):
            return next(iter(serve(image=tf.constant(record)).values())).numpy()

        rounds = [[_microseconds(work, x) for work in (call, scorer.score, monitor.observe)] for x in parts]
        own, scored, observed = map(statistics.median, zip(*rounds, strict=True))
        print(f"| `{model}` | {own:,.0f} | {scored / own:.1f} | {observed / own:.1f} |", flush=True)


def _microseconds(work, records) -> float:
    return timeit.timeit(lambda: [work(record) for record in records], number=1) / len(records) * 1e6
