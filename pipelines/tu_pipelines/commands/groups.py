"""`tu groups`: list the groups of new records, and write their members to a file for labelling."""

from collections.abc import Sequence

import click

from tu_pipelines import terminal
from tu_transforms.alarms.rows import Row
from tu_transforms.report import export
from tu_transforms.report.folders import open_outputs
from tu_transforms.report.groups import Group
from tu_transforms.report.settings import InputFileSettings
from tu_transforms.storage import files


def run(folders: Sequence[str], output: str | None, settings: InputFileSettings) -> None:
    """Print a line for each group, and write the members if there is an `output`."""
    target = output and files.absolute(output)
    if target:
        export.require_target(target)
    outputs = open_outputs(folders)
    groups, mentions = export.read_groups(outputs)
    if not groups:
        click.echo(f"No window has a group{', so no file was written' if target else ''}.")
        return
    header = ["subject", "first window", "last window", "records", "words"]
    click.echo(terminal.table([header, *([name, *_cells(group)] for name, group in groups.items())]))
    if target:
        rows = export.member_rows(groups, mentions, outputs, settings)
        export.write(rows, target)
        click.echo(f"Wrote {len(rows):,} known members to {target}. Fill in its column `label`.")


def _cells(group: Group) -> list[str]:
    words = "(copies of one record)" if group.latest["copies"] else ", ".join(group.words) or "-"
    return [_window(group.first), _window(group.last), f"{group.total:,}", words]


def _window(borders: Row) -> str:
    return str(borders["start"] or f"from record {borders['first']:,}")
