"""The calibration records as a window is compared with them: class by class, so that the class mix plays no part."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy  # It imports `optimize` on first use, which few runs come to.

from tu_transforms.detectors.features import Arrays, are_thin, groups
from tu_transforms.drift.seasons import NO_SLOT
from tu_transforms.drift.shapes import COLUMN_SUMS, Signals
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.summary import Summary

_SLOTS = NO_SLOT + 1
_MOST_UNEXPLAINED = 0.03
_LEAST_RECORDS = 100
_LEAST_WEIGHT = 1e-3


class Strata:
    """Calibration records in groups of one predicted class and one slot of the season, with each group's sums.

    `whole` is the baseline of all these records. `widest` is that of the whole stream, if these are a segment's.
    `split_by` is a further class for each record, which parts the groups into `subgroups`.
    """

    def __init__(
        self,
        records: Arrays,
        summariser: Summariser,
        invalid_share: float,
        widest: "Baseline | None" = None,
        split_by: np.ndarray | int = 0,
    ) -> None:
        self.records, self.summariser, self.invalid_share = records, summariser, invalid_share
        keys = records["predicted_class"].astype(np.int64) * _SLOTS + records.get("slot", 0)
        keys = keys * summariser.classes + split_by
        found, self.group, self.counts = np.unique(keys, return_inverse=True, return_counts=True)
        found, self.subgroups = np.divmod(found, summariser.classes)
        self.labels, self.slots = np.divmod(found, _SLOTS)
        by_class = np.bincount(self.labels, self.counts, summariser.classes)
        self.is_pooled = bool(2 * by_class[are_thin(by_class)].sum() > by_class.sum())
        """Whether most records are of classes with too few for a mean. All classes then share that of all records."""
        self._members = [rows for _, rows in groups(keys)]
        self._slot_counts = np.bincount(self.slots, self.counts, _SLOTS)
        self._sums: Arrays = {}
        self._of_slot: dict[int, Baseline] = {}
        self.whole = Baseline(self, np.ones(len(found)))
        self.widest = widest or self.whole

    def baseline(self, summary: Summary) -> "Baseline":
        """Return the records, weighted so that they have a summary's mix of slots. All stand in for an empty slot."""
        wanted = summary.sums.get("slots")
        if wanted is None or not wanted.any():
            return self.whole
        if np.count_nonzero(wanted) > 1:
            return Baseline(self, self.weights(summary))
        if (slot := int(wanted.argmax())) not in self._of_slot:
            self._of_slot[slot] = Baseline(self, self.weights(summary))
        return self._of_slot[slot]

    def by_true_classes(self, summary: Summary) -> "Baseline | None":
        """Return labelled records in the mix of true classes that gives a summary's predictions, if there is one.

        A model errs, so when one true class grows, it also takes over a larger part of what is predicted as another.
        The true shares are estimated from the confusion matrix, as by Lipton, Wang and Smola (2018).
        """
        strata = self._split_by_label
        classes = self.summariser.classes
        weights = strata.weights(summary)
        confusion = np.zeros((classes, classes))
        np.add.at(confusion, (strata.labels, strata.subgroups), weights * strata.counts)
        factors, unexplained = scipy.optimize.nnls(confusion / confusion.sum(), summary.shares, maxiter=100 * classes)
        found = Baseline(strata, weights * np.maximum(factors, _LEAST_WEIGHT)[strata.subgroups])
        if unexplained > _MOST_UNEXPLAINED or found.effective_size(summary.shares) < _LEAST_RECORDS:
            return None
        return found

    @cached_property
    def _split_by_label(self) -> "Strata":
        labels = self.records["label"]
        truth = np.where(labels >= 0, labels, self.records["predicted_class"])
        return Strata(self.records, self.summariser, self.invalid_share, self.widest, truth)

    def weights(self, summary: Summary) -> np.ndarray:
        """Return the weight of a record of each group, for a summary's mix of slots."""
        if (wanted := summary.sums.get("slots")) is None:
            return np.ones(len(self.counts))
        unmatched = wanted[self._slot_counts == 0].sum() / len(self.group)
        return wanted[self.slots] / self._slot_counts[self.slots] + unmatched

    def sums(self, measure: str) -> np.ndarray:
        """Return each group's sum of a measure, (groups, its width)."""
        if measure not in self._sums:
            totals = [self.summariser.totals(self.records, measure, rows) for rows in self._members]
            self._sums[measure] = np.concatenate(totals)
        return self._sums[measure]

    def products(self, weights: np.ndarray) -> np.ndarray:
        """Return the sum of the outer products of the records' vectors, each with its group's weight."""
        vectors = self._vectors
        if self._products is None:
            return (vectors.T * weights[self.group]) @ vectors
        used = np.flatnonzero(weights)
        chosen = self._products if len(used) == len(weights) else self._products[used]
        return (weights[used] @ chosen).reshape(vectors.shape[1], -1)

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.records["vector"].astype(np.float64)

    @cached_property
    def _products(self) -> np.ndarray | None:
        """One flattened matrix per group, unless there are so many groups that the records take less room."""
        if len(self._members) * self._vectors.shape[1] > len(self._vectors):
            return None
        return np.stack([(self._vectors[rows].T @ self._vectors[rows]).ravel() for rows in self._members])


