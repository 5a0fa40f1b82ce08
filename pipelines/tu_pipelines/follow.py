"""`tu monitor --follow` on this machine."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator
from typing import Any

import click

from tu_pipelines import resuming, run_summary
from tu_pipelines.monitor_flags import MonitorFlags, describe_run
from tu_pipelines.running import Launcher
from tu_transforms.beam.endless import Endless
from tu_transforms.detect.events import Event
from tu_transforms.detect.handover import Start, hand_over
from tu_transforms.errors import SettingsError
from tu_transforms.io import addresses, files
from tu_transforms.io.outputs import OutputFolder
from tu_transforms.io.sources.base import Source
from tu_transforms.io.sources.open import open_source
from tu_transforms.live import metrics
from tu_transforms.live.follower import Follower, Hooks
from tu_transforms.live.outbox import Outbox

_DRAIN_SECONDS = 10


def run(flags: MonitorFlags, launcher: Launcher) -> bool:
    """Follow the sources until a signal, and say whether an alarm fired or is still firing."""
    job, folder = flags.job(), OutputFolder(files.absolute(flags.output))
    if flags.id_attribute or flags.time_attribute:
        raise SettingsError("--id-attribute and --time-attribute are for Dataflow. Drop them here.")
    described, routes = describe_run(flags, job), flags.routes()
    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(_stop_signal())
        check_lock = stack.enter_context(resuming.claim(flags, folder))
        start, stored = _starting_point(flags, folder, described)
        job = dataclasses.replace(job, start=start)
        job.judge()
        sources = _open(flags, folder, stored.get("sources", {}), stack)
        job.scoring.check_columns()
        if "next_files" not in stored:
            resuming.clear(flags, folder, (source for source in flags.sources() if isinstance(source, str)))
        outbox = Outbox(folder, flags.name, routes, resuming.earlier_folder(flags))

        def announce(alerts: list[Event]) -> None:
            outbox.wake()
            for alert in alerts:
                click.echo(run_summary.alert_line(alert))

        hooks = Hooks(before_commit=check_lock, after_commit=announce)
        follower = Follower(job, sources, folder, stored, flags.idle_seconds, hooks)
        if flags.metrics_port:
            serving = metrics.serve(flags.metrics_host, flags.metrics_port, lambda: follower.status(outbox.sinks_up()))
            stack.enter_context(serving)
        outbox.start()
        click.echo(
            f"{job.settings.promise()}\nFollowing {', '.join(described['inputs'])}. Stop with Ctrl-C or SIGTERM."
        )
        with Endless.of(lambda: follower.run(stop)) as loop, launcher.pipeline("Following") as pipeline:
            _ = pipeline | "Follow" >> loop
        if owed := outbox.close(_DRAIN_SECONDS):
            click.echo(f"{', '.join(owed)} is down. The next start delivers what it is owed.", err=True)
        state = folder.read_state() or {}
    click.echo(run_summary.render(state, folder))
    return run_summary.alarmed(state)


def _starting_point(flags: MonitorFlags, folder: OutputFolder, run: dict[str, Any]) -> tuple[Start, dict[str, Any]]:
    """This output's own checkpoint comes first, so that a restart can use the same command line."""
    if own := resuming.own_state(flags, folder, run):
        return Start(own["watch"], own["closed"], own["open"]), own | {"run": run}
    if earlier := resuming.earlier_state(flags):
        return hand_over(earlier, run), {"run": run} | {key: earlier.get(key, {}) for key in ("sources", "watermark")}
    return Start(), {"run": run}


def _open(
    flags: MonitorFlags, folder: OutputFolder, positions: dict[str, Any], stack: contextlib.ExitStack
) -> dict[str, Source]:
    sources = {}
    for address in flags.sources():
        if isinstance(address, str) and files.join(folder.path, "").startswith(files.join(address, "")):
            raise SettingsError("The monitor would read its own outputs. Put --output outside the --input folder.")
        name = address.key if isinstance(address, addresses.KafkaAddress) else str(address)
        sources[name] = open_source(address, positions=positions.get(name), start=flags.start, group=flags.name)
        stack.callback(sources[name].close)
    return sources


@contextlib.contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    stop = threading.Event()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
