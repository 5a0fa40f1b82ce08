"""A new model and reference under `--follow`: at a start, or when `--config` names them."""

import concurrent.futures
import dataclasses
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import click

from tu_pipelines.monitor.config import MonitorConfig
from tu_transforms import Monitor
from tu_transforms.drift.summary import UNPLACED
from tu_transforms.errors import InputError, TuDriftError
from tu_transforms.records.chunk import Chunk
from tu_transforms.runs import resume
from tu_transforms.runs.pairs import Pair
from tu_transforms.storage import files

_OF_A_PAIR = ("model", "reference", "preprocess", "features", "columns")
_LOOK_SECONDS, _RETRY_SECONDS = 1, 20
_TRIED_RECORDS = 100
_LOG = logging.getLogger(__name__)


def start(config: MonitorConfig) -> resume.Start:
    """Return what the monitor starts with. If the pair that it is given is unusable, it keeps its last one."""
    try:
        wanted = Pair.load(config)
    except TuDriftError as error:
        kept = None if config.overwrite else Pair.last_used(config, config.folder.read_state())
        if kept is None:
            raise
        _warn(error, kept)
        wanted = kept
    found = resume.start(wanted)
    if found.swap:
        _announce(found.swap.pair, found.swap.border)
    return found


class Watcher:
    """Looks at the settings once a second. A new pair is loaded and tried in a thread, while the old one scores."""

    def __init__(self, config: MonitorConfig, reread: Callable[[], dict[str, Any]]) -> None:
        self._config = config
        self._reread = reread
        self._flags = reread()
        self._pool = concurrent.futures.ThreadPoolExecutor(1, "tu-redeploy")
        self._loading: concurrent.futures.Future[Pair] | None = None
        self._looked_at = self._tried_at = -math.inf
        self._complaint = ""

    def look(self, monitor: Monitor, latest: Chunk | None) -> bool:
        """Say whether the monitor has just been given another pair, which was tried on the `latest` records."""
        now = time.monotonic()
        loading = self._loading
        if now - self._looked_at < _LOOK_SECONDS or monitor.swap or (loading and not loading.done()):
            return False
        self._looked_at = now
        self._loading = None
        try:
            if loading is None:
                self._load_if_new(monitor.pair, latest, now)
                return False
            pair = loading.result()
        except Exception as error:  # No mistake in a new model or in the file may stop the monitor.
            if str(error) != self._complaint:
                _warn(error, monitor.pair)
            self._complaint = str(error)
            return False
        _announce(pair, monitor.change_to(pair))
        return True

    def _load_if_new(self, old: Pair, latest: Chunk | None, now: float) -> None:
        flags = self._reread()
        if flags != self._flags:
            others = [f"`{name}`" for name in flags if flags[name] != self._flags[name] and name not in _OF_A_PAIR]
            if others:
                _LOG.warning("A change of %s takes effect at the next start.", ", ".join(others))
            self._flags = flags
            self._tried_at = -math.inf
            self._complaint = ""
        config = dataclasses.replace(self._config, **{name: flags[name] for name in _OF_A_PAIR})
        model = files.absolute(config.model) if config.model else None
        is_new = (model, files.absolute(config.reference)) != (old.run.model, old.run.reference)
        if is_new and now - self._tried_at >= _RETRY_SECONDS:  # Its files may still be on their way.
            self._tried_at = now
            self._loading = self._pool.submit(_tried, config, old, latest)


def _tried(config: MonitorConfig, old: Pair, latest: Chunk | None) -> Pair:
    """Load a pair, and refuse it if it rejects most of the latest records that the old one takes."""
    pair = Pair.load(config)
    if latest is not None:
        sample = latest.between(0, _TRIED_RECORDS)
        reasons = _rejections(pair, sample)
        before = len(_rejections(old, sample))
        count = len(old.unpack(sample))
        if 2 * (len(reasons) - before) > count - before:
            raise InputError(f"It rejects {len(reasons)} of the latest {count} records: {reasons[0]}")
    return pair


def _rejections(pair: Pair, chunk: Chunk) -> list[str]:
    return [
        row["reason"]
        for batch in pair.scorer.batches([pair.unpack(chunk)], pair.config.reading)
        for row in batch.rejected
    ]


def _announce(pair: Pair, border: int) -> None:
    when = "the start"
    if border != UNPLACED + 1:
        window = pair.config.policy.windowing.borders(border)
        when = window["start"] or f"record {window['first']:,}"
    if pair.run.model:
        click.echo(f"The model {pair.run.model} and its reference {pair.run.reference_id} take over from {when}.")
    else:
        click.echo(f"The reference {pair.run.reference_id} takes over from {when}.")


def _warn(error: Exception, kept: Pair) -> None:
    text = str(error).rstrip(".")
    name = kept.run.model or kept.run.reference
    _LOG.warning("The new model or reference is not usable: %s. The monitor keeps %s.", text, name)
