"""`tu alerts`: print the alerts of a stream."""

import json
import os
import sys

from tu_transforms.connectors.alerts import Alert, read_alerts
from tu_transforms.report.alarms import with_subject
from tu_transforms.text import printable


def run(*, source: str, follow: bool, kafka_config: str | None, text: bool) -> None:
    """Print one alert a line, as its JSON event or as text."""
    try:
        alert = None
        for alert in read_alerts(source, follow=follow, kafka_config=kafka_config):
            print(_readable(alert) if text else json.dumps(alert.event, separators=(",", ":")), flush=True)
        if text and alert is None:
            print("There are no alerts.", file=sys.stderr)
    except KeyboardInterrupt:
        pass
    except BrokenPipeError:  # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _readable(alert: Alert) -> str:
    message = with_subject(alert.message, alert.data)
    line = f"{alert.event.get('time') or '-'}  {'FIRING' if alert.firing else 'resolved':8}  {message}"
    encoding = sys.stdout.encoding or "utf-8"
    return printable(line).encode(encoding, errors="backslashreplace").decode(encoding)
