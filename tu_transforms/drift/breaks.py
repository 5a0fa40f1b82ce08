"""Telling a break from the weather: a pipeline's fault is sudden, and nature mostly is not.

Each signal of a window is compared with its nearest recent healthy window, as in Auto-Validate-by-History (Tu et al.,
2023). docs/method.md gives the rules.
"""

import numpy as np

from tu_transforms.drift.cells import ABOVE, BELOW, CELLS, MISSING, UNSEEN
from tu_transforms.drift.memory import HEALTHY_WINDOWS, Memory
from tu_transforms.drift.shape_loops import COUNT, LUMP, SHARES
from tu_transforms.drift.shapes import CLASSES, FLAGS, TU, Signals
from tu_transforms.drift.variation import LEAST_LIMIT

HARMFUL = 0.1
"""The share of predictions that a sudden move has to change to be critical."""
GROSS = 3
"""The size of a step, as a multiple of its limit, that no weather explains."""

_FAR_HARM = 0.15
_LUMPED, _NEVER_LUMPED, _LUMP_RECORDS = 0.95, 0.7, 20
_CLEAR = 2
_COMMON = 0.02
_STEEP, _STEEP_HARM = 0.75, 0.4
_ODD_CELLS = [MISSING, UNSEEN, BELOW[0], ABOVE[-1]]


