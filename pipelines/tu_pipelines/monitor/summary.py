"""The few lines that end a monitor's run."""

import itertools
from typing import Any

import click

from tu_transforms.alarms.events import severity, subject
from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift.summary import MAX_SEGMENTS, OTHER_SEGMENTS
from tu_transforms.output.folder import OutputFolder
from tu_transforms.records.layout import listing
from tu_transforms.report.alarms import with_subject
from tu_transforms.settings import CRITICAL
from tu_transforms.text import printable

_SHOWN_ALERTS = 8


def show(folder: OutputFolder, min_severity: str) -> bool:
    """Print a run's counts and first alerts. Say whether an alarm that severe fired in it, or is firing at its end."""
    state = folder.read_state()
    monitor = (state and state.monitor) or MonitorState()
    total, firing = monitor.totals, monitor.firing()
    late = f", {total['late']:,} late" if total["late"] else ""
    unscored = f"{total['unscored']:,} outside the sample, " if total["unscored"] else ""
    too_small = total["too_small"] - total["misdated_windows"]
    small = f", {too_small:,} too small to judge" if too_small else ""
    lines = [
        f"Records: {total['read']:,} read, {total['scored']:,} scored, {unscored}{total['flagged']:,} flagged, "
        f"{total['rejected']:,} rejected{late}",
        f"Windows: {total['windows']:,}, {total['shifted']:,} shifted{small}",
        f"Alarms:  {total['alarms']:,} fired, {len(firing):,} still firing",
    ]
    shown = list(itertools.islice(folder.rows("alerts"), _SHOWN_ALERTS))
    lines += ["Alerts, the oldest first:"] * bool(shown) + [f"  {alert_line(alert)}" for alert in shown]
    if total["alerts"] > _SHOWN_ALERTS:
        lines.append(f"  and {total['alerts'] - _SHOWN_ALERTS:,} more alerts")
    ids = {alert["id"] for alert in shown}
    unlisted = [(kind, where, kept) for kind, where, kept in firing if kept["id"] not in ids]
    if others := [with_subject(kept.get("message") or subject(kind, where), kept) for kind, where, kept in unlisted]:
        lines += ["Still firing, beside those:" if shown else "Still firing:"]
        lines += [f"  {printable(message)}" for message in others[:_SHOWN_ALERTS]]
    if monitor.groups.firing:
        lines.append("`tu groups` lists the groups of new records, and exports their members for labelling.")
    if total["misdated"]:
        lines.append(f"{total['misdated']:,} records seem wrongly dated, so their windows have no verdict.")
    if monitor.open and state and not state.run.follow:
        lines.append("The input ends within a window, which the next run will finish and judge.")
    if total["backfill"]:
        lines.append("These records are older than --state-in, so they were judged by themselves. Its alarms stand.")
    if total["pooled"]:
        lines.append(
            f"{total['pooled']:,} windows have over {MAX_SEGMENTS} segments. "
            f"Their row {OTHER_SEGMENTS!r} stands for the rest, and names them in `left_out`."
        )
    if state and state.run.left_out:
        lines.append(f"There are too many columns to watch, so these are left out: {listing(state.run.left_out)}.")
    if total["deleted"]:
        lines.append(f"The output was deleted meanwhile, so it lacks the first {total['deleted']:,} of the records.")
    if total["rejected"] > total["scored"] + total["unscored"]:
        reason = next((row["reason"] for row in folder.rows("rejected")), "its row has been deleted")
        lines.append(f"Most records are rejected. The first: {printable(reason)}")
    elif 2 * too_small > total["windows"] - total["misdated_windows"]:
        larger = ", or a larger --sample" if unscored else ""
        lines.append(f"Most windows have too few records to judge alone. Choose a longer --window{larger}.")
    click.echo("\n".join([*lines, f"Output:  {folder.path}, which `tu report` turns into a web page"]))
    if min_severity == CRITICAL:
        return bool(total["critical"]) or any(severity(alert) == CRITICAL for _, _, alert in firing)
    return bool(total["alarms"] or firing)


def alert_line(alert: dict[str, Any]) -> str:
    message = with_subject(alert["data"]["message"], alert["data"])
    return printable(f"{alert['type'].rpartition('.')[2]:<8} {message}")
