"""What each sink has been sent: the content of `_delivered.json`."""

import copy
from dataclasses import dataclass, field
from typing import Any

from tu_transforms.alarms.events import Event

OWN = "."
"""Stands for the folder that the record is stored in, wherever that is moved or mounted."""


@dataclass
class Deliveries:
    """Everything is by the key of a route."""

    cursors: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """By output folder: a file's number, and how many of its events were sent."""
    firing: dict[str, dict[str, Event]] = field(default_factory=dict)
    """By subject: the alerts that the sink has had no resolution of. Version 1 did not record them."""
    in_use: list[str] | None = None
    """The routes of the last run. None stands for all."""

    def inherited(self, earlier: str, heir: str) -> "Deliveries":
        """Return the record of the folder `earlier` for the run that continues it, whose own folder is written anew."""
        cursors = {
            route: {earlier if path == OWN else path: at for path, at in places.items() if path != heir}
            for route, places in self.cursors.items()
        }
        return Deliveries(cursors, self.firing, self.in_use)

    def use(self, routes: dict[str, Any]) -> None:
        """Choose the routes of this run, each with the cursor at which it starts if it is new.

        A new route that takes the place of another, as when a token is rotated, goes on where that one stopped.
        """
        dropped = [key for key in (self.cursors if self.in_use is None else self.in_use) if key not in routes]
        for key, start in routes.items():
            if key not in self.cursors:
                self.firing.setdefault(key, {})
                stream = key.partition("-")[0]
                replaced = next((old for old in dropped if old.startswith(stream) and old in self.cursors), None)
                self.cursors[key] = copy.deepcopy(self.cursors[replaced]) if replaced else {}
            self.cursors[key].setdefault(OWN, start)
        self.in_use = list(routes)