class Baseline:
    """Statistics by predicted class of strata whose records have `weights`. The tests treat it as a sample too.

    `size` and `counts` are the numbers of plain records that would give as little variance. A class without records
    borrows the means of all records, and counts as having one.
    """

    def __init__(self, strata: Strata, weights: np.ndarray) -> None:
        self.strata, self.invalid_share = strata, strata.invalid_share
        self._used = np.flatnonzero(weights)
        self._means: Arrays = {}
        self._usual: Arrays = {}
        self._shape: np.ndarray | None = None
        mass, squares = (
            np.bincount(strata.labels, strata.counts * weights**power, strata.summariser.classes) for power in (1, 2)
        )
        self.size, self.shares = float(mass.sum() ** 2 / squares.sum()), mass / mass.sum()
        self.counts = mass**2 / np.where(mass > 0, squares, 1)
        self.at_least_one = np.maximum(self.counts, 1)
        self._within_class = weights / np.where(mass > 0, mass, 1)[strata.labels]
        if strata.is_pooled:
            self.at_least_one = np.full(len(mass), self.size)

    def mean_errors(self, shares: np.ndarray) -> np.ndarray:
        """Return each class's part in the variance of the expected mean for that mix, where a record has 1."""
        return (shares if self.strata.is_pooled else shares**2) / self.at_least_one

    def effective_size(self, shares: np.ndarray) -> float:
        """Return how many calibration records a mix of classes in those shares is worth."""
        return float(1 / self.mean_errors(shares).sum())

    def means(self, measure: str) -> np.ndarray:
        """Return each class's mean of a measure, (classes, its width)."""
        if measure not in self._means:
            labels, starts = self._used_labels
            weighted = self.strata.sums(measure)[self._used] * self._within_class[self._used, None]
            own = np.add.reduceat(weighted, starts)
            means = (self.shares[labels] @ own)[None].repeat(len(self.shares), axis=0)
            if not self.strata.is_pooled:
                means[labels] = own
            self._means[measure] = means
        return self._means[measure]

    @cached_property
    def _used_labels(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.strata.labels[self._used], return_index=True)

    def usual(self, measure: str) -> np.ndarray:
        """Return the mean of a measure over all classes."""
        if measure not in self._usual:
            self._usual[measure] = self.shares @ self.means(measure)
        return self._usual[measure]

    def shape(self, signals: Signals) -> np.ndarray:
        """Return the shape of a window that is just as usual."""
        if self._shape is None:
            names = [*COLUMN_SUMS, "tu_bins"] if "levels" in self.strata.records else ["tu_bins"]
            sums = {name: self.usual(name) * self.size for name in names} | {"classes": self.shares * self.size}
            self._shape = signals.shape(sums, self.size, self.usual("ood")[0] * self.size, math.inf)
        return self._shape

    @property
    def has_weight(self) -> np.ndarray:
        """Whether each of the strata's records plays a part."""
        return self._within_class[self.strata.group] > 0

    def values(self, measure: str) -> np.ndarray:
        """Return a measure of the records that play a part."""
        return self.strata.records[measure][self.has_weight]

    def residuals(self, measure: str) -> np.ndarray:
        """Return a measure less its class's mean, (records, its width)."""
        values = self.values(measure)
        return values.reshape(len(values), -1) - self.means(measure)[self.values("predicted_class")]

    @cached_property
    def pooled(self) -> np.ndarray:
        """The covariance of the vectors within classes."""
        if self.strata.is_pooled:
            mean = self.usual("vector")
            return self.strata.products(self.shares[self.strata.labels] * self._within_class) - np.outer(mean, mean)
        return self.scatter(np.ones(len(self.counts))) / max(self.counts.sum() - np.count_nonzero(self.counts), 1)

    def scatter(self, weights: np.ndarray) -> np.ndarray:
        """Return the sum of the classes' scatter matrices of vectors, each with its weight."""
        if self.strata.is_pooled:
            return weights.sum() * self.size * self.pooled
        weights, means = weights * self.counts, self.means("vector")
        return self.strata.products(weights[self.strata.labels] * self._within_class) - (means.T * weights) @ means


class Expected:
    """What the rows of a summary should look like, each by its own baseline. Every array has one row for each."""

    def __init__(self, summary: Summary, baselines: Sequence[Baseline]) -> None:
        self._summary = summary
        self.baselines = baselines
        self.sizes = np.array([baseline.size for baseline in baselines])

    @cached_property
    def _pairs(self) -> list[tuple[np.ndarray, Baseline]]:
        return list(zip(self._summary.shares, self.baselines, strict=True))

    @cached_property
    def effective_sizes(self) -> np.ndarray:
        """How many calibration records each row's mix of classes is worth."""
        return np.array([baseline.effective_size(shares) for shares, baseline in self._pairs])

    def by_class(self, measure: str) -> np.ndarray:
        """Return the mean of a measure in each row's own mix of classes."""
        return np.array([shares @ baseline.means(measure) for shares, baseline in self._pairs])

    def usual(self, measure: str) -> np.ndarray:
        """Return the mean of a measure in the usual mix of classes."""
        return np.array([baseline.usual(measure) for baseline in self.baselines])

    def widest(self) -> "Expected":
        """Return what the calibration records of all hours and segments would lead one to expect."""
        return Expected(self._summary, [baseline.strata.widest for baseline in self.baselines])
