"""Starting a Beam pipeline from the command line."""

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence

import apache_beam as beam
import click
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tu_pipelines.launch import beam_options
from tu_transforms.beam import counting
from tu_transforms.beam.chunking import Parts
from tu_transforms.errors import SettingsError, TuDriftError
from tu_transforms.records.parts import Part

_IN_PROCESS = {"", "direct", "directrunner", "switchingdirectrunner", "fnapirunner"}


class Launcher:
    """Beam's options, checked, and the pipeline that they describe."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = [argument for argument in arguments if argument not in beam_options.OUR_SWITCHES]
        self._known, self._for_flink = beam_options.parse(arguments)
        self._runner = (self._known.runner or "").lower().rpartition(".")[2]
        if self._for_flink and (self.in_process or self.is_dataflow):
            raise SettingsError(f"--{next(iter(self._for_flink))} is an option of the Flink runner. Add --runner.")
        if self.is_dataflow:
            self._arguments += beam_options.for_dataflow(self._known)
        elif self._known.dry_run:
            raise SettingsError("Only Dataflow has a dry run. Add --runner DataflowRunner, or drop --dry_run.")
        if self._runner in ("flink", "flinkrunner") and not any("--flink_version" in text for text in arguments):
            self._arguments.append(f"--flink_version={beam_options.FLINK_VERSION}")
        self._streaming = False
        # The checks before a pipeline, and --follow without one, reach buckets with these options too.
        FileSystems.set_options(PipelineOptions(self._arguments))

    @property
    def in_process(self) -> bool:
        return self._runner in _IN_PROCESS

    @property
    def is_dataflow(self) -> bool:
        """Whether the job is handed to Dataflow, and so is not waited for."""
        return self._runner in ("dataflow", "dataflowrunner")

    @property
    def dry_run(self) -> bool:
        """Whether the job is only translated. No path is then opened."""
        return self.is_dataflow and bool(self._known.dry_run)

    @property
    def resumes(self) -> bool:
        """Whether the job takes over the state of another."""
        return bool(self._known.update or self._known.keep_output or self._for_flink.get("savepoint_path"))

    @property
    def workers(self) -> int:
        """About how many steps run side by side."""
        return int(max(self._known.parallelism or 0, self._known.max_num_workers or 0, 2))

    def create(self, parts: Sequence[Part]) -> beam.PTransform:
        """Return the step that hands out the parts of an input: one by one, unless there is only one worker."""
        alone = self.in_process and self._known.direct_num_workers == 1
        return beam.Create([Parts(parts)] if alone else parts)

    def make_streaming(self) -> None:
        """Choose a streaming job, and the options without which Flink would lose state or be slow to alert."""
        self._streaming = True
        if not self.is_dataflow:
            missing = beam_options.FLINK_STREAMING.keys() - self._for_flink.keys()
            for name in sorted(missing):
                value = beam_options.FLINK_STREAMING[name]
                self._arguments.append(f"--{name}={value}" if value else f"--{name}")

    @contextlib.contextmanager
    def pipeline(self, activity: str) -> Iterator[beam.Pipeline]:
        """Yield a pipeline to build, and then run it."""
        options = PipelineOptions(self._arguments)
        options.view_as(StandardOptions).streaming = self._streaming
        if self.dry_run:  # Beam would ask Dataflow for the job to replace.
            options.view_as(GoogleCloudOptions).update = False
        try:
            # Left to itself, DirectRunner would first try to download another engine.
            pipeline = beam.Pipeline(FnApiRunner() if self.in_process else None, options)
        except ValueError as error:
            raise SettingsError(f"Beam refuses its options: {error}") from None
        yield pipeline
        with progress(activity, shown=self.in_process):
            try:
                self._run(pipeline)
            except RuntimeError as error:  # A worker in another process can report an error only as text.
                if found := re.findall(r"tu_transforms\.errors\.\w+: (.*)", str(error)):
                    raise TuDriftError(found[-1]) from None
                if found := re.findall(r"Error: \[Errno (\d+)\] (.*)", str(error)):
                    raise OSError(int(found[-1][0]), found[-1][1]) from None
                raise

    def _run(self, pipeline: beam.Pipeline) -> None:
        result = pipeline.run()
        if self.is_dataflow:
            click.echo("The job translates. Nothing was run." if self.dry_run else "The job is with Dataflow.")
            return
        if self._streaming:
            click.echo("The job is with the cluster. Stop it there: ending this command may leave it running.")
        result.wait_until_finish()


@contextlib.contextmanager
def progress(activity: str, *, shown: bool = True) -> Iterator[None]:
    """Show how many records this process has read."""
    if not (shown and sys.stderr.isatty()):
        yield
        return
    from rich import console, live, progress

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn(activity),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,} records"),
        progress.TimeElapsedColumn(),
    )
    task, before = bar.add_task("", total=None), counting.counted("read")

    def render() -> console.RenderableType:
        bar.update(task, completed=counting.counted("read") - before)
        return bar.get_renderable()

    with live.Live(console=console.Console(stderr=True), get_renderable=render, transient=True):
        yield
