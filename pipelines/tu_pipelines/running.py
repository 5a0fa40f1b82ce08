"""Starting a Beam pipeline from the command line."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions, _BeamArgumentParser
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tu_pipelines.progress import progress
from tu_transforms.errors import SettingsError

_IN_PROCESS = {"", "direct", "directrunner", "switchingdirectrunner", "fnapirunner"}


class Launcher:
    """Beam's options, checked, and the pipeline that they describe."""

    def __init__(self, arguments: Sequence[str]) -> None:
        logging.getLogger().addHandler(_HANDLER)
        _check_known(arguments)
        self.options = PipelineOptions(list(arguments))
        self.runner = (self.options.view_as(StandardOptions).runner or "").lower().rpartition(".")[2]

    @property
    def in_process(self) -> bool:
        """Whether the pipeline runs in this process."""
        return self.runner in _IN_PROCESS

    @contextlib.contextmanager
    def pipeline(self, activity: str, records: int | None = None) -> Iterator[beam.Pipeline]:
        """Yield a pipeline to build, and then run it."""
        try:
            # Left to itself, DirectRunner would first try to download another engine.
            pipeline = beam.Pipeline(FnApiRunner() if self.in_process else None, self.options)
        except ValueError as error:
            raise SettingsError(f"Beam refuses its options: {error}") from None
        yield pipeline
        with progress(activity, records, shown=self.in_process):
            pipeline.run().wait_until_finish()


def _check_known(arguments: Sequence[str]) -> None:
    """Beam ignores options that it does not know, which would let a typing error pass."""
    parser = _BeamArgumentParser(allow_abbrev=False, add_help=False, exit_on_error=False)
    for options in {cls.__name__: cls for cls in PipelineOptions.__subclasses__()}.values():
        if "_add_argparse_args" in vars(options):
            options._add_argparse_args(parser)
    try:
        _, unknown = parser.parse_known_args(list(arguments))
    except Exception as error:
        raise SettingsError(f"Beam refuses an option: {error}") from None
    if unknown:
        raise SettingsError(f"Neither tu nor Beam knows {unknown[0]!r}. See --help for the options.")


class _Handler(logging.Handler):
    """Shows this project's warnings. Beam's reach the user as exceptions when they matter."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("tu_"):
            print(record.getMessage(), file=sys.stderr, flush=True)


_HANDLER = _Handler()
