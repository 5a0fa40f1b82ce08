"""The `tu` command. Each command imports its work when it runs, so that `--help` answers at once."""

import atexit
import contextlib
import gc
import importlib.util
import sys
from typing import Any

import click

from tu_pipelines import settings as declared
from tu_pipelines.cli import options
from tu_pipelines.process import import_runtime, prepare_process
from tu_transforms.errors import ModelError, SettingsError, TuDriftError
from tu_transforms.report.settings import InputFileSettings, ReportSettings
from tu_transforms.settings import KafkaSettings, as_flags

ALARM_STATUS = 3


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tu-drift")
def tu() -> None:
    """Flag the records that a network should not be trusted on, and raise an alarm when its input shifts."""


@tu.command()
@click.option("--output", default="tu-demo", show_default=True, metavar="DIR", help="Where to put everything.")
def demo(output: str) -> None:
    """Train a small model, and catch a broken column."""
    import_runtime(output)
    from tu_pipelines.commands import demo

    demo.run(output, lambda arguments: tu.main(arguments, standalone_mode=False))


@tu.command()
@click.argument("source", metavar="NAME_OR_FOLDER")
@click.option("--output", required=True, metavar="DIR", help="The folder to write, which --model then takes.")
@click.option(
    "--texts",
    type=click.IntRange(1, 2),
    metavar="1|2",
    help="How many texts a record has. Default: 2 if the model's files show that it takes pairs.",
)
def convert(source: str, output: str, texts: int | None) -> None:
    """Turn a classifier or an embedding model of the hub into a folder for --model. Its name may end in @REVISION."""
    for module in ("torch", "transformers", "timm", "onnxscript", "onnxruntime"):
        if not importlib.util.find_spec(module):
            raise SettingsError(
                "This needs the `torch` extra. Where tu-drift is installed, run: pip install 'tu-drift[torch]'"
            )
    from tu_pipelines.convert import export

    atexit.unregister(gc.freeze)  # With frozen objects, PyTorch's compiler prints pages of supposed leaks as it exits.
    export.run(source, output, texts)


@options.of(declared.InspectSettings)
@tu.command()
@click.argument("path", metavar="MODEL_OR_REFERENCE")
def inspect(path: str, **flags: Any) -> None:
    """Show what a model or a reference holds."""
    from tu_pipelines.commands import inspect_model, inspect_reference
    from tu_transforms.fitting import reference_file
    from tu_transforms.storage import files

    settings = declared.InspectSettings(**flags)
    if files.exists(reference_file.location(path)):
        inspect_reference.run(path, settings)
    else:
        import_runtime(path)
        inspect_model.run(path, settings)


@options.of(declared.ReferenceSettings)
@tu.command(context_settings=options.PASS_THROUGH)
@options.beam_arguments
def reference(beam_args: tuple[str, ...], **flags: Any) -> None:
    """Learn how the model behaves on normal records."""
    from tu_pipelines import reference
    from tu_pipelines.launch.launcher import Launcher

    settings = declared.ReferenceSettings(**flags)
    launcher = Launcher(beam_args)
    if not launcher.dry_run:
        import_runtime(settings.model)
    reference.run(settings, launcher)


@options.of(declared.MonitorSettings)
@tu.command(context_settings=options.PASS_THROUGH)
@options.beam_arguments
def monitor(beam_args: tuple[str, ...], **flags: Any) -> None:
    """Score records, judge their windows, and raise alarms."""
    from tu_pipelines.launch.launcher import Launcher
    from tu_pipelines.monitor import batch, cluster, follow
    from tu_pipelines.monitor.config import MonitorConfig

    config = MonitorConfig(**flags)
    launcher = Launcher(beam_args)
    if config.fail_on_alarm and (launcher.is_dataflow or (config.follow and not launcher.in_process)):
        raise click.UsageError("--fail-on-alarm needs a run that this command sees end. Use --alerts instead.")
    if not launcher.dry_run:
        with contextlib.suppress(ModelError):  # Loading says so too, and a monitor that resumes may keep its old model.
            import_runtime(config.model)
    if config.follow and not launcher.in_process:
        cluster.run(config, launcher)
        return
    has_alarm = follow.run(config, options.rereader()) if config.follow else batch.run(config, launcher)
    if has_alarm and config.fail_on_alarm:
        sys.exit(ALARM_STATUS)


@options.of(KafkaSettings)
@tu.command()
@click.argument("source")
@click.option("--follow", is_flag=True, help="Wait for new alerts.")
@click.option("--text", is_flag=True, help="Print a sentence for each, in place of its JSON.")
def alerts(**flags: Any) -> None:
    """Print the alerts in an output, Kafka or Pub/Sub."""
    from tu_pipelines.commands import alerts

    alerts.run(**flags)


@tu.command()
@click.argument("folder", metavar="DIR")
@click.argument("subjects", metavar="[SUBJECT]...", nargs=-1)
def accept(folder: str, subjects: tuple[str, ...]) -> None:
    """End alarms, and take the stream as it is now for normal."""
    from tu_pipelines.commands import accept

    accept.run(folder, subjects)


@options.of(ReportSettings)
@tu.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--output", metavar="FILE", help="The page to write.  [default: report.html in the latest DIR]")
def report(folders: tuple[str, ...], output: str | None, **flags: Any) -> None:
    """Write a web page about a monitor's output folders."""
    from tu_transforms.report.page import Report
    from tu_transforms.storage import files

    page = Report.of_folders(folders, **flags)
    target = files.absolute(output or str(page.default_path))
    page.write(target)
    click.echo(f"Wrote the report to {target}")


@options.of(InputFileSettings)
@tu.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--output", metavar="FILE", help="A new .csv or .parquet file for the members, with an empty label.")
def groups(folders: tuple[str, ...], output: str | None, **flags: Any) -> None:
    """List the groups of new records, and export them for labelling."""
    from tu_pipelines.commands import groups

    groups.run(folders, output, InputFileSettings(**flags))


@options.of(declared.AccuracySettings)
@tu.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
def accuracy(folders: tuple[str, ...], **flags: Any) -> None:
    """Set the accuracy on late labels beside the estimate, and raise an alarm if it has fallen."""
    from tu_pipelines.commands import accuracy

    if accuracy.run(folders, declared.AccuracySettings(**flags)) and flags["fail_on_alarm"]:
        sys.exit(ALARM_STATUS)


@options.of(declared.EvaluateSettings)
@tu.command()
def evaluate(**flags: Any) -> None:
    """Measure how well each detector finds foreign records."""
    from tu_pipelines.commands import evaluate

    import_runtime(flags["model"])
    evaluate.run(declared.EvaluateSettings(**flags))


@options.of(declared.SelectSettings)
@tu.command(context_settings=options.PASS_THROUGH)
@options.beam_arguments
def select(beam_args: tuple[str, ...], **flags: Any) -> None:
    """Rank models by how familiar some records are to them."""
    from tu_pipelines.commands import select
    from tu_pipelines.launch.launcher import Launcher

    select.run(declared.SelectSettings(**flags), Launcher(beam_args))


def main(arguments: list[str] | None = None) -> None:
    """Run a command. What the user can put right ends with a short message and exit status 2."""
    prepare_process()
    try:
        tu.main(arguments, prog_name="tu")
    except (TuDriftError, OSError) as error:
        message = str(error).partition(" [while running '")[0]  # Beam adds the name of the step.
        if isinstance(error, OSError):
            message = f"{message.rstrip('.')}. Check the path, its rights and the space on the disk."
        click.echo(f"Error: {as_flags(message)}", err=True)
        sys.exit(2)
