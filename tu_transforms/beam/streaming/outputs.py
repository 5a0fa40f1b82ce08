"""The outputs of a streaming job. A step that is retried writes the same file again, or sends the same events."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindow

from tu_transforms.alarms.events import Event
from tu_transforms.beam.detect_shift import judge_stream
from tu_transforms.beam.elements import FileEnd, FilePiece
from tu_transforms.beam.job import MonitorJob, ScoringJob
from tu_transforms.beam.judging import Closing
from tu_transforms.connectors.backlog import Backlog
from tu_transforms.connectors.delivery import Route
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.writer import OutputFile
from tu_transforms.scoring import scores
from tu_transforms.scoring.scores import flag_events
from tu_transforms.storage import files

_Sending = tuple[list[Event], list[Event]]
"""New events, and the alerts of the alarms that are firing."""


@beam.ptransform_fn
def WriteRecords(elements: beam.PCollection, *, folder: OutputFolder, job: MonitorJob) -> beam.PCollection:
    """Gathers each file's pieces under its name, and writes `scores` and `rejected` once all have come."""
    encoded = elements | "Encode" >> beam.FlatMap(_encode).with_output_types(tuple[str, tuple[int, bytes, bytes]])
    return encoded | "Gather" >> beam.ParDo(_WriteFileFn(folder, job.scoring))


def _encode(element: Any) -> Iterator[Any]:
    """Give each element a number, such that those of a file add up to zero once all have come, and not before."""
    if isinstance(element, FileEnd):
        yield element.file, (-element.pieces, b"", b"")
    elif isinstance(element, FilePiece):
        table, rejected = OutputFile("scores"), OutputFile("rejected")
        for batch in element.batches:
            table.add(batch.scores)
            rejected.add(batch.rejected)
        yield element.file, (1, table.content() if table.size else b"", rejected.content())


class _WriteFileFn(beam.DoFn):
    # Numbers and bytes have no room for a version, so the names carry it.
    BALANCE = userstate.ReadModifyWriteStateSpec("balance_v1", beam.coders.VarIntCoder())
    SCORES = userstate.BagStateSpec("scores_v1", beam.coders.BytesCoder())
    REJECTED = userstate.BagStateSpec("rejected_v1", beam.coders.BytesCoder())
    DRAINED = userstate.TimerSpec("drained", TimeDomain.WATERMARK)

    def __init__(self, folder: OutputFolder, job: ScoringJob) -> None:
        self._folder, self._job = folder, job

    def setup(self) -> None:
        self._schema = scores.schema(self._job.loaded().reference)

    def process(
        self,
        keyed: tuple[str, tuple[int, bytes, bytes]],
        balance: Any = beam.DoFn.StateParam(BALANCE),
        tables: Any = beam.DoFn.StateParam(SCORES),
        rejected: Any = beam.DoFn.StateParam(REJECTED),
        drained: Any = beam.DoFn.TimerParam(DRAINED),
    ) -> None:
        name, (number, table, lines) = keyed
        tables.add(table)
        rejected.add(lines)
        if total := (balance.read() or 0) + number:
            balance.write(total)
            drained.set(GlobalWindow().max_timestamp())
        else:
            drained.clear()
            self.write(name, balance, tables, rejected)

    @userstate.on_timer(DRAINED)
    def write(
        self,
        name: Any = beam.DoFn.KeyParam,
        balance: Any = beam.DoFn.StateParam(BALANCE),
        tables: Any = beam.DoFn.StateParam(SCORES),
        rejected: Any = beam.DoFn.StateParam(REJECTED),
    ) -> None:
        """Write a file that is complete, or whose end will never be announced since the job is being drained."""
        if not any(True for _ in tables.read()):
            return
        for stream, pieces in (("rejected", rejected), ("scores", tables)):
            _write(self._folder, OutputFile(stream, self._schema), name, pieces.read())
        for state in (balance, tables, rejected):
            state.clear()


def _write(folder: OutputFolder, file: OutputFile, name: str, pieces: Iterable[Any]) -> None:
    for piece in pieces:
        file.add(piece)
    if file.size or file.stream == "scores":  # The planner knows by its file of scores that a range is done.
        files.write(folder.named(file.stream, name), file.content())


def write_window(closing: Closing, folder: OutputFolder) -> _Sending:
    """Write a window's rows and alerts, and pass the alerts on."""
    _write(folder, OutputFile("windows"), closing.name, [closing.judged.rows])
    _write(folder, OutputFile("alerts"), closing.name, [closing.judged.alerts])
    if closing.state:
        folder.write_judged(closing.state)
    return closing.judged.alerts, closing.reminders


def flags(element: Any, name: str | None) -> Iterator[_Sending]:
    """Yield the events of a piece's flagged records, under a monitor's name; none without one."""
    for batch in element.batches if isinstance(element, FilePiece) else ():
        if name and (events := flag_events(batch.scores, name)):
            yield events, []


class SendFn(beam.DoFn):
    """Delivers events. A sink that is down neither fails the job nor holds it up."""

    def __init__(self, routes: Sequence[Route], folder: OutputFolder) -> None:
        self._routes, self._folder = routes, folder

    def setup(self) -> None:
        self._backlogs = [Backlog(route, self._folder) for route in self._routes]

    def process(self, sending: Any) -> None:
        for backlog in self._backlogs:
            backlog.send(*sending)

    def teardown(self) -> None:
        for backlog in self._backlogs:
            backlog.close()


@beam.ptransform_fn
def MonitorStream(elements: beam.PCollection, job: MonitorJob, folder: OutputFolder, routes: Sequence[Route]) -> Any:
    """Its steps are the same whatever the flags, so that a running job can be updated to other ones."""
    for_alerts, for_flags = ([route for route in routes if route.stream == name] for name in ("alerts", "scores"))
    _ = elements | WriteRecords(folder=folder, job=job)
    flagged = elements | "Flags" >> beam.FlatMap(flags, job.policy.name if for_flags else None)
    _ = flagged | "SendFlags" >> beam.ParDo(SendFn(for_flags, folder))
    written = judge_stream(elements, job, "Windows") | "WriteWindows" >> beam.Map(write_window, folder)
    return written | "SendAlerts" >> beam.ParDo(SendFn(for_alerts, folder))
