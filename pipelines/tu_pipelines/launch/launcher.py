"""Starting a Beam pipeline from the command line. Its options are checked, as Beam would ignore a typing error."""

import argparse
import contextlib
import re
import sys
from collections.abc import Iterator, Sequence

import apache_beam as beam
import click
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tu_pipelines.launch import image
from tu_transforms.beam import counting
from tu_transforms.beam.score import Parts
from tu_transforms.errors import SettingsError, TuDriftError
from tu_transforms.records.parts import Part

_IN_PROCESS = {"", "direct", "directrunner", "switchingdirectrunner", "fnapirunner"}

_OUR_SWITCHES = ("--dry_run", "--keep_output")
"""Beam's own --dry_run takes a value, and is on even if that is "false". --keep_output says that the job updates
another, which under a Flex Template is told to the service and need not reach Beam."""

_FLINK_VERSION = "1.20"
_FLINK_STREAMING = {
    "externalized_checkpoints_enabled": None,
    "retain_externalized_checkpoints_on_cancellation": None,
    "checkpointing_interval": "10000",
    "finish_bundle_before_checkpointing": None,
    "max_bundle_time_mills": "200",  # Beam spells it so.
}

# Only the job server knows these, and it is not asked until the job is submitted.
_FLINK = """
    allow_non_restored_state attached_mode auto_watermark_interval checkpoint_timeout_millis checkpointing_mode
    disable_metrics execution_mode_for_batch execution_retry_delay
    fail_on_checkpointing_errors faster_copy flink_conf_dir latency_tracking_interval max_bundle_size
    min_pause_between_checkpoints num_concurrent_checkpoints number_of_execution_retries object_reuse operator_chaining
    savepoint_path shutdown_sources_after_idle_ms state_backend
    state_backend_storage_path unaligned_checkpoint_enabled use_data_stream_for_batch
"""
_FLINK_NAMES = (*_FLINK_STREAMING, *_FLINK.split())
_BUCKET_FOLDER = re.compile(r"gs://[a-z0-9][-_a-z0-9.]+[a-z0-9]/.+")


class Launcher:
    """Beam's options, checked, and the pipeline that they describe."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = [argument for argument in arguments if argument not in _OUR_SWITCHES]
        self._known, self._for_flink = _parse(arguments)
        runner = (self._known.runner or "").lower().rpartition(".")[2]
        self.in_process = runner in _IN_PROCESS
        self.is_dataflow = runner in ("dataflow", "dataflowrunner")
        """Whether the job is handed to Dataflow, and so is not waited for."""
        self.dry_run: bool = self._known.dry_run
        """Whether the job is only translated. No path is then opened."""
        self.resumes = bool(self._known.update or self._known.keep_output or self._for_flink.get("savepoint_path"))
        """Whether the job takes over the state of another."""
        self.workers: int = max(self._known.parallelism or 0, self._known.max_num_workers or 0, 2)
        """About how many steps run side by side."""
        if self._for_flink and (self.in_process or self.is_dataflow):
            raise SettingsError(f"--{next(iter(self._for_flink))} is an option of the Flink runner. Add --runner.")
        if self.is_dataflow:
            self._arguments += _for_dataflow(self._known)
        elif self.dry_run:
            raise SettingsError("Only Dataflow has a dry run. Add --runner DataflowRunner, or drop --dry_run.")
        if runner in ("flink", "flinkrunner") and not any("--flink_version" in text for text in arguments):
            self._arguments.append(f"--flink_version={_FLINK_VERSION}")
        is_docker = self._known.environment_type == "DOCKER"
        if name := self._known.sdk_container_image or (is_docker and self._known.environment_config):
            image.require_same_versions(name)
        self._streaming = False
        # The checks before a pipeline, and --follow without one, reach buckets with these options too.
        FileSystems.set_options(PipelineOptions(self._arguments))

    def create(self, parts: Sequence[Part]) -> beam.PTransform:
        """Return the step that hands out the parts of an input: one by one, unless there is only one worker."""
        alone = self.in_process and self._known.direct_num_workers == 1
        return beam.Create([Parts(parts)] if alone else parts)

    def make_streaming(self) -> None:
        """Choose a streaming job, and the options without which Flink would lose state or be slow to alert."""
        self._streaming = True
        if not self.is_dataflow:
            missing = _FLINK_STREAMING.keys() - self._for_flink.keys()
            for name in sorted(missing):
                value = _FLINK_STREAMING[name]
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
        with _progress(activity, shown=self.in_process):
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
def _progress(activity: str, *, shown: bool) -> Iterator[None]:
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


def _parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    """Return the values of Beam's own options, and those of Flink's that were given. Others raise SettingsError."""
    parsers: list[argparse.ArgumentParser] = []

    def complete(parser: argparse.ArgumentParser) -> None:
        parser.exit_on_error = False
        parser.add_argument("--keep_output", action="store_true")
        for name in _FLINK_NAMES:
            parser.add_argument(f"--{name}", nargs="?", const="true")
        parsers.append(parser)

    PipelineOptions([]).get_all_options(add_extra_args_fn=complete)
    try:
        known, unknown = parsers[0].parse_known_args([argument for argument in arguments if argument != "--dry_run"])
    except argparse.ArgumentError as error:
        raise SettingsError(f"Beam refuses an option: {error}") from None
    if unknown or known.dry_run:
        name = unknown[0].partition("=")[0] if unknown else f"--dry_run={known.dry_run}"
        raise SettingsError(f"Neither tu nor Beam knows {name!r}. See --help for the options.")
    known.dry_run = "--dry_run" in arguments
    return known, {name: value for name in _FLINK_NAMES if (value := getattr(known, name))}


def is_switch(name: str) -> bool:
    """Say whether an option takes no value."""
    try:
        _parse([name])
    except SettingsError:
        return False
    return name.removeprefix("--") not in _FLINK_NAMES


def _for_dataflow(known: argparse.Namespace) -> list[str]:
    """Return the options that a Dataflow job needs besides those given, or raise SettingsError."""
    # By default Beam pickles the launching script for the workers, which cannot import what it imports.
    added = [] if known.save_main_session else ["--no_save_main_session"]
    if known.dry_run:
        # Beam would ask gcloud for the region, make a bucket, and run pip to list what is installed.
        if not (known.project and known.region and _BUCKET_FOLDER.fullmatch(known.temp_location or "")):
            raise SettingsError("A dry run needs --project, --region and --temp_location gs://BUCKET/FOLDER.")
        return [*added, "--dry_run=true", "--no_auth", "--experiments=disable_logging_submission_environment"]
    if not (known.sdk_container_image or known.extra_packages or known.requirements_file or known.setup_file):
        raise SettingsError(
            "Dataflow's workers need tu-drift. Give --sdk_container_image the image of deploy/Dockerfile."
        )
    return added
