"""The `tu` command. Each command imports its work when it runs, so that `--help` answers at once."""

import json
import re
import sys
from typing import Any

import click

from tu_pipelines import options
from tu_pipelines.process import prepare_process
from tu_transforms.errors import TuDriftError

ALARM_STATUS = 3


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tu-drift")
def tu() -> None:
    """Flag the records that a classifier should not be trusted on, and raise an alarm when its input shifts."""


@tu.command()
@click.option("--output", default="tu-demo", show_default=True, metavar="DIR", help="Where to put everything.")
def demo(output: str) -> None:
    """Train a small model, and catch a shift in its input."""
    from tu_pipelines import demo

    demo.run(output)


@tu.command()
@click.argument("path", metavar="MODEL_OR_REFERENCE")
@options.model_parts
@options.as_json
def inspect(path: str, signature: str | None, model_output: str | None, as_json: bool) -> None:
    """Show a model's inputs, outputs and layers, or what a reference holds."""
    from tu_transforms.io import files, reference_file

    if files.exists(reference_file.location(path)):
        from tu_pipelines import describe_reference
        from tu_transforms import Reference

        facts = describe_reference.describe(Reference.read(path))
        click.echo(json.dumps(facts, indent=2) if as_json else describe_reference.render(facts))
        return
    from tu_pipelines import inspect_model
    from tu_transforms import Model

    description = inspect_model.describe(Model.load(path, signature=signature, model_output=model_output))
    click.echo(json.dumps(description, indent=2) if as_json else inspect_model.render(description))


@tu.command(context_settings=options.PASS_THROUGH)
@options.model
@click.option("--input", "inputs", required=True, multiple=True, metavar="PATH", help="Training records.")
@click.option("--calibration", multiple=True, metavar="PATH", help="Clean records that the model never saw.")
@click.option("--output", required=True, metavar="REF", help="The folder to write the reference in.")
@click.option("--layers", callback=options.comma_list, metavar="A,B", help="Layers to monitor; see `tu inspect`.")
@click.option(
    "--detector", "detectors", multiple=True, metavar="NAME", help="Also serve nearest, empty or adversarial."
)
@click.option("--window", metavar="DURATION", help="Learn how much the calibration's windows of this length vary.")
@click.option("--segment-by", metavar="COLUMN", help="Calibrate each value of this column by itself too.")
@click.option("--sample", default=1.0, metavar="SHARE", help="Fit on this share of the training records.")
@click.option("--initial-model", metavar="PATH", help="The model before training, for the adversarial detector.")
@click.option(
    "--edge-criterion",
    type=click.Choice(["growth", "change", "smallest", "random"]),
    help="Which edges that detector keeps.  [default: growth, or smallest without --initial-model]",
)
@click.option("--edge-share", default=0.025, show_default=True, metavar="SHARE", help="How many of them.")
@options.model_parts
@click.option("--decision-threshold", type=float, metavar="P", help="The probability at which a binary model says 1.")
@click.option("--allow-missing", callback=options.comma_list, metavar="A,B", help="Columns that the model imputes.")
@click.option("--resize", metavar="[HxW:]METHOD", help="How images are resized: bilinear, nearest, bicubic, ...")
@click.option("--image-scale", metavar="SCALE", help="Pixels for a float input: 0..255, 0..1, -1..1, imagenet, caffe.")
@options.columns
@options.beam
def reference(**flags: Any) -> None:
    """Learn from training records how the model is normally activated."""
    from tu_pipelines import build_reference

    build_reference.run(build_reference.ReferenceFlags(**flags))


