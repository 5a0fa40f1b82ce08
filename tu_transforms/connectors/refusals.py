"""The alerts that one sink has refused. They are kept beside its cursor, so that other alarms' alerts pass them."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from tu_transforms.alarms.alerts import first_id
from tu_transforms.alarms.events import Event
from tu_transforms.output.deliveries import Kept

_MOST_OF_AN_ALARM = 20
_KEPT_SECONDS = 7 * 24 * 3600
_LOG = logging.getLogger(__name__)


class Refusals:
    """Sends alerts by `offer`, which says whether one was taken. `kept` is altered only within `changing`."""

    def __init__(
        self,
        sink_name: str,
        kept: dict[str, list[Kept]],
        offer: Callable[[Event], bool],
        changing: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._sink_name = sink_name
        self._kept = kept
        self._offer = offer
        self._changing = changing

    def send(self, alert: Event) -> None:
        """Send an alert after those that are kept of its alarm, or keep it too."""
        subject = alert["subject"]
        if subject in self._kept:
            self._keep(alert)
            self._retry(subject)
        elif not self._offer(alert):
            self._keep(alert)

    def retry(self) -> None:
        for subject in list(self._kept):
            self._retry(subject)

    def _keep(self, alert: Event) -> None:
        with self._changing():
            queue = self._kept.setdefault(alert["subject"], [])
            if all(kept["alert"]["id"] != alert["id"] for kept in queue):
                queue.append(Kept(alert=alert, since=time.time()))

    def _retry(self, subject: str) -> None:
        """Offer an alarm's alerts in order. An alert waits for those since its alarm last started, and no others."""
        queue = self._kept[subject]
        refused: set[str] = set()
        for kept in list(queue):
            alert = kept["alert"]
            if first_id(alert) in refused or not self._offer(alert):
                refused.add(first_id(alert))
                continue
            self._give_up(subject, queue.index(kept), "it has taken a later one of that alarm")
            self._remove(subject, 1)
        expired = sum(time.time() - kept["since"] > _KEPT_SECONDS for kept in queue)
        self._give_up(subject, expired, "it has been refused for a week")
        self._give_up(subject, len(queue) - _MOST_OF_AN_ALARM, "too many of that alarm are waiting")

    def _give_up(self, subject: str, count: int, reason: str) -> None:
        if count > 0:
            for kept in self._kept[subject][:count]:
                _LOG.error("%s will not get the alert %s, since %s.", self._sink_name, kept["alert"]["id"], reason)
            self._remove(subject, count)

    def _remove(self, subject: str, count: int) -> None:
        with self._changing():
            del self._kept[subject][:count]
            if not self._kept[subject]:
                del self._kept[subject]
