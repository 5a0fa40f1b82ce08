"""Checking the options that pass through to Beam, which would itself ignore a typing error."""

import argparse
import re
from collections.abc import Sequence

from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser

from tu_transforms.errors import SettingsError

OUR_SWITCHES = ("--dry_run", "--keep_output")
"""Beam's own --dry_run takes a value, and is on even if that is "false". --keep_output says that the job updates
another, which under a Flex Template is told to the service and need not reach Beam."""

FLINK_STREAMING = {
    "checkpointing_interval": "10000",
    "finish_bundle_before_checkpointing": None,
    "max_bundle_time_mills": "200",  # Beam spells it so.
}

# Only the job server knows these, and it is not asked until the job is submitted.
_FLINK = """
    allow_non_restored_state attached_mode auto_watermark_interval checkpoint_timeout_millis checkpointing_mode
    disable_metrics execution_mode_for_batch execution_retry_delay externalized_checkpoints_enabled
    fail_on_checkpointing_errors faster_copy files_to_stage flink_conf_dir latency_tracking_interval max_bundle_size
    min_pause_between_checkpoints num_concurrent_checkpoints number_of_execution_retries object_reuse operator_chaining
    retain_externalized_checkpoints_on_cancellation savepoint_path shutdown_sources_after_idle_ms state_backend
    state_backend_storage_path unaligned_checkpoint_enabled use_data_stream_for_batch
"""
_BUCKET_FOLDER = re.compile(r"gs://[a-z0-9][-_a-z0-9.]+[a-z0-9]/.+")


def parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    """Return the values of Beam's own options, and those of Flink's that were given. Others raise SettingsError."""
    flink = argparse.ArgumentParser(allow_abbrev=False, add_help=False, exit_on_error=False)
    for name in (*FLINK_STREAMING, *_FLINK.split()):
        flink.add_argument(f"--{name}", nargs="?", const="true", default=argparse.SUPPRESS)
    try:
        known, rest = _parser().parse_known_args(list(arguments))
        for_flink, unknown = flink.parse_known_args(rest)
    except argparse.ArgumentError as error:
        raise SettingsError(f"Beam refuses an option: {error}") from None
    if unknown:
        raise SettingsError(f"Neither tu nor Beam knows {unknown[0].partition('=')[0]!r}. See --help for the options.")
    return known, vars(for_flink)


def switches() -> set[str]:
    """Return the options that take no value."""
    return {name for action in _parser()._actions if action.nargs == 0 for name in action.option_strings}


def for_dataflow(known: argparse.Namespace) -> list[str]:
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


def _parser() -> argparse.ArgumentParser:
    parser = _BeamArgumentParser(allow_abbrev=False, add_help=False, exit_on_error=False, conflict_handler="resolve")
    for options in {cls.__name__: cls for cls in PipelineOptions.__subclasses__()}.values():
        if "_add_argparse_args" in vars(options):
            options._add_argparse_args(parser)
    for name in OUR_SWITCHES:
        parser.add_argument(name, action="store_true")
    return parser
