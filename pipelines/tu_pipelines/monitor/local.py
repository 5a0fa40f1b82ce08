"""`tu monitor --follow` on this machine."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import click

from tu_pipelines.monitor import redeploy, resume, summary
from tu_pipelines.monitor.config import MonitorConfig
from tu_transforms.alarms import replay
from tu_transforms.alarms.events import Event
from tu_transforms.connectors import addresses
from tu_transforms.connectors.opening import open_source
from tu_transforms.connectors.outbox import Outbox
from tu_transforms.connectors.source import Source
from tu_transforms.errors import SettingsError
from tu_transforms.local import metrics
from tu_transforms.local.follower import Follower, Hooks
from tu_transforms.local.pairs import Swap
from tu_transforms.storage import files

_DRAIN_SECONDS = 10


def run(config: MonitorConfig, reread: Callable[[], dict[str, Any]] | None = None) -> bool:
    """Follow the sources until a signal, and say whether an alarm fired or is still firing.

    `reread` returns the flags as they are now, if some come from a file.
    """
    if config.id_attribute or config.time_attribute:
        raise SettingsError("--id-attribute and --time-attribute are for Dataflow. Drop them here.")
    hooks = Hooks(before_step=redeploy.Watcher(config, reread)) if reread else Hooks()
    with (
        _stop_signal() as stop,
        resume.claim(config) as check_lock,
        _following(config, hooks._replace(before_commit=check_lock)) as follower,
    ):
        inputs = ", ".join(map(str, config.sources))
        click.echo(f"{replay.promise(follower.pair.tester)}\nFollowing {inputs}. Stop with Ctrl-C or SIGTERM.")
        follower.run(stop)
    return summary.show(config.folder, config.min_severity)


@contextlib.contextmanager
def _following(config: MonitorConfig, hooks: Hooks) -> Iterator[Follower]:
    """Open the sources, the sinks and the metrics around a follower."""
    pair, swap, own = redeploy.at_start(config)  # Its own state comes first, so a restart needs no other flags.
    state = own or resume.inherited(config, pair.run)
    with contextlib.ExitStack() as stack:
        sources = _open(config, state.sources, stack)
        if state is not own:
            resume.clear(config, (source for source in config.sources if isinstance(source, str)))
        outbox = Outbox(config.folder, config.name, config.routes, config.earlier_folder, from_now=state is own)

        def announce(alerts: list[Event]) -> None:
            outbox.wake()
            for alert in alerts:
                click.echo(summary.alert_line(alert))

        job, hooks = resume.starting(pair.job, state), hooks._replace(after_commit=announce)
        swap = swap and Swap(dataclasses.replace(swap.pair, job=resume.starting(swap.pair.job, state)), swap.border)
        follower = Follower(job, sources, config.folder, state, config.idle_seconds, hooks, swap)
        del pair, job, swap  # A model that has been replaced is then freed.
        if config.metrics_port:
            stack.enter_context(
                metrics.serve(config.metrics_host, config.metrics_port, lambda: follower.status(outbox.sinks_up()))
            )
        outbox.start()
        yield follower
        if owed := outbox.close(_DRAIN_SECONDS):
            click.echo(f"{', '.join(owed)} has not taken all its events. The next start goes on with them.", err=True)


def _open(config: MonitorConfig, positions: dict[str, Any], stack: contextlib.ExitStack) -> dict[str, Source]:
    sources, earliest = {}, None if config.policy.windowing.by_count else config.job().earliest
    for_files = {"stated": config.stated, "is_own": config.is_own, "earliest": earliest}
    for address in config.sources:
        if isinstance(address, str) and files.join(config.folder.path, "").startswith(files.join(address, "")):
            raise SettingsError("The monitor would read its own outputs. Put --output outside the --input folder.")
        if isinstance(address, str) and config.is_own(address):
            raise SettingsError(f"The monitor would read its own outputs, as {address} is among them. Move --input.")
        name = addresses.source_key(address)
        sources[name] = open_source(
            address, positions=positions.get(name), start=config.start, group=config.name, **for_files
        )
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
