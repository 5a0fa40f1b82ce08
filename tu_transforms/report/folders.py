"""Reading output folders, in which a monitor may still be writing."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tu_transforms.alarms.rows import Row
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import LABELS, OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.report.alarms import Span, span
from tu_transforms.scoring import repeats
from tu_transforms.settings import PRODUCT, PathLike
from tu_transforms.storage import files
from tu_transforms.storage.versions import OUTPUT_VERSION, require_known
from tu_transforms.timestamps import SECOND


class Output(NamedTuple):
    """What one run wrote."""

    folder: OutputFolder
    state: RunState
    is_staged: bool = False
    """Whether its files are those that the state is about to commit."""

    def scores(self, columns: list[str]) -> Iterator[pa.Table]:
        for path in self._paths("scores"):
            with _parquet(path) as parquet:
                for batch in parquet.iter_batches(columns=columns):
                    table = pa.table(batch)
                    if "reference_id" in columns and "reference_id" not in table.column_names:  # So 0.1.0 wrote it.
                        table = table.append_column("reference_id", pa.repeat(self.state.run.reference_id, len(table)))
                    yield table.select(columns)

    def rows(self, stream: str) -> Iterator[Row]:
        return (row for path in self._paths(stream) for row in self.rows_in(path))

    def rows_in(self, path: str) -> Iterator[Row]:
        with _reading(path), files.open_file(path) as file:
            lines = filter(bytes.strip, iter(file.readline, b""))
            for row in map(json.loads, lines):
                require_known(path, row.get("data", row)["format_version"], OUTPUT_VERSION)
                yield row

    def period(self) -> Span | None:
        """Return the time that its judged windows cover, if it has any."""
        judged = [span(row) for row in self.rows("windows") if row["start"] and row["shifted"] is not None]
        return Span(min(judged).start, max(judged).end) if judged else None

    def saved_at(self) -> float | None:
        """Return when its monitor last showed that it runs."""
        return self.folder.saved_at(is_job=bool(self.state.run.cluster))

    def labels(self, most: int) -> Iterator[pa.Table]:
        """Yield about so many of the last labels that a live monitor was given, in order."""
        paths = []
        for path in reversed(self._paths(LABELS)):
            if most > 0:
                paths.append(path)
                with _parquet(path) as parquet:
                    most -= parquet.metadata.num_rows
        for path in reversed(paths):
            with _parquet(path) as parquet:
                yield from map(pa.table, parquet.iter_batches())

    def _paths(self, stream: str) -> list[str]:
        if self.is_staged:
            return [self.folder.staged(name) for name, own, _ in self.state.moves if own == stream]
        return [entry.path for entry in files.match(self.folder.stream(stream))]


def open_outputs(paths: Sequence[PathLike]) -> list[Output]:
    """Open the folders of one stream, in the order of their last windows. Count windows keep the order given."""
    outputs = open_all(paths)
    streams = sorted({(state.run.name, state.run.window) for _, state, _ in outputs if state.run.window})
    if len(streams) > 1 and not _take_turns(outputs):
        listed = " and ".join(f"{name!r} with `window={window}`" for name, window in streams[:2])
        raise StorageError(f"These folders are of different streams: {listed}. Give those of one at a time.")
    return outputs


def open_all(paths: Sequence[PathLike]) -> list[Output]:
    """The same for the folders of any streams."""
    nights = dict.fromkeys(night for path in paths for night in _nights(files.absolute(os.fspath(path))))
    outputs = [_open(path) for path in nights]
    return sorted(outputs, key=_reached) if len(outputs) > 1 else outputs


def with_numbering(outputs: Sequence[Output]) -> Iterator[tuple[Output, bool]]:
    """Yield runs, each with whether it numbers its groups anew, since it does not go on from the one before it."""
    follows_backfill = False
    for output in outputs:
        is_backfill = bool(output.state.monitor and output.state.monitor.totals["backfill"])
        yield output, is_backfill or follows_backfill or not output.state.run.state_in
        follows_backfill = is_backfill


def distinct_scores(outputs: Sequence[Output], columns: list[str]) -> Iterator[tuple[Output, pa.Table, pa.Table]]:
    """Yield the scores of runs, each table in two: the records that are new, and the late ones that repeat others."""
    read = list(dict.fromkeys([*columns, *repeats.COLUMNS, "late"]))
    late: dict[str, np.ndarray] = {}
    for table in _tables(outputs, ["timestamp", "reference_id", "late"]):
        table = table.filter(table["late"])
        for name in table["reference_id"].unique().to_pylist():
            late[name] = np.union1d(late.get(name, np.zeros(0, np.int64)), repeats.times_of(table))
    seen = {}
    for name, times in late.items():
        punctual = (table.filter(pc.invert(table["late"])) for table in _tables(outputs, [*repeats.COLUMNS, "late"]))
        alike = (table.filter(repeats.among(repeats.times_of(table), times)) for table in punctual)
        seen[name] = repeats.Seen.of(alike, name)
    for output in outputs:
        for table in output.scores(read):
            repeated = np.zeros(len(table), bool)
            for name, known in seen.items():
                is_own = pc.and_(table["late"], pc.equal(table["reference_id"], name)).to_numpy()
                repeated |= is_own & known.holds(table)
            table = table.select(columns)
            yield output, table.filter(~repeated), table.filter(repeated)


def distinct_rejected(outputs: Sequence[Output]) -> Iterator[Row]:
    """Yield the rejected records of runs, without those that have a time and that an earlier run had too."""
    earlier: set[int] = set()
    for output in outputs:
        own = set()
        for row in output.rows("rejected"):
            key = hash(json.dumps([row.get(name) for name in ("timestamp", "raw", "raw_base64", "record")]))
            if key not in earlier:
                yield row
            if row.get("timestamp") and output is not outputs[-1]:
                own.add(key)
        earlier |= own


def _tables(outputs: Sequence[Output], columns: list[str]) -> Iterator[pa.Table]:
    return (table for output in outputs for table in output.scores(columns))


def _take_turns(outputs: Sequence[Output]) -> bool:
    """Say whether runs that named themselves are one stream's all the same, since none overlaps another in time."""
    runs = [output.state.run for output in outputs if output.state.run.window]
    is_timed_alike = len({run.window for run in runs}) == 1 and not runs[0].window.isdigit()
    if not is_timed_alike or not all(run.name.startswith(PRODUCT) for run in runs):
        return False
    judged = [{row["start"] for row in output.rows("windows") if row["start"]} for output in outputs]
    periods = sorted((min(starts), max(starts)) for starts in judged if starts)
    return all(one[1] <= other[0] and one != other for one, other in itertools.pairwise(periods))


