"""Telling a break from the weather: a pipeline's fault is sudden, and nature mostly is not.

Each signal of a window is compared with its nearest recent healthy window, as in Auto-Validate-by-History (Tu et al.,
2023). docs/method.md gives the rules.
"""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tu_transforms.drift.shapes import COUNT, LUMP, SHARES, TU, VOLUME, WIDTH, Signals
from tu_transforms.storage import arrays

HARMFUL = 0.1
"""The share of predictions that a sudden move has to change to be critical."""
_HEALTHY = 7
_BROKEN = 3
_STEPS = 200
_LEAST_LIMIT = 0.15
_CHANCES = 3.5
_FACTOR = 1.3
_FEW_STEPS = 8  # With so many steps, the limit is twice as far above the largest as it is with many.
_MEASURE_FACTOR = 2
_WIDEST_GUESS = 2.0
_FLAGS_GUESS = 1.2
_LEARNING = range(3, 12)
_WANDERS = 2.5
_FAR = 4
_FAR_HARM = 0.15
_LUMPED, _NEVER_LUMPED = 0.95, 0.7
_PARTIAL = 0.8


class Changes(NamedTuple):
    """What one window shows of each signal."""

    shape: np.ndarray
    before: np.ndarray
    """The rows of the nearest healthy windows."""
    is_broken: np.ndarray
    is_new: np.ndarray
    """Whether it broke in this window, for the first time or in another way."""
    has_ended: np.ndarray
    harm: np.ndarray
    """The share of predictions that a break changes, or a far move. It is NaN if that is unknown."""
    size: np.ndarray
    """The distance, as a multiple of the limit."""
    wanders: np.ndarray
    is_far: np.ndarray
    """Whether it has crept much further from the normal than it ever strayed, and does harm."""
    is_accepted: np.ndarray
    distance: np.ndarray
    chances: np.ndarray
    has_ignored: bool
    has_earlier: np.ndarray

    @property
    def is_troubled(self) -> np.ndarray:
        return self.is_broken | self.is_far


