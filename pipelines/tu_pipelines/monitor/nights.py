"""Which earlier run `--state-in` stands for, so that a scheduler can give every night the same command."""

import posixpath
from typing import NamedTuple

from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage import files


class Night(NamedTuple):
    earlier: OutputFolder | None
    """None on the first night."""
    is_backfill: bool = False
    """Whether later nights have run already. Sinks must then not hear of this one's alarms."""


def find(state_in: str | None, output: OutputFolder) -> Night:
    """Return the folder that `state_in` names or, if that is the output's parent, the last one there before it."""
    if state_in is None:
        return Night(None)
    given = OutputFolder(files.absolute(state_in))
    if given.has_state() or given == output:
        return Night(given)
    parent = posixpath.dirname(output.path)
    if parent not in (given.path, posixpath.dirname(given.path)):
        return Night(given)
    others = [path for path in files.folders_with(parent, OutputFolder.STATE) if path != output.path]
    if given.path == parent:
        before = [path for path in others if path < output.path]
        return Night(OutputFolder(before[-1]) if before else None, len(before) < len(others))
    if others:
        raise StorageError(
            f"{given.path} holds no state, though {others[-1]} does. Run the night that is missing, "
            f"or give --state-in {parent} to go on from the last one that ran."
        )
    return Night(None)
