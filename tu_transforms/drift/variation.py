"""How much each signal of a healthy stream moves: from one window to the next, and away from the reference."""

from dataclasses import dataclass

import numpy as np

from tu_transforms.drift.shape_loops import COUNT, LUMP
from tu_transforms.drift.shapes import TU, Distances

LEAST_LIMIT = 0.15
"""No smaller move is sudden, in standard deviations."""

_STEPS = 200
_USUAL_STEP = 0.98
_MARGIN = 1.3
_FEW_STEPS = 8  # The fewer steps are known, the further the next may exceed them: after so many, by their own size.
_MEASURE_MARGIN = 2  # The model's measures add up the moves of all columns.
_JITTER = 0.5  # A signal that wanders can take such a step, however seldom it has.
_YOUNG_MEASURES = 4.0
_WIDEST_GUESS = 2.0
_FIRST_MEASURES = (np.inf, 1.2, np.inf)  # Only the flags can show a fault in the first window of a restless stream.
_LEAST_WINDOWS, _LEARNING_WINDOWS = 4, 24
_RESTLESS = 2.5  # Times the move that chance gives.
_RESTLESS_SHARE = 0.3
_LEAST_TURNS = 3  # The start and the end of one incident make two.
_FAR = 4


@dataclass
class Variation:
    """Arrays end with the axis of the signals. Distances are what is left beyond chance, and NaN if unknown."""

    steps: np.ndarray
    """How far the latest healthy windows were from their nearest."""
    largest_step: np.ndarray
    """The largest step in the reference's history."""
    lump: np.ndarray
    """The largest share that one value has had in a healthy window."""
    sway: np.ndarray
    """How far a signal that wanders usually strays from the reference, and 0 for a steady one."""
    first_windows: np.ndarray
    """While `sway` is being learnt: each window's distance from the reference, and from the last in units of chance."""

    @classmethod
    def unknown(cls, signals: int) -> "Variation":
        return cls(
            steps=np.zeros((0, signals)),
            largest_step=np.zeros(signals),
            lump=np.zeros(signals),
            sway=np.zeros(signals),
            first_windows=np.zeros((0, 2, signals)),
        )

    @classmethod
    def of_history(cls, shapes: list[np.ndarray], steps: list[Distances], strays: list[Distances]) -> "Variation":
        """Learn from clean windows, given how far each was from its nearest and from the reference."""
        variation = cls.unknown(len(shapes[0]))
        variation.lump = np.max(shapes, axis=0)[:, LUMP]
        if len(shapes) >= _LEAST_WINDOWS:
            excesses = np.array([step.excess for step in steps])
            found = np.array([[stray.excess, stray.in_chances] for stray in strays])
            variation.steps = excesses[-_STEPS:]
            variation.largest_step = _quantile(excesses, 1)
            variation.sway = _sway(found, _quantile(found[:, 1], 1 - _RESTLESS_SHARE) > _RESTLESS)
            variation.first_windows = np.full((_LEARNING_WINDOWS, *found.shape[1:]), np.nan)
        return variation

    @property
    def wanders(self) -> np.ndarray:
        return self.sway > 0

    @property
    def is_learning(self) -> bool:
        return len(self.first_windows) < _LEARNING_WINDOWS

    @property
    def reach(self) -> np.ndarray:
        """The distance from the reference that is much further than a signal has ever strayed."""
        return _FAR * np.maximum(self.sway, self.largest_step) + LEAST_LIMIT

    def limit(self, step: Distances, is_first: np.ndarray, *, is_own: bool, is_strange: bool) -> np.ndarray:
        """Return the distance from which a step is sudden.

        The reference may not be the segment's own. A window `is_strange` if many of its records are flagged.
        """
        known = np.isfinite(self.steps).sum(axis=0)
        limit = np.maximum(_quantile(self.steps, _USUAL_STEP), self.largest_step / _MARGIN)
        limit *= _MARGIN + _FEW_STEPS / (known + 2)
        limit[TU:] *= _MEASURE_MARGIN
        limit = np.maximum(limit, np.minimum(_MARGIN * self.sway, _JITTER))

        if known.min() < _FEW_STEPS:
            cautious = np.minimum(np.maximum(limit, 2 * self.sway), _WIDEST_GUESS)
            cautious[TU:] = np.maximum(limit[TU:], _YOUNG_MEASURES * self.wanders.any())
            limit = np.where(known < _FEW_STEPS, cautious, limit)
        if is_first.any():
            limit = np.where(is_first, self._guess(step, is_own, is_strange), limit)
        may_wander = self.is_learning and self.wanders.any()
        return np.maximum(limit, _JITTER if may_wander else LEAST_LIMIT) + step.noise

    def learn(self, shape: np.ndarray, step: np.ndarray, is_healthy: np.ndarray) -> None:
        """Take in a window's steps, of which only those of healthy signals count."""
        self.steps = np.vstack([self.steps, np.where(is_healthy, step, np.nan)])[-_STEPS:]
        self.lump = np.maximum(self.lump, shape[:, LUMP] * (is_healthy & (shape[:, COUNT] > 0)))

    def learn_sway(self, stray: Distances, turn: Distances, is_healthy: np.ndarray, has_strayed: np.ndarray) -> None:
        """Without a history, the first windows show which signals wander. A fault stands still, and moves few."""
        found = np.where(is_healthy, [stray.excess, turn.in_chances], np.nan)
        self.first_windows = np.concatenate([self.first_windows, found[None]])
        has_strayed = has_strayed & is_healthy
        turns = self.first_windows[:, 1]
        least = np.maximum(_RESTLESS_SHARE * np.isfinite(turns).sum(axis=0), 1 if self.wanders.any() else _LEAST_TURNS)
        is_restless = (turns > _RESTLESS).sum(axis=0) >= least
        if len(turns) == 1:
            has_weather = has_strayed[:TU].sum() > 1
        else:
            has_weather = is_restless.any() or (self.wanders.any() and len(turns) < _LEAST_WINDOWS)
        self.sway = _sway(self.first_windows, (is_restless | self.wanders | has_strayed) & has_weather)

    def take_over(self, index: int, other: "Variation", other_index: int) -> None:
        """Allow a signal what it was seen to do under another reference."""
        self.lump[index] = max(self.lump[index], other.lump[other_index])
        self.sway[index] = max(self.sway[index], other.sway[other_index])
        self.largest_step[index] = max(self.largest_step[index], _quantile(other.steps, _USUAL_STEP)[other_index])

    def _guess(self, step: Distances, is_own: bool, is_strange: bool) -> np.ndarray:
        """A signal that has no healthy window yet may be as far from the reference as the other columns are."""
        others = np.sort(np.nan_to_num(step.excess[:TU]))
        second = others[-2] if len(others) > 1 and not is_strange else 0
        guess = min(max(3 * second, self.sway.max()), _WIDEST_GUESS) if is_own else _WIDEST_GUESS
        guesses = np.full(len(self.sway), guess)
        guesses[TU:] = _FIRST_MEASURES if guess > LEAST_LIMIT else 0
        return guesses


def _quantile(values: np.ndarray, level: float) -> np.ndarray:
    """Return a quantile of each column's known values, rounded up, or 0 if it has none."""
    if not len(values):
        return np.zeros(values.shape[1])
    known = np.isfinite(values).sum(axis=0)
    places = np.ceil(level * np.maximum(known - 1, 0)).astype(int)
    return np.where(known > 0, np.sort(values, axis=0)[places, np.arange(values.shape[1])], 0)


def _sway(windows: np.ndarray, wanders: np.ndarray) -> np.ndarray:
    return np.where(wanders, np.maximum(_quantile(windows[:, 0], 0.9), 0.01), 0)