@dataclass
class Memory:
    """What one segment's earlier windows were like. Arrays end with the axis of the signals, or with their rows."""

    healthy: np.ndarray
    """The last healthy rows of each signal, the latest last. One without records is empty."""
    broken: np.ndarray
    """The same for the last rows of a break that lasts."""
    accepted: np.ndarray
    """The row that stands in for the reference."""
    steps: np.ndarray
    """How far the latest healthy windows were from their nearest, beyond chance."""
    known_step: np.ndarray
    """The largest step of the reference's history."""
    lump: np.ndarray
    strays: np.ndarray
    """For the first windows: their distance from the reference beyond chance, and from the last in units of chance."""
    sway: np.ndarray
    """How far a signal that wanders usually strays from the reference, and 0 for a steady one."""
    latest: np.ndarray
    place: float | None = None
    """The index of the last window."""
    calm_for: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """For how many windows a break has been over."""

    @classmethod
    def empty(cls, signals: int) -> "Memory":
        return cls(
            healthy=np.zeros((_HEALTHY, signals, WIDTH)),
            broken=np.zeros((_BROKEN, signals, WIDTH)),
            accepted=np.zeros((signals, WIDTH)),
            steps=np.zeros((0, signals)),
            known_step=np.zeros(signals),
            lump=np.zeros(signals),
            strays=np.zeros((0, 2, signals)),
            sway=np.zeros(signals),
            latest=np.zeros((signals, WIDTH)),
            calm_for=np.zeros(signals),
        )

    @classmethod
    def learnt(cls, signals: Signals, past: list[tuple[np.ndarray, np.ndarray]], place: float | None) -> "Memory":
        """Return the memory of clean windows, each given as its shape and the shape that the reference expects."""
        memory = cls.empty(len(signals))
        memory.place = place
        steps = []
        strays = []
        for shape, usual in past:
            distance, chance, _ = memory._nearest(signals, shape, memory.healthy)
            steps.append(_beyond(distance, chance))
            distance, chance = signals.distances(shape, usual)
            strays.append([_beyond(distance, chance), np.where(np.isfinite(distance), distance / chance, np.nan)])
            memory._remember(shape, shape[:, COUNT] > 0)
        if len(past) > _LEARNING.start:
            memory.steps = np.array(steps[-_STEPS:])
            memory.known_step = _quantile(np.array(steps), 1)
            memory.sway = _sway(np.array(strays))
            memory.strays = np.full((_LEARNING.stop, 2, len(signals)), np.nan)
        return memory

    def step(self, signals: Signals, shape: np.ndarray, usual: np.ndarray, index: int, is_own: bool) -> Changes:
        """Take in the next window. `usual` is what the reference expects, of this segment if it `is_own`."""
        is_seen = shape[:, COUNT] > 0
        stray, stray_chance = signals.distances(shape, usual)
        is_usual = stray <= _CHANCES * stray_chance
        from_accepted, _ = signals.distances(shape, self.accepted)
        is_back = (stray < from_accepted / 2) & (stray < 2 * self.sway + _CHANCES * stray_chance)
        is_usual |= is_back & np.isfinite(from_accepted)
        self.accepted[is_back] = 0
        self.latest = shape
        is_accepted = self.accepted[:, COUNT] > 0
        home = np.where(is_accepted[:, None], self.accepted, usual)

        # Until a signal has had a healthy window, the reference stands in for one.
        is_first = self.healthy[-1, :, COUNT] == 0
        anchors = np.where(is_first[:, None], home, self.healthy)
        distance, chance, before = self._nearest(signals, shape, anchors)
        limit = self._limit(distance, chance, is_first, is_own)
        if self.place is None or not 0 <= index - self.place <= _HEALTHY:  # The weather has moved on unseen.
            limit += self.sway
        self.place = index
        is_lumped = (shape[:, LUMP] >= _LUMPED) & (np.where(is_first, usual[:, LUMP], self.lump) < _NEVER_LUMPED)
        is_lumped &= (shape[:, COUNT] >= 20) & ~(is_first & ~self._is_alone(distance, chance))
        size = np.where(is_seen & ~is_usual, np.maximum(distance / limit, 2 * is_lumped), 0)

        was_broken = (self.broken[-1, :, COUNT] > 0) & (self.calm_for == 0)
        from_broken, _, last = self._nearest(signals, shape, self.broken)
        is_repaired = was_broken & (distance < from_broken) & (size < 2) & (self.sway > 0)
        is_still = was_broken & (from_broken < distance / 2) & ~is_usual & is_seen
        is_sudden = ((size > 1) & ~is_repaired) | is_still
        harm = np.zeros(len(signals))
        for signal in np.flatnonzero(is_sudden):
            harm[signal] = signals.harm(signal, before[signal], shape[signal])
        matters = (harm >= HARMFUL) | (self.sway == 0) | is_lumped | was_broken | (size > 3)
        is_broken = is_sudden & (matters | (np.isnan(harm) & is_sudden[TU:].any()))
        is_broken[TU:] = is_sudden[TU:]
        is_broken |= was_broken & ~is_seen

        is_new = is_broken & is_seen & (from_broken > np.maximum(2 * limit, distance / 2))
        for signal in np.flatnonzero(is_new & np.isfinite(from_broken)):
            is_new[signal] = not signals.harm(signal, last[signal], shape[signal]) < HARMFUL
        has_ended = was_broken & ~is_broken
        is_healthy = is_seen & ~is_broken
        self._leave_to_columns(harm, is_new | has_ended, is_broken, is_healthy)
        is_new &= is_broken

        self._learn(signals, shape, usual, is_healthy & ~has_ended, _beyond(distance, chance))
        self._remember(shape, is_healthy)
        self._remember_broken(shape, is_broken & is_seen, is_new, is_broken)

        from_home, home_chance = signals.distances(shape, home)
        reach = _FAR * np.maximum(self.sway, self.known_step) + _CHANCES * home_chance + _LEAST_LIMIT
        is_far = is_seen & ~is_broken & (from_home > reach) & ((self.sway > 0) | is_accepted)
        for signal in np.flatnonzero(is_far):
            harm[signal] = signals.harm(signal, home[signal], shape[signal])
            before[signal] = home[signal]
        is_far &= harm >= _FAR_HARM
        is_ignored = np.array([column.is_ignored for column in signals.columns] + [False] * -TU)
        shown = ~is_ignored
        return Changes(
            shape,
            before,
            is_broken & shown,
            is_new & shown,
            has_ended,
            harm,
            size,
            self.sway > 0,
            is_far & shown,
            is_accepted,
            np.where(is_far, from_home, distance),
            distance / chance,
            bool((is_ignored & ~is_usual).any()),
            ~is_first,
        )

    def accept(self, chosen: list[int]) -> None:
        """Take the last window of some signals for normal."""
        for signal in chosen:
            if self.latest[signal, COUNT] and not np.array_equal(self.latest[signal], self.healthy[-1, signal]):
                self.healthy[:, signal] = 0
                self.healthy[-_BROKEN:, signal] = self.broken[:, signal]
                self.healthy[-1, signal] = self.latest[signal]
            self.accepted[signal] = self.latest[signal]
            self.lump[signal] = max(self.lump[signal], self.latest[signal, LUMP])
            self.broken[:, signal] = 0

    def for_signals(self, signals: Signals, described: list[dict[str, Any]], fresh: "Memory") -> "Memory":
        """Return the memory for another reference: its own `fresh` one, with the windows of the columns that stay."""
        memory = copy.deepcopy(fresh)
        for old, column in enumerate(described):
            if column["name"] not in signals.names:
                continue
            new = signals.names.index(column["name"])
            rows = np.vstack([self.healthy[:, old], self.broken[:, old], self.accepted[old]])
            rows = signals.translated(new, rows, column)
            if rows is not None and rows[:, COUNT].any():
                memory.healthy[:, new] = rows[:_HEALTHY]
                memory.broken[:, new] = rows[_HEALTHY:-1]
                memory.accepted[new] = rows[-1]
                memory.calm_for[new] = self.calm_for[old]
                memory.lump[new] = max(memory.lump[new], self.lump[old])
                memory.known_step[new] = max(memory.known_step[new], _quantile(self.steps, 0.98)[old])
                memory.sway[new] = max(memory.sway[new], self.sway[old])
                memory.place = self.place
        return memory

    def to_json(self) -> dict[str, Any]:
        return {name: value if name == "place" else arrays.packed(value) for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Memory":
        return cls(**{name: value if name == "place" else arrays.unpacked(value) for name, value in stored.items()})

    def _nearest(self, signals: Signals, shape: np.ndarray, anchors: np.ndarray) -> tuple[Any, Any, Any]:
        """Return each signal's distance from its nearest anchor, how far chance takes it, and that anchor's row.

        A window with few records may be a part of a usual one. Only what no part can hold then counts.
        """
        distances, chances = signals.distances(shape, anchors)
        nearest = distances.argmin(axis=0), np.arange(len(shape))
        rows = anchors[nearest]
        usual_volume = np.sort(anchors[..., VOLUME], axis=0)[len(anchors) // 3]
        part = shape[:, VOLUME] / np.maximum(usual_volume, 1e-12)
        moved = np.maximum(shape[:, SHARES] - rows[:, SHARES], 0).sum(axis=1)
        unexplained = np.maximum(shape[:, SHARES] - rows[:, SHARES] / np.clip(part, 1e-3, 1)[:, None], 0).sum(axis=1)
        is_part = (part < _PARTIAL) & (moved > 0) & (rows[:, COUNT] < _LEAST_WHOLE * rows[:, VOLUME])
        kept = np.where(is_part, np.maximum(unexplained / np.maximum(moved, 1e-12), 1e-3), 1)
        return distances[nearest] * kept, chances[nearest], rows

    def _limit(self, distance: np.ndarray, chance: np.ndarray, is_first: np.ndarray, is_own: bool) -> np.ndarray:
        """Return the distance from which a move is sudden."""
        known = np.isfinite(self.steps).sum(axis=0)
        natural = np.maximum(_quantile(self.steps, 0.98), self.known_step / _FACTOR)
        natural *= 1 + (_FACTOR - 1) + _FEW_STEPS / (known + 2)
        natural[TU:] *= _MEASURE_FACTOR
        # Without steps of its own, a signal is taken to move as much as the others do.
        others = np.sort(np.nan_to_num(_beyond(distance, chance)[:TU]))
        guess = 3 * others[-2] if len(others) > 1 else 0
        guess = max(guess, self.sway.max()) if is_own else _WIDEST_GUESS
        guesses = np.full(len(distance), min(guess, _WIDEST_GUESS))
        guesses[TU:] = np.where(guesses[TU:] > _LEAST_LIMIT, [math.inf, _FLAGS_GUESS, math.inf], 0)
        is_young = known < _FEW_STEPS
        natural[:TU] = np.where(is_young, np.minimum(np.maximum(natural, 2 * self.sway), _WIDEST_GUESS), natural)[:TU]
        natural[TU:] = np.where(
            is_young & (self.sway.max() > 0), np.maximum(natural, [4, _FLAGS_GUESS, 3][0]), natural
        )[TU:]
        return np.maximum(np.where(is_first, guesses, natural), _LEAST_LIMIT) + _CHANCES * chance

    def _is_alone(self, distance: np.ndarray, chance: np.ndarray) -> np.ndarray:
        return np.full(len(distance), np.count_nonzero((distance > _CHANCES * chance)[:TU]) <= 1)

    def _leave_to_columns(
        self, harm: np.ndarray, has_changed: np.ndarray, is_broken: np.ndarray, is_healthy: np.ndarray
    ) -> None:
        """The model's measures move with a column. They wait while it does harm, and else take its move for normal."""
        was_broken = self.broken[-1, TU:, COUNT] > 0
        if np.nansum(harm[:TU] * is_broken[:TU]) >= HARMFUL:
            is_broken[TU:] &= was_broken
            is_healthy[TU:] = False
        elif has_changed[:TU].any():
            is_healthy[TU:] |= is_broken[TU:] & ~was_broken
            is_broken[TU:] &= was_broken

    def _learn(
        self, signals: Signals, shape: np.ndarray, usual: np.ndarray, is_healthy: np.ndarray, step: np.ndarray
    ) -> None:
        """Keep the steps of healthy signals. Without a history, the first windows also show which of them wander."""
        is_first = self.healthy[-1, :, COUNT] == 0
        self.steps = np.vstack([self.steps, np.where(is_healthy & ~is_first, step, np.nan)])[-_STEPS:]
        if len(self.strays) >= _LEARNING.stop:
            return
        stray, chance = signals.distances(shape, usual)
        turn, turn_chance = signals.distances(shape, self.healthy[-1])
        found = np.where(is_healthy, [_beyond(stray, chance), np.where(is_first, np.nan, turn / turn_chance)], np.nan)
        self.strays = np.concatenate([self.strays, found[None]])
        has_strayed = is_healthy & (stray > _CHANCES * chance)
        if len(self.strays) > _LEARNING.start:
            self.sway = _sway(self.strays)
        elif len(self.strays) == 1 and has_strayed[:TU].sum() > 1:  # A fault seldom moves several, and weather does.
            self.sway = np.where(has_strayed, found[0], 0)

    def _remember(self, shape: np.ndarray, chosen: np.ndarray) -> None:
        self.healthy = np.where(chosen[:, None], np.concatenate([self.healthy[1:], shape[None]]), self.healthy)
        self.lump = np.maximum(self.lump, shape[:, LUMP] * chosen)

    def _remember_broken(self, shape: np.ndarray, chosen: np.ndarray, is_new: np.ndarray, lasts: np.ndarray) -> None:
        """A break is forgotten two windows after its end, so that one that flickers is still the same."""
        self.calm_for = np.where(lasts, 0, self.calm_for + 1)
        self.broken[:, is_new | (self.calm_for >= 2)] = 0
        self.broken = np.where(chosen[:, None], np.concatenate([self.broken[1:], shape[None]]), self.broken)


_LEAST_WHOLE = 50


def _beyond(distance: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Return what is left of a distance without the part that chance usually adds; NaN if it is unknown."""
    return np.where(np.isfinite(distance), np.maximum(distance - 1.5 * chance, 0), np.nan)


def _quantile(values: np.ndarray, level: float) -> np.ndarray:
    """Return a quantile of each column's known values, rounded up, or 0 if it has none."""
    if not len(values):
        return np.zeros(values.shape[1])
    known = np.isfinite(values).sum(axis=0)
    places = np.ceil(level * np.maximum(known - 1, 0)).astype(int)
    return np.nan_to_num(np.sort(values, axis=0)[places, np.arange(values.shape[1])])


def _sway(strays: np.ndarray) -> np.ndarray:
    wanders = _quantile(strays[:, 1], 0.7) > _WANDERS
    return np.where(wanders, np.maximum(_quantile(strays[:, 0], 0.9), 0.01), 0)