@tu.command(context_settings=options.PASS_THROUGH | {"show_default": True})
@options.model
@options.reference
@click.option(
    "--input", "inputs", required=True, multiple=True, metavar="SOURCE", help="Files, kafka://... or pubsub://..."
)
@click.option("--output", required=True, metavar="DIR", help="The folder for scores, windows, alerts and rejected.")
@click.option("--name", default="tu-drift", help="The `source` of this monitor's alerts.")
@click.option("--window", default="1m", help="Event time (30s, 5m, 1d), or a number of records (500).")
@click.option("--allowed-lateness", default="0s", help="How long after its end a window is judged.")
@click.option("--segment-by", metavar="COLUMN", help="Also judge each value of this column by itself.")
@click.option("--detector", default="combined", help="What flags a record: combined, tu, confidence, or another.")
@click.option("--quantile", default=0.99, help="Flag records stranger than this share of calibration records.")
@click.option("--false-alarm-rate", default=0.001, help="The chance that a clean window is called shifted.")
@click.option("--min-effect", default=0.25, help="The smallest shift that counts, in standard deviations.")
@click.option("--follow", is_flag=True, help="Keep running as records arrive; resume after a stop or a crash.")
@click.option("--state-in", metavar="DIR", help="Start from the state in an earlier run's output.")
@click.option("--start", default="earliest", help="Where a new monitor starts in Kafka: earliest, latest or a time.")
@click.option("--idle-timeout", default="5s", help="A partition this quiet no longer holds windows open.")
@options.kafka_config
@click.option("--id-attribute", metavar="NAME", help="On Dataflow: the Pub/Sub attribute to drop duplicates by.")
@click.option("--time-attribute", metavar="NAME", help="On Dataflow: the Pub/Sub attribute with the event time.")
@click.option("--alerts", multiple=True, metavar="SINK", help="Also send alerts to files, Kafka, Pub/Sub or a webhook.")
@click.option("--flags", multiple=True, metavar="SINK", help="Send flagged records to files, Kafka or Pub/Sub.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), metavar="PORT", help="Serve Prometheus metrics.")
@click.option("--metrics-host", default="127.0.0.1", help="The address to serve them on.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier run in the output folder.")
@click.option("--fail-on-alarm", is_flag=True, help="Exit with status 3 if an alarm fired or is still firing.")
@options.columns
@options.beam
def monitor(fail_on_alarm: bool, **flags: Any) -> None:
    """Score records, judge their windows, and raise alarms."""
    from tu_pipelines import follow, monitor, stream
    from tu_pipelines.monitor_flags import MonitorFlags
    from tu_pipelines.running import Launcher

    given, launcher = MonitorFlags(**flags), Launcher(flags["beam_args"])
    if fail_on_alarm and (launcher.is_dataflow or (given.follow and not launcher.in_process)):
        raise click.UsageError("--fail-on-alarm needs a run that this command sees end. Use --alerts instead.")
    way = monitor if not given.follow else follow if launcher.in_process else stream
    if way.run(given, launcher) and fail_on_alarm:
        sys.exit(ALARM_STATUS)


@tu.command()
@click.argument("source")
@click.option("--follow", is_flag=True, help="Wait for new alerts.")
@click.option("--text", is_flag=True, help="Print a sentence for each, in place of its JSON.")
@options.kafka_config
def alerts(**flags: Any) -> None:
    """Print the alerts in an output folder, files, Kafka or Pub/Sub, each once."""
    from tu_pipelines import alerts

    alerts.run(**flags)


@tu.command()
@click.argument("folder", metavar="DIR")
@click.option("--output", metavar="FILE", help="The page to write.  [default: DIR/report.html]")
@click.option("--input", "inputs", multiple=True, metavar="PATH", help="The monitored files, to show what is in them.")
def report(**flags: Any) -> None:
    """Write one web page about a monitor's output, finished or live."""
    from tu_pipelines.report import page

    page.run(**flags)


@tu.command()
@options.model
@options.reference
@click.option(
    "--input", "inputs", required=True, multiple=True, metavar="CLEAN", help="Clean records, not seen before."
)
@click.option("--against", required=True, multiple=True, metavar="NAME=PATH", help="Records that should be flagged.")
@options.columns
@options.as_json
def evaluate(**flags: Any) -> None:
    """Measure how well each detector tells foreign records from clean ones."""
    from tu_pipelines import evaluate
    from tu_pipelines.column_flags import ColumnFlags

    evaluate.run(columns=ColumnFlags.take(flags), **flags)


@tu.command(context_settings=options.PASS_THROUGH)
@click.option("--input", "inputs", required=True, multiple=True, metavar="UNLABELLED", help="The records to serve.")
@click.option("--candidate", "candidates", required=True, multiple=True, metavar="MODEL=REF", help="A model to rank.")
@click.option("--segment-by", metavar="COLUMN", help="Rank the models for each value of this column.")
@click.option("--calibrated", is_flag=True, help="Rank by TU's place among each model's calibration records.")
@options.columns
@options.as_json
@options.beam
def select(**flags: Any) -> None:
    """Rank models for unlabelled records, by how familiar those are to each."""
    from tu_pipelines import select_model
    from tu_pipelines.column_flags import ColumnFlags

    select_model.run(columns=ColumnFlags.take(flags), **flags)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. What the user can put right ends with a short message and exit status 2."""
    prepare_process()
    try:
        tu.main(arguments, prog_name="tu")
    except Exception as error:
        if (message := _user_fault(error)) is None:
            raise
        click.echo(f"Error: {message}", err=True)
        sys.exit(2)


def _user_fault(error: BaseException) -> str | None:
    """Return the message of one of our errors, which a runner may have wrapped or turned into text."""
    text = str(error)
    if not isinstance(error, TuDriftError | PermissionError | NotADirectoryError):
        if not (found := re.findall(r"tu_transforms\.errors\.\w+: (.*)", text)):
            return None
        text = found[-1]
    return re.sub(r" \[while running '.*", "", text)