class Changes:
    """What one window shows of each signal. To make one is to move the `memory` on by that window.

    Attributes:
        before: the rows that the signals are held against.
        size: the step from there, as a multiple of the limit for a sudden one.
        harm: the share of predictions that a break or a far move changes. It is NaN if that is unknown.
        is_new: whether it broke in this window, for the first time or in another way.
        is_far: whether it has crept much further from the normal than it ever strayed, and does harm.
    """

    def __init__(
        self,
        memory: Memory,
        signals: Signals,
        shape: np.ndarray,
        usual: np.ndarray,
        index: int,
        *,
        is_own: bool,
        is_cleared: np.ndarray,
    ) -> None:
        """`usual` is the shape that the reference expects, of this segment if it `is_own`.

        A signal `is_cleared` if the window tests find nothing in it. Without weather, they have the last word.
        """
        self.shape = shape
        self._usual = usual
        self._memory = memory
        self._signals = signals
        # Several columns of a table that stray at once are a sign of weather. Several traits are none.
        self._move_together = signals.are_traits and is_own
        self._is_seen = shape[:, COUNT] > 0
        self._stray = signals.distances(shape, usual)
        is_back = self._leave_accepted()
        is_cleared = is_cleared & ~(memory.variation.wanders.any() | memory.is_accepted | signals.is_ignored)
        self._is_usual = self._stray.is_chance | is_back | is_cleared
        # Weather shows a part of the reference's records, so that few are flagged.
        self._is_strange = bool(self._stray.distance[FLAGS] > max(self._stray.noise[FLAGS], LEAST_LIMIT))
        self.is_accepted = memory.is_accepted
        self.has_earlier = memory.has_healthy
        home = np.where(self.is_accepted[:, None], memory.accepted, usual)

        # Until a signal has had a healthy window, the reference stands in for one.
        self.step, self.before = signals.nearest(shape, np.where(self.has_earlier[:, None], memory.healthy, home))
        is_strange = self._is_strange or self._move_together
        self._limit = memory.variation.limit(self.step, ~self.has_earlier, is_own=is_own, is_strange=is_strange)
        if memory.place is None or not 0 <= index - memory.place <= HEALTHY_WINDOWS:  # The weather has moved unseen.
            self._limit += memory.variation.sway
        size = np.maximum(self.step.distance / self._limit, _CLEAR * self._is_lumped())
        self.size = np.where(self._is_seen & ~self._is_usual, size, 0)
        self.harm = np.zeros(len(signals))
        self._recent_classes = memory.recent_classes()

        was_broken = memory.is_broken
        self.is_broken, self.is_new = self._breaks()
        has_ended = was_broken & ~self.is_broken
        is_healthy = self._leave_to_columns(self.is_new | has_ended | is_back)
        self._remember(index, is_healthy, has_ended)

        self.wanders = memory.variation.wanders
        self.is_far = self._far(home)
        self.has_ignored = bool((signals.is_ignored & ~self._is_usual).any())
        for found in (self.is_broken, self.is_new, self.is_far):
            found &= ~signals.is_ignored

    @property
    def is_troubled(self) -> np.ndarray:
        return self.is_broken | self.is_far

    @property
    def total_harm(self) -> float:
        return float(np.nansum(self.harm * self.is_troubled))

    @property
    def recent_shares(self) -> np.ndarray | None:
        """The share of each class in the last healthy windows, if there are any and each class has its own cell."""
        cells = self._signals.class_cells
        return None if self._recent_classes is None or len(cells) > CELLS else self._recent_classes[cells]

    def _leave_accepted(self) -> np.ndarray:
        """Forget what was accepted of the signals that are back near the reference, and say which they are."""
        memory = self._memory
        if not memory.is_accepted.any():
            return memory.is_accepted
        stray = self._stray
        from_accepted = self._signals.distances(self.shape, memory.accepted).distance
        is_back = memory.is_accepted & (stray.distance < from_accepted / 2)
        is_back &= stray.distance < 2 * memory.variation.sway + stray.noise
        memory.accepted[is_back] = 0
        return is_back

    def _is_lumped(self) -> np.ndarray:
        """Say which signals are stuck at one value for the first time. A first window must have no other news."""
        before = np.where(self.has_earlier, self._memory.variation.lump, self._usual[:, LUMP])
        is_stuck = (self.shape[:, LUMP] >= _LUMPED) & (self.shape[:, COUNT] >= _LUMP_RECORDS)
        is_alone = np.count_nonzero(~self.step.is_chance[:TU]) <= 1
        return is_stuck & (before < _NEVER_LUMPED) & (self.has_earlier | is_alone)

    def _breaks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return which signals are broken, and which of those are so in a new way. This fills in `harm`."""
        memory = self._memory
        wanders = memory.variation.wanders
        was_broken = memory.is_broken
        distance = self.step.distance
        broken, last = self._signals.nearest(self.shape, memory.broken)
        self.size[self._is_calendar(broken.distance)] = 0
        if not was_broken.any() and self.size.max() <= _STEEP:
            return was_broken.copy(), was_broken.copy()
        # The season may have moved on under a break, so its end need not bring a signal all the way back.
        is_repaired = was_broken & wanders & (distance < broken.distance) & (self.size < _CLEAR)
        is_still = was_broken & (broken.distance < distance / 2) & (self.size > 0)
        is_sudden = ((self.size > 1) & ~is_repaired) | is_still
        is_steep = (self.size > _STEEP) & ~was_broken & wanders
        for signal in np.flatnonzero(is_sudden | is_steep).tolist():
            self.harm[signal] = self._harm(signal)

        # Where the weather blows, a step that does no harm is a part of it, unless it is gross.
        matters = (self.harm >= HARMFUL) | (self.size >= np.where(wanders, GROSS, _CLEAR)) | ~wanders.any()
        matters |= was_broken | (self.size == _CLEAR) | (np.isnan(self.harm) & is_sudden[TU:].any())
        matters[TU:] = True
        is_broken = (is_sudden & matters) | (was_broken & ~self._is_seen)
        # A step just short of its limit counts if it does great harm, or best explains a jump of TU or the flags.
        is_cause = is_sudden[[TU, FLAGS]].any() & (self.size == self.size[:TU].max(initial=0))
        is_broken |= is_steep & (self.harm >= np.where(is_cause, HARMFUL, _STEEP_HARM))

        is_new = is_broken & self._is_seen & (broken.distance > np.maximum(2 * self._limit, distance / 2))
        for signal in np.flatnonzero(is_new & np.isfinite(broken.distance)).tolist():
            is_new[signal] = self._is_another_break(signal, last[signal])
        return is_broken, is_new

    def _is_calendar(self, from_broken: np.ndarray) -> np.ndarray:
        """Say which columns jump between their usual values, as a month or a weekday does.

        One kind has had single values in healthy windows. The other has never been healthy, since a reference without
        times cannot tell its first window from a fault. But a fault stands still.
        """
        variation = self._memory.variation
        is_common = (self.shape[:, SHARES] * (self._usual[:, SHARES] >= _COMMON)).sum(axis=1) > _LUMPED
        takes_turns = self._signals.is_closed & variation.wanders & (variation.lump >= _LUMPED)
        is_restless = np.isfinite(from_broken) & (from_broken > np.maximum(self.step.distance / 2, self._limit))
        return is_common & (takes_turns | (is_restless & ~self.has_earlier & variation.wanders.any()))

    def _harm(self, signal: int) -> float:
        """The harm was tried on calibration records. In other weather, the move of the classes may show more."""
        harm = self._signals.harm(signal, self.before[signal], self.shape[signal])
        is_clear = self._memory.variation.wanders.any() and self.size[signal] >= _CLEAR
        if is_clear and self._signals.can_harm(signal) >= HARMFUL:
            return max(harm, self._class_move())
        return harm

    def _class_move(self) -> float:
        recent = self._recent_classes
        return 0 if recent is None else float(np.abs(self.shape[CLASSES, SHARES] - recent).sum() / 2)

    def _is_another_break(self, signal: int, last: np.ndarray) -> bool:
        """A wrong unit scales a column's own ups and downs, and is one break for as long as it lasts."""
        now = self.shape[signal]
        is_odd = now[_ODD_CELLS] > 0
        if is_odd[-2:].any() and np.array_equal(is_odd, last[_ODD_CELLS] > 0):
            return False
        return not self._signals.harm(signal, last, now) < HARMFUL

    def _leave_to_columns(self, has_changed: np.ndarray) -> np.ndarray:
        """Return which signals are healthy.

        The model's measures move with a column. They wait while it does harm, and else take its move for normal.
        """
        is_harmed = np.nansum((self.harm * self.is_broken)[:TU]) >= HARMFUL
        if is_harmed or has_changed[:TU].any():
            self.is_broken[TU:] &= self._memory.is_broken[TU:]
            self.is_new &= self.is_broken
        is_healthy = self._is_seen & ~self.is_broken
        is_healthy[TU:] &= not is_harmed
        return is_healthy

    def _remember(self, index: int, is_healthy: np.ndarray, has_ended: np.ndarray) -> None:
        memory = self._memory
        variation = memory.variation
        is_ordinary = is_healthy & ~(has_ended & self.has_earlier)
        variation.learn(self.shape, np.where(self.has_earlier, self.step.excess, np.nan), is_ordinary)
        if variation.is_learning:
            turn = self._signals.distances(self.shape, memory.healthy[-1])
            is_telling = is_ordinary & ~self.is_accepted & (not self._is_strange)
            is_telling &= not (self._move_together and self.is_broken[:TU].any())
            variation.learn_sway(self._stray, turn, is_telling, ~self._is_usual)
        memory.remember_healthy(self.shape, is_healthy)
        memory.remember_broken(self.shape, self.is_broken, self.is_new)
        memory.latest = self.shape
        memory.place = index

    def _far(self, home: np.ndarray) -> np.ndarray:
        """Return which signals are far from `home`, and from now on describe those against it."""
        if not (self.wanders.any() or self.is_accepted.any()):
            return np.zeros(len(home), bool)
        away = self._signals.distances(self.shape, home)
        is_far = self._is_seen & ~self.is_broken & (away.distance > self._memory.variation.reach + away.noise)
        is_far &= self.wanders.any() | self.is_accepted
        for signal in np.flatnonzero(is_far).tolist():
            self.harm[signal] = self._signals.harm(signal, home[signal], self.shape[signal])
            self.before[signal] = home[signal]
            self.step.distance[signal] = away.distance[signal]
        return is_far & (self.harm >= _FAR_HARM)
