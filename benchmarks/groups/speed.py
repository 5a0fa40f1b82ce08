"""`tu monitor` on vectors alone, beside an exact search of the reference."""

import concurrent.futures
import statistics
import time

import numpy as np

from benchmarks.running import save
from benchmarks.speed.runs import run
from tu_transforms import Reference
from tu_transforms.threads import cores

_RECORDS = 200_000
_TURNS = 3


def throughput(vectors, folder, random):
    """The live vectors are real ones with a little noise, so that none is a copy."""
    training, others = np.split(random.permutation(vectors), [12_500])
    Reference.fit(None, {"v": training}, vector_column="v", output=folder / "reference")
    live = random.choice(others, _RECORDS) + random.normal(0, 0.002, (_RECORDS, vectors.shape[1])).astype(np.float32)
    flags = ["--reference", folder / "reference", "--input", save(folder / "live.parquet", live, "v")]
    flags += ["--output", folder / "out", "--overwrite"]
    rates = {"exact search": [], "windows of 10,000": [], "windows of 1,000": []}
    for _ in range(_TURNS):
        rates["exact search"].append(_search(live, training[:10_000]))
        for size in (10_000, 1000):
            rates[f"windows of {size:,}"].append(
                run("tu_from_start", "monitor", *flags, "--window", size).rate(len(live))
            )
    for name, turns in rates.items():
        ratio = statistics.mean(turns) / statistics.mean(rates["exact search"])
        print(f"{name}: {statistics.mean(turns):,.0f} records a second, {ratio:.2f} of the search", flush=True)


def _search(live, points):
    """Find each record's nearest point, on all cores. Nothing is read or written."""
    started = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
        list(pool.map(lambda part: (part @ points.T).argmax(axis=1), np.array_split(live, len(live) // 256)))
    return len(live) / (time.perf_counter() - started)
