"""Checking the options that pass through to Beam, which would itself ignore a typing error."""

import argparse
import re
from collections.abc import Sequence

from apache_beam.options.pipeline_options import PipelineOptions

from tu_transforms.errors import SettingsError

OUR_SWITCHES = ("--dry_run", "--keep_output")
"""Beam's own --dry_run takes a value, and is on even if that is "false". --keep_output says that the job updates
another, which under a Flex Template is told to the service and need not reach Beam."""

FLINK_VERSION = "1.20"
FLINK_STREAMING = {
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
_FLINK_NAMES = (*FLINK_STREAMING, *_FLINK.split())
_BUCKET_FOLDER = re.compile(r"gs://[a-z0-9][-_a-z0-9.]+[a-z0-9]/.+")


def parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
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
        parse([name])
    except SettingsError:
        return False
    return name.removeprefix("--") not in _FLINK_NAMES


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
