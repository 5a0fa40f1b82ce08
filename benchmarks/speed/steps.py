"""Where a record's time goes, in processor time on one thread. It runs in a process that is set up as `tu`'s is.

python -m benchmarks.speed.steps MODEL REFERENCE FILE
"""

import collections
import json
import subprocess
import sys
import time

_MODELS = {"fashion_mlp": 60_000, "fashion_cnn": 10_000}


def report(bench) -> None:
    columns = []
    for model, count in _MODELS.items():
        paths = bench.models / model, bench.reference(model), bench.records(count)
        columns.append(json.loads(subprocess.check_output([sys.executable, "-m", __name__, *map(str, paths)])))
    print(f"| µs a record | {' | '.join(f'`{model}`' for model in _MODELS)} |\n|---|--:|--:|")
    for step in columns[0]:
        print(f"| {step} | {' | '.join(f'{column[step]:.1f}' for column in columns)} |")
    print(f"| all | {' | '.join(f'{sum(column.values()):.1f}' for column in columns)} |")


def measure(model: str, reference: str, path: str) -> dict[str, float]:
    from tu_pipelines.process import prepare_process

    prepare_process()
    from tu_transforms import Model, threads
    from tu_transforms import scorer as scoring
    from tu_transforms.beam.job import ScoringJob
    from tu_transforms.detectors.fit import Fit
    from tu_transforms.drift.windowing import Windowing
    from tu_transforms.records.parts import Part
    from tu_transforms.scoring import scores

    seconds = collections.Counter()

    def timed(step, work):
        def run(*arguments, **options):
            started = time.process_time()
            result = work(*arguments, **options)
            seconds[step] += time.process_time() - started
            return result

        seconds[step] = 0
        return run

    job = ScoringJob(model=model, reference=reference, detector="combined", quantile=0.99)
    scorer, threads.cores = job.loaded().scorer(), lambda: 1
    list(job.score([next(Part(path).chunks())]))
    chunks = timed("Reading Parquet", list)(Part(path).chunks())
    scoring.decode = timed("Validating, ids and times", scoring.decode)
    Model.forward = timed("The model", Model.forward)
    Model.diagrams_of = timed("Spanning trees", Model.diagrams_of)
    Fit.measure = timed("Distances, whitening and neighbours", Fit.measure)
    before = seconds.total()
    batches = timed(rest := "p-values and the table", list)(job.score(chunks))
    seconds[rest] -= seconds.total() - before - seconds[rest]
    summariser, minute = scorer.reference.summariser, Windowing.parse("1m")
    timed("Window summaries", list)(batch.windows(summariser, minute) for batch in batches)
    timed("Writing scores", list)(scores.to_parquet(batch.scores) for batch in batches)
    return {step: total / sum(map(len, chunks)) * 1e6 for step, total in seconds.items()}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
