"""The few lines that end a monitor's run."""

import collections
import itertools
from typing import Any

from tu_transforms.io.outputs import OutputFolder

_SHOWN_ALERTS = 8


def render(state: dict[str, Any], folder: OutputFolder) -> str:
    """Return the counts of a run, and its first alerts."""
    total = collections.Counter(state["totals"])
    late = f", {total['late']:,} late" if total["late"] else ""
    small = f", {total['too_small']:,} too small to judge" if total["too_small"] else ""
    lines = [
        f"Records: {total['read']:,} read, {total['scored']:,} scored, {total['flagged']:,} flagged, "
        f"{total['rejected']:,} rejected{late}",
        f"Windows: {total['windows']:,}, {total['shifted']:,} shifted{small}",
        f"Alarms:  {total['alarms']:,} fired, {len(state['watch']['firing']):,} still firing",
    ]
    lines += [f"  {alert_line(alert)}" for alert in itertools.islice(folder.rows("alerts"), _SHOWN_ALERTS)]
    if total["alerts"] > _SHOWN_ALERTS:
        lines.append(f"  and {total['alerts'] - _SHOWN_ALERTS:,} more alerts")
    if 2 * total["too_small"] > total["windows"]:
        lines.append("Most windows have too few records to judge. Choose a longer --window.")
    return "\n".join([*lines, f"Output:  {folder.path}, which `tu report` turns into a web page"])


def alert_line(alert: dict[str, Any]) -> str:
    """Return an alert on one line."""
    return printable(f"{alert['type'].rpartition('.')[2]:<8} {alert['data']['message']}")


def printable(text: str) -> str:
    """Return users' text with nothing in it that a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def alarmed(state: dict[str, Any]) -> bool:
    """Say whether an alarm fired during a run, or is firing at its end."""
    return bool(state["totals"].get("alarms") or state["watch"]["firing"])
