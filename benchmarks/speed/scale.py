"""Time and memory at ten times the records, the windows and the segments."""

from benchmarks.speed.runs import Bench, Run

_MODEL = "fashion_mlp"


def report(bench: Bench) -> None:
    few, many = bench.records(100_000), bench.records(1_000_000)
    print("Whole commands on one file. Targets: 11 times the time, 1.2 times the memory, and under 2,000 MB.\n")
    print("| command | from, to | seconds | ratio | peak MB | ratio |\n|---|---|--:|--:|--:|--:|")
    _row("reference", "100,000, 1,000,000 records", *(bench.build(_MODEL, path) for path in (few, many)))
    _row("monitor", "100,000, 1,000,000 records", *(bench.monitor(_MODEL, path) for path in (few, many)))
    _row("monitor", "1,000, 10,000 windows", *(bench.monitor(_MODEL, few, "--window", n) for n in ("100", "10")))
    _row("monitor", "10, 100 segments", *(bench.monitor(_MODEL, few, "--segment-by", n) for n in ("of_10", "of_100")))


def _row(command: str, sizes: str, small: Run, large: Run) -> None:
    times = f"{small.end:.0f}, {large.end:.0f} | {large.end / small.end:.1f}"
    memory = f"{small.megabytes:,.0f}, {large.megabytes:,.0f} | {large.megabytes / small.megabytes:.2f}"
    print(f"| `tu {command}` | {sizes} | {times} | {memory} |", flush=True)
