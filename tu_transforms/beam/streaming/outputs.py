"""The outputs of a streaming job. A step that is retried writes the same file again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp

from tu_transforms.beam.detect_shift import judge_stream
from tu_transforms.beam.elements import FileEnd, FilePiece
from tu_transforms.beam.job import MonitorJob, ScoringJob
from tu_transforms.beam.judging import Closing
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.outbox import Courier
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.writer import OutputFile
from tu_transforms.scoring import scores
from tu_transforms.storage import files

_WAKE_SECONDS = 10


@beam.ptransform_fn
def WriteRecords(elements: beam.PCollection, *, folder: OutputFolder, job: MonitorJob) -> beam.PCollection:
    """Gathers each file's pieces under its name, and writes `scores` and `rejected` once all have come.

    It gives the name of each file that it has written.
    """
    encoded = elements | "Encode" >> beam.FlatMap(_encode).with_output_types(tuple[str, tuple[int, bytes, bytes]])
    return encoded | "Gather" >> beam.ParDo(_WriteFileFn(folder, job.scoring))


def _encode(element: Any) -> Iterator[Any]:
    """Give each element a number, such that those of a file add up to zero once all have come, and not before."""
    if isinstance(element, FileEnd):
        yield element.file, (-element.pieces, b"", b"")
    elif isinstance(element, FilePiece):
        table = OutputFile("scores")
        rejected = OutputFile("rejected")
        for batch in element.batches:
            table.add(batch.scores)
            rejected.add(batch.rejected)
        yield element.file, (element.pieces, table.content() if table.size else b"", rejected.content())


class _WriteFileFn(beam.DoFn):
    BALANCE = userstate.ReadModifyWriteStateSpec("balance_v1", beam.coders.VarIntCoder())
    SCORES = userstate.BagStateSpec("scores_v1", beam.coders.BytesCoder())
    REJECTED = userstate.BagStateSpec("rejected_v1", beam.coders.BytesCoder())
    DRAINED = userstate.TimerSpec("drained", TimeDomain.WATERMARK)

    def __init__(self, folder: OutputFolder, job: ScoringJob) -> None:
        self._folder = folder
        self._job = job

    def setup(self) -> None:
        self._schema = scores.schema(self._job.loaded().reference)

    def process(
        self,
        keyed: tuple[str, tuple[int, bytes, bytes]],
        balance: Any = beam.DoFn.StateParam(BALANCE),
        tables: Any = beam.DoFn.StateParam(SCORES),
        rejected: Any = beam.DoFn.StateParam(REJECTED),
        drained: Any = beam.DoFn.TimerParam(DRAINED),
    ) -> list[str]:
        name, (number, table, lines) = keyed
        tables.add(table)
        rejected.add(lines)
        if total := (balance.read() or 0) + number:
            balance.write(total)
            drained.set(GlobalWindow().max_timestamp())
            return []
        drained.clear()
        return self.write(name, balance, tables, rejected)

    @userstate.on_timer(DRAINED)
    def write(
        self,
        name: Any = beam.DoFn.KeyParam,
        balance: Any = beam.DoFn.StateParam(BALANCE),
        tables: Any = beam.DoFn.StateParam(SCORES),
        rejected: Any = beam.DoFn.StateParam(REJECTED),
    ) -> list[str]:
        """Write a file that is complete, or whose end will never be announced since the job is being drained."""
        if not any(True for _ in tables.read()):
            return []
        for stream, pieces in (("rejected", rejected), ("scores", tables)):
            _write(self._folder, OutputFile(stream, self._schema), name, pieces.read())
        for state in (balance, tables, rejected):
            state.clear()
        return [name]


def _write(folder: OutputFolder, file: OutputFile, name: str, pieces: Iterable[Any]) -> None:
    for piece in pieces:
        file.add(piece)
    if file.size or file.stream == "scores":  # The planner knows by its file of scores that a range is done.
        files.write(folder.named(file.stream, name), file.content())


def write_window(closing: Closing, folder: OutputFolder) -> str:
    """Write a window's rows and alerts, and return the name of their files."""
    _write(folder, OutputFile("windows"), closing.name, [closing.judged.rows])
    _write(folder, OutputFile("alerts"), closing.name, [closing.judged.alerts])
    if closing.state:
        folder.write_judged(closing.state, closing.name, closing.reminders)
    return closing.name


class _DeliverFn(beam.DoFn):
    """Keeps a courier at work. A sink that is down neither fails the job nor holds it up.

    A runner tears down a step that has nothing to do, so a timer calls on this one while the stream is idle.
    """

    WAKE = userstate.TimerSpec("wake", TimeDomain.REAL_TIME)
    DRAINED = userstate.TimerSpec("drained", TimeDomain.WATERMARK)

    def __init__(self, folder: OutputFolder, name: str, routes: Sequence[Route]) -> None:
        self._folder = folder
        self._name = name
        self._routes = routes
        self._courier: Courier | None = None

    def process(
        self,
        _: tuple[int, int],
        wake: Any = beam.DoFn.TimerParam(WAKE),
        drained: Any = beam.DoFn.TimerParam(DRAINED),
    ) -> None:
        if self._routes:
            drained.set(GlobalWindow().max_timestamp())
            self.on_wake(wake)

    @userstate.on_timer(WAKE)
    def on_wake(self, wake: Any = beam.DoFn.TimerParam(WAKE)) -> None:
        self._running_courier().wake()
        wake.set(Timestamp.now() + _WAKE_SECONDS)

    @userstate.on_timer(DRAINED)
    def on_drained(self, wake: Any = beam.DoFn.TimerParam(WAKE)) -> None:
        """Send the last events. A timer that went on setting itself would keep the job from ending."""
        wake.clear()
        self._running_courier()
        self.teardown()

    def teardown(self) -> None:
        if self._courier:
            self._courier.close()
            self._courier = None

    def _running_courier(self) -> Courier:
        if self._courier is None:
            self._courier = Courier(self._folder, self._name, self._routes)
            self._courier.start()
        return self._courier


def _to_one_key(_: object) -> tuple[int, int]:
    return 0, 0


@beam.ptransform_fn
def MonitorStream(elements: beam.PCollection, job: MonitorJob, folder: OutputFolder, routes: Sequence[Route]) -> Any:
    """Its steps are the same whatever the flags, so that a running job can be updated to other ones.

    `outbox.take_over` prepares a new output for it.
    """
    records = elements | WriteRecords(folder=folder, job=job)
    windows = judge_stream(elements, job) | "WriteWindows" >> beam.Map(write_window, folder)
    started = elements.pipeline | "Start" >> beam.Impulse()  # What an earlier run owes waits for no record.
    news = [
        started | "WakeAtStart" >> beam.Map(_to_one_key),
        records | "WakeForFlags" >> beam.Map(_to_one_key),
        windows | "WakeForAlerts" >> beam.Map(_to_one_key),
    ]
    return news | beam.Flatten() | "Deliver" >> beam.ParDo(_DeliverFn(folder, job.policy.name, routes))
