"""Where a record's time goes, in processor time on one thread. Each column is one run in a process of its own.

python -m benchmarks.speed.steps observe MODEL REFERENCE FILE | tu_from_start ARGUMENTS... | tu_following ARGUMENTS...
"""

import collections
import inspect
import json
import pkgutil
import subprocess
import sys
import time

from benchmarks.speed import child

_IMAGES, _SINGLES = 60_000, 2000
_STEPS = {
    "Reading and parsing": ["records.formats.tables:_chunks", "records.formats.json_text:mostly_json"],
    "Validating": ["scorer:decode", "runs.intake:chunk_of"],
    "The model": ["model.model:Model.forward"],
    "Spanning trees": ["model.model:Model.diagrams_of"],
    "The detector": ["scorer:Scorer._measure"],
    "Columns and hashes": ["scorer:Scorer._for_windows"],
    "The table of scores": ["scorer:Scorer._together", "output.writer:OutputFile.stage"],
    "Window summaries": ["drift.summariser:Summariser.windows", "scoring.scored:ScoredBatch._placed"],
    "Learning the segments": ["drift.tester:WindowTester._norm"],
    "Window tests": ["drift.tester:WindowTester.test"],
    "Comparing with recent windows": ["alarms.shifts:Shifts.compared"],
    "The search for groups": ["alarms.groups:GroupAlarms.compared"],
    "Estimates and alarms": ["alarms.judge:Judge.judge"],
}
"""The functions of each step. A step's time leaves out that of the steps which it calls."""
_REST = "All else"


def report(bench) -> None:
    from benchmarks.speed import payments

    model = bench.models / "fashion_mlp"
    reference, images = bench.reference(model.name), bench.records(_IMAGES)
    dense = ["--model", model, "--reference", reference, "--output", bench.folder / "out", "--overwrite"]
    source, flags, count = payments.prepared(bench)
    parquet = ["tu_from_start", "monitor", *flags, "--input", source / "live.parquet"]
    following = ["tu_following", count, "monitor", *flags, *payments.NESTED, "--follow", "--input", source / "staged"]
    runs = {
        "`fashion_mlp`": (_IMAGES, ["tu_from_start", "monitor", *dense, "--input", images]),
        "one record a call": (_SINGLES, ["observe", model, reference, images]),
        "payments": (count, parquet),
        "by region": (count, [*parquet, "--segment-by", "region"]),
        "as JSON": (count, following),
    }
    columns = [_microseconds(*run) for run in runs.values()]
    print(f"| µs a record | {' | '.join(runs)} |\n|---|{'--:|' * len(runs)}")
    for step in [*_STEPS, _REST]:
        print(f"| {step} | {' | '.join(f'{column.get(step, 0):,.1f}' for column in columns)} |")
    print(f"| Together | {' | '.join(f'{sum(column.values()):,.1f}' for column in columns)} |")


def _microseconds(count: int, arguments: list) -> dict[str, float]:
    printed = subprocess.check_output([sys.executable, "-m", __name__, *map(str, arguments)])
    return {step: seconds / count * 1e6 for step, seconds in json.loads(printed.splitlines()[-1]).items()}


class Clock:
    """Charges the processor time of this thread to the innermost step, from the run's first record on."""

    def __init__(self) -> None:
        self.seconds = collections.Counter()
        self._steps = [_REST]
        self._last = time.thread_time()

    def charge(self) -> None:
        now = time.thread_time()
        self.seconds[self._steps[-1]] += now - self._last
        self._last = now

    def start(self, records: int) -> None:
        if not child.first:
            child.first.update(first_records=records)
            self.charge()
            self.seconds.clear()

    def timed(self, step, work):
        def run(work, *arguments, **options):
            self.charge()
            self._steps.append(step)
            try:
                return work(*arguments, **options)
            finally:
                self.charge()
                self._steps.pop()

        def generate(*arguments, **options):
            items = work(*arguments, **options)
            return iter(lambda: run(next, items, None), None)

        return generate if inspect.isgeneratorfunction(work) else lambda *given, **named: run(work, *given, **named)


def observe(model: str, reference: str, path: str) -> None:
    import pyarrow.parquet as pq

    from tu_transforms import Monitor

    monitor = Monitor(model, reference)
    images = next(pq.ParquetFile(path).iter_batches(_SINGLES + 1))["image"].flatten().to_numpy()
    for image in images.reshape(-1, 1, *monitor.pair.scorer.model.inputs[0].shape):
        monitor.observe(image)
        child.note(0)


def measure(work: str, *arguments: str) -> dict[str, float]:
    from tu_pipelines.process import prepare_process

    prepare_process()
    from tu_transforms import threads

    threads.cores, clock = lambda: 1, Clock()
    child.note = clock.start
    for step, names in _STEPS.items():
        for name in names:
            path, function = name.rsplit("." if "." in name.partition(":")[2] else ":", 1)
            owner = pkgutil.resolve_name(f"tu_transforms.{path}")
            setattr(owner, function, clock.timed(step, getattr(owner, function)))
    (observe if work == "observe" else getattr(child, work))(*arguments)
    clock.charge()
    return clock.seconds


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
