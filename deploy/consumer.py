"""A sample consumer, which keeps track of the alarms that are firing.

Usage: python deploy/consumer.py SOURCE, where SOURCE is a monitor's --output or one of its --alerts sinks.
"""

import contextlib
import sys

from tu_transforms import Alert, read_alerts


def main(source: str) -> None:
    firing: dict[tuple[str, str], Alert] = {}
    for alert in read_alerts(source, follow=True):
        if alert.firing:
            firing[alert.source, alert.subject] = alert
        else:
            firing.pop((alert.source, alert.subject), None)
        # Page someone or start a retraining here. A restart repeats alerts, so key the action on alert.id.
        print(f"{alert.message} Now firing: {len(firing)}.", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with contextlib.suppress(KeyboardInterrupt):
        main(sys.argv[1])