def _nights(path: str) -> list[str]:
    """Return an output folder itself, or else those in it."""
    if OutputFolder(path).has_state():
        return [path]
    return files.folders_with(path, OutputFolder.STATE) or [path]


def _open(path: str) -> Output:
    folder = OutputFolder(files.absolute(path))
    state = folder.read_state()
    if not state and not files.match(files.join(folder.path, "windows")):
        raise StorageError(f"{path} holds no monitor's output. Give the `output` folder of `tu monitor`.")
    return Output(folder, state or RunState(run=Run()))


def _reached(output: Output) -> float:
    monitor = output.state.monitor
    window = output.state.run.window
    if window.isdigit():
        return 0
    if monitor and monitor.closed is not None:  # A run without a window still has its place.
        return Windowing.parse(window).end(monitor.closed) / SECOND - monitor.totals["backfill"] * 1e12
    return max((span(row).end for row in output.rows("windows") if row["start"]), default=0)


@contextlib.contextmanager
def _parquet(path: str) -> Iterator[pq.ParquetFile]:
    with _reading(path), files.open_file(path) as file:
        parquet = pq.ParquetFile(file)
        require_known(path, int(parquet.schema_arrow.metadata[b"tu.format_version"]), OUTPUT_VERSION)
        yield parquet


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
        cause = str(error)[:200]
        raise StorageError(f"{path} is not as a monitor wrote it ({cause}). Restore it, or move it away.") from None
