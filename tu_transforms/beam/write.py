"""Writing the outputs of a bounded run. Each bundle stages a file, and the last step gives the files their names.

A retried bundle stages another file, and only the one that the runner accepted is ever seen. Beam's own file sinks
work alike, but read their paths as patterns and cannot mark the run as done.
"""

import uuid
from collections.abc import Iterator
from typing import IO, Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from tu_transforms.beam import alarms, counting
from tu_transforms.beam.score import split
from tu_transforms.io import files, scores
from tu_transforms.io.outputs import STREAMS, OutputFolder, json_lines
from tu_transforms.scoring.loading import shared_reference
from tu_transforms.scoring.scored import ScoredBatch

_ROW_GROUP = 50_000


class WriteOutputs(beam.PTransform):
    """Fills an output folder with the results of JudgeWindows. `base` is the rest of the state to save."""

    def __init__(self, folder: OutputFolder, reference: str, base: dict[str, Any]) -> None:
        super().__init__()
        self._folder, self._reference, self._base = folder, reference, base

    def expand(self, inputs: Any) -> beam.PCollection:
        streams = {**inputs, **split(inputs["batches"])}
        staged = {
            name: beam.pvalue.AsList(streams[name] | f"Stage {name}" >> beam.ParDo(_StageFn(self._folder)))
            for name in STREAMS
        }
        totals = inputs["batches"] | "Count" >> beam.Map(count_records) | beam.CombineGlobally(counting.SumCounts())
        return inputs[alarms.STATE] | "Commit" >> beam.Map(
            _commit, self._folder, self._reference, self._base, beam.pvalue.AsSingleton(totals), **staged
        )


def count_records(batch: ScoredBatch) -> dict[str, int]:
    """Count a batch's records, as metrics too."""
    counting.count(totals := batch.totals())
    return totals


def _commit(
    final: dict[str, Any],
    folder: OutputFolder,
    reference: str,
    base: dict[str, Any],
    totals: dict[str, int],
    **staged: list[str],
) -> str:
    for stream, paths in staged.items():
        for number, path in enumerate(sorted(paths)):
            if files.exists(path):  # Else an earlier try of this step has moved it.
                files.move(path, folder.file(stream, number))
        if not paths:
            empty = (
                scores.to_parquet(scores.schema(shared_reference(reference).layers).empty_table())
                if stream == "scores"
                else b""
            )
            files.write(folder.file(stream, 0), empty)
    folder.finish(base | final | {"totals": totals | final["watch"]["totals"]})
    return folder.path


class _StageFn(beam.DoFn):
    """Writes a bundle's Arrow tables as Parquet, or its dicts as JSON Lines."""

    def __init__(self, folder: OutputFolder) -> None:
        self._folder = folder

    def start_bundle(self) -> None:
        self._path = self._folder.staged(uuid.uuid4().hex)
        self._file: IO[bytes] | None = None
        self._parquet: pq.ParquetWriter | None = None
        self._tables: list[pa.Table] = []

    def process(self, element: pa.Table | dict[str, Any]) -> None:
        self._file = self._file or files.create(self._path)
        if isinstance(element, dict):
            self._file.write(json_lines([element]))
            return
        self._tables.append(element)
        if sum(map(len, self._tables)) >= _ROW_GROUP:
            self._write_row_group()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if self._tables:
            self._write_row_group()
        if self._parquet:
            self._parquet.close()
        if self._file:
            self._file.close()
            yield GlobalWindows.windowed_value(self._path)

    def _write_row_group(self) -> None:
        self._parquet = self._parquet or scores.writer(self._file, self._tables[0].schema)
        self._parquet.write_table(pa.concat_tables(self._tables))
        self._tables = []
