"""A new model and reference under `--follow`: at a start, or when `--config` names them."""

import concurrent.futures
import dataclasses
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import click

from tu_pipelines.monitor import resume
from tu_pipelines.monitor.config import MonitorConfig
from tu_transforms.alarms.monitor import WindowedMonitor
from tu_transforms.drift.summary import UNPLACED
from tu_transforms.errors import InputError, TuDriftError
from tu_transforms.local.follower import Follower
from tu_transforms.local.pairs import Pair, Swap
from tu_transforms.output.state import RunState
from tu_transforms.records.chunk import Chunk

_OF_A_PAIR = ("model", "reference", "preprocess", "features", "columns")
_LOOK_SECONDS, _RETRY_SECONDS = 1, 20
_TRIED_RECORDS = 100
_LOG = logging.getLogger(__name__)


def loaded(config: MonitorConfig) -> Pair:
    job = config.checked_job()
    return Pair.of(job, config.run(job))


def at_start(config: MonitorConfig) -> tuple[Pair, Swap | None, RunState | None]:
    """Return the pair to start with, the one that is to follow it, and the output's own state if it has one.

    The windows that are open stay with the pair that began them, if that can still be loaded.
    """
    stored = None if config.overwrite or not config.folder.has_state() else config.folder.read_state()
    try:
        wanted = loaded(config)
    except TuDriftError as error:
        if not (stored and (wanted_instead := _earlier(config, stored))):
            raise
        wanted = wanted_instead
        _warn(error, wanted)
    if not (own := resume.own(config, wanted.run)) or not own.monitor:
        return wanted, None, None
    begun = own.swap if own.swap and own.swap["reference_id"] == wanted.run.reference_id else None
    if own.swap and not begun:
        own.monitor.hand_over(own.swap["border"])
    if own.run.reference_id == wanted.run.reference_id:
        return wanted, None, dataclasses.replace(own, run=wanted.run)
    if (earlier := _earlier(config, own)) is None:
        _LOG.warning("The earlier model is gone. Its open windows are judged by their remaining records.")
        border = begun["border"] if begun else math.inf
        own.monitor.open |= {i: window.for_another_reference() for i, window in own.monitor.open.items() if i < border}
        own.monitor.forget_recent()
        return wanted, None, dataclasses.replace(own, run=wanted.run)
    border = begun["border"] if begun else WindowedMonitor(earlier.tester, own.monitor).next_border()
    if not begun:
        own.monitor.hand_over(border)
    _announce(wanted, int(border))
    return earlier, Swap(wanted, int(border)), dataclasses.replace(own, run=earlier.run)


def _earlier(config: MonitorConfig, state: RunState) -> Pair | None:
    """Return the pair that a following run last used, if its paths still hold it."""
    run = state.run
    if not (run.follow and state.monitor and run.model and run.reference):
        return None
    reading = {"features": run.reading.get("features", ()), "columns": run.reading.get("aliases")}
    try:
        pair = loaded(dataclasses.replace(config, model=run.model, reference=run.reference, **reading))
    except TuDriftError:
        return None
    return pair if pair.run.reference_id == run.reference_id else None


class Watcher:
    """Looks at the settings once a second. A new pair is loaded and tried in a thread, while the old one scores."""

    def __init__(self, config: MonitorConfig, reread: Callable[[], dict[str, Any]]) -> None:
        self._config, self._reread, self._flags = config, reread, reread()
        self._pool = concurrent.futures.ThreadPoolExecutor(1, "tu-redeploy")
        self._loading: concurrent.futures.Future[Pair] | None = None
        self._looked_at, self._tried_at, self._complaint = -math.inf, -math.inf, ""

    def __call__(self, follower: Follower) -> None:
        now = time.monotonic()
        if now - self._looked_at < _LOOK_SECONDS or follower.swap or (self._loading and not self._loading.done()):
            return
        self._looked_at, (loading, self._loading) = now, (self._loading, None)
        try:
            if not (pair := loading and loading.result()):
                self._look(follower, now)
        except Exception as error:  # No mistake in a new model or in the file may stop the monitor.
            if self._complaint != (complaint := str(error)):
                _warn(error, follower.pair)
            self._complaint = complaint
        else:
            if pair:
                pair = dataclasses.replace(pair, job=dataclasses.replace(pair.job, replay=follower.pair.job.replay))
                _announce(pair, follower.change_to(pair))

    def _look(self, follower: Follower, now: float) -> None:
        flags, scoring = self._reread(), follower.pair.job.scoring
        if flags != self._flags:
            if others := [name for name in flags if flags[name] != self._flags[name] and name not in _OF_A_PAIR]:
                _LOG.warning("A change of %s takes effect at the next start.", ", ".join(f"`{n}`" for n in others))
            self._flags, self._tried_at, self._complaint = flags, -math.inf, ""
        config = dataclasses.replace(self._config, **{name: flags[name] for name in _OF_A_PAIR})
        wanted = config.job().scoring
        is_new = (wanted.model, wanted.reference) != (scoring.model, scoring.reference)
        if is_new and now - self._tried_at >= _RETRY_SECONDS:  # Its files may still be on their way.
            self._tried_at, self._loading = now, self._pool.submit(_tried, config, follower.pair, follower.sample)


def _tried(config: MonitorConfig, old: Pair, sample: Chunk | None) -> Pair:
    """Load a pair, and refuse it if it rejects most of the latest records that the old one takes."""
    pair = loaded(config)
    if sample is not None:
        sample = sample.between(0, _TRIED_RECORDS)
        reasons, before = pair.rejections(sample), len(old.rejections(sample))
        if 2 * (len(reasons) - before) > len(sample) - before:
            raise InputError(f"It rejects {len(reasons)} of the latest {len(sample)} records: {reasons[0]}")
    return pair


def _announce(pair: Pair, border: int) -> None:
    window = pair.job.policy.windowing.borders(None if border == UNPLACED + 1 else border)
    when = window["start"] or ("the start" if window["first"] is None else f"record {window['first']:,}")
    click.echo(f"The model {pair.run.model} and its reference {pair.run.reference_id} take over from {when}.")


def _warn(error: Exception, kept: Pair) -> None:
    text = str(error).rstrip(".")
    _LOG.warning("The new model or reference is not usable: %s. The monitor keeps %s.", text, kept.run.model)
