"""What the settings of a monitor stand for."""

import dataclasses
import logging
import os
import posixpath
import re
import uuid
from functools import cached_property
from typing import Any, NamedTuple

from tu_transforms.connectors import addresses
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.opening import open_sink
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.errors import SettingsError, StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run
from tu_transforms.reference import Reference
from tu_transforms.runs import names
from tu_transforms.scorer import Reading
from tu_transforms.settings import CRITICAL, PRODUCT, WARNING, RunSettings
from tu_transforms.storage import files
from tu_transforms.timestamps import DAY, SECOND, duration

# Alertmanager drops an alarm that is not repeated for this long. Each bounded run repeats it, and so does a daily one.
_FOLLOWED_LIFETIME = 600 * SECOND
_BOUNDED_LIFETIME = 2 * DAY
_URI_REFERENCE = re.compile(r"[\w.~:/@!$&'()*+,;=-]+", re.ASCII)
_LOG = logging.getLogger(__name__)


class Night(NamedTuple):
    """The earlier run that `state_in` stands for."""

    earlier: OutputFolder | None
    """None on the first night."""
    later: OutputFolder | None = None
    """The next night, if it has run already."""
    is_named: bool = False
    """Whether `state_in` is the earlier run's own folder, which may be that of any night."""

    @property
    def is_backfill(self) -> bool:
        """Whether later nights have run already. Sinks must then not hear of this one's alarms."""
        return self.later is not None

    def accepted(self) -> frozenset[str]:
        """Return the first ids of the earlier run's alarms that `tu accept` has named."""
        return self.earlier.accepted() if self.earlier else frozenset()


class RunConfig(RunSettings):
    """The settings, checked, as the policy, the routes and the folders that they name."""

    follow: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.policy = AlarmPolicy.of(self, name=PRODUCT if self.name is None else self.name)
        self.reading = Reading.of(self, {}, needs_time=not self.policy.windowing.by_count)
        self.idle_seconds = None if self.idle_timeout is None else duration(self.idle_timeout, "idle_timeout") / SECOND
        if self.min_severity not in (WARNING, CRITICAL):
            raise SettingsError(f"`min_severity` is {self.min_severity!r}. Choose {WARNING} or {CRITICAL}.")
        if self.output is None and (self.flags or self.state_in):
            raise SettingsError("`flags` and `state_in` need a folder to work from. Add `output`.")
        self.routes = [Route("alerts", self._sink(text), self.min_severity) for text in self.alerts]
        self.routes += [Route("scores", self._sink(text)) for text in self.flags]

    @property
    def folder(self) -> OutputFolder:
        assert self.output is not None
        return OutputFolder(files.absolute(self.output))

    @cached_property
    def night(self) -> Night:
        """The folder that `state_in` names or, if that is the output's parent, the last one there before it."""
        if self.state_in is None:
            return Night(None)
        given = OutputFolder(files.absolute(self.state_in))
        output = self.folder
        parent = posixpath.dirname(output.path)
        if given.has_state() or given == output or parent not in (given.path, posixpath.dirname(given.path)):
            return Night(given, is_named=True)
        others = [path for path in files.folders_with(parent, OutputFolder.STATE) if path != output.path]
        if given.path == parent:
            earlier = next((OutputFolder(path) for path in reversed(others) if path < output.path), None)
            return Night(earlier, next((OutputFolder(path) for path in others if path > output.path), None))
        if others:
            raise StorageError(
                f"{given.path} holds no state, though {others[-1]} does. Run the night that is missing, "
                f"or give `state_in={parent}` to go on from the last one that ran."
            )
        return Night(None)

    def prepare(self) -> None:
        """Check the sinks, and name a monitor that has no name. Until this is called, no path has been opened."""
        for route in self.routes:
            open_sink(route.address).close()
        self.name = self.policy.name = self.name or self._own_name()
        if not _URI_REFERENCE.fullmatch(self.name):
            _LOG.warning("`name` %r is no URI reference, so strict readers of CloudEvents may refuse it.", self.name)

    def run(self, reference: Reference, **others: Any) -> Run:
        """Return what a run's state says about its settings."""
        model = reference.manifest["model"]
        reading = {
            **{name: model[name] for name in ("inputs", "classes", "class_names", "task")},
            "columns": reference.manifest["columns"],
            "features": list(self.features),
            "aliases": dict(self.columns or {}),
            "id_column": self.id_column,
            "times": [self.time_column, self.timezone, self.time_format],
            "path_pattern": self.path_pattern,
        }
        as_given = ["follow", "detector", "quantile", "false_alarm_rate", "min_effect", "segment_by"]
        as_given += ["sample", "prediction_column"]
        return Run(
            name=self.policy.name,
            model=_path(self.model),
            reference=_path(self.reference),
            reference_id=reference.id,
            state_in=self.night.earlier.path if self.night.earlier else None,
            window=str(self.policy.windowing),
            allowed_lateness=self.policy.lateness / SECOND,
            usual_tu_quantiles=reference.tu_quantiles,
            left_out=reference.manifest.get("unwatched", []),
            labelled=int((reference.calibration["label"] >= 0).sum()) if "label" in reference.calibration else 0,
            reading=reading,
            **{name: getattr(self, name) for name in as_given} | others,
        )

    def _own_name(self) -> str:
        """Return the name in the state that this run goes on from, so that its alarms resolve, or else a new one."""
        if self.output is not None:
            kin = [self.night.earlier, self.night.later]
            folders = [*kin, self.folder] if self.overwrite else [self.folder, *kin]
            parent = posixpath.dirname(self.folder.path)
            is_night = self.state_in and files.absolute(self.state_in) == parent
            return names.stored(folders) or names.of_output(parent if is_night else self.folder.path)
        if self.routes:  # Its alarms end with it, and each worker of a service may have one like it.
            return names.of_token(uuid.uuid4().hex)
        reference = self.reference if isinstance(self.reference, Reference) else Reference.read(self.reference)
        return names.of_token(reference.id)

    def _sink(self, text: str) -> addresses.Address:
        address = addresses.parse(os.fspath(text), self.kafka_config)
        if not isinstance(address, addresses.WebhookAddress):
            return address
        lifetime = _FOLLOWED_LIFETIME if self.follow else _BOUNDED_LIFETIME
        if not self.policy.windowing.by_count:
            lifetime = max(lifetime, 3 * self.policy.windowing.size)
        return dataclasses.replace(address, lifetime=lifetime / SECOND)


def _path(given: object) -> str | None:
    """Return where a model or a reference is, or None for one in memory."""
    return files.absolute(given) if isinstance(given, str | os.PathLike) else None
